"""Unroll a Loop into copies of its body, each of which may have its own shapes."""

from collections.abc import Sequence

import numpy as np

from trtgraft.graph.analysis.facts import Fact
from trtgraft.graph.analysis.infer import Facts
from trtgraft.graph.builder import Builder, Value
from trtgraft.graph.formulas.control_flow import call
from trtgraft.graph.surgery import Node, producer, walk
from trtgraft.rewrites.lowering.control.guards import guarded
from trtgraft.rewrites.lowering.control.sequences import stacked
from trtgraft.rewrites.lowering.control.speculation import call_regardless, pick

FEW_NODES, _MOST_NODES = 1024, 50_000
_MOST_NODES_IN_VAIN = 4096  # the limit for a loop that may stop before its last copy


def most_iterations(loop: Node, estimates: Sequence[Facts]) -> list[int]:
    """Return the trip count at each corner of the profile, or [] if any is unknown."""
    values = [facts.get(loop.inputs[0].name, Fact()).value for facts in estimates]
    counts = [int(value.max()) for value in values if value is not None]
    return counts if len(counts) == len(values) else []


class Unrolling:
    """The ways to unroll one Loop. Each returns the Loop's outputs, or None if it cannot."""

    def __init__(
        self, b: Builder, count: Value | None, go: Value | None, states: Sequence[Value]
    ) -> None:
        self._b, self._count, self._states = b, count, list(states)
        self._go = go or b.constant(True)
        self._body = b.node.attrs["body"]
        self._size = sum(1 for _ in walk(self._body))

    def exactly(self, briefly: bool) -> list[Value] | None:
        """Unroll a loop whose number of iterations follows from constants."""
        b, go, states = self._b, self._go, self._states
        rows: list[list[Value]] = []
        limit = self._count.fact.value if self._count else np.array(np.inf)
        most = (FEW_NODES if briefly else _MOST_NODES) // self._size
        while limit is not None and go.fact.value is not None and len(rows) <= most:
            if len(rows) >= limit.item() or not go.fact.value.item():
                if not rows and len(b.node.outputs) > len(states):
                    break
                return [*states, *(stacked(b, list(column)) for column in zip(*rows, strict=True))]
            go, *results = call(b, self._body, {}, b.constant(len(rows), np.int64), go, *states)
            states = results[: len(states)]
            rows.append(results[len(states) :])
        b.discard()
        return None

    def to_its_limit(self, counts: Sequence[int], may_stop: bool) -> list[Value] | None:
        """Run every iteration that the trip `counts` allow, and pick the right one's results."""
        b, affordable = self._b, _MOST_NODES_IN_VAIN // self._size
        most = max(counts, default=affordable + 1)
        if not most or any(state.dtype is None for state in self._states):
            return None
        limit = b.reshape(self._count, [1]) if self._count else None
        go, ran = b.reshape(self._go, [1]), b.constant([0], np.int64)
        history: list[list[Value]] = [self._states]
        rows: list[list[Value]] = []
        ended = False
        while not ended and len(rows) < most:
            if len(rows) == affordable or (most > affordable and not may_stop):
                b.discard()
                return None
            go = go & (limit > len(rows)) if limit else go
            ran = ran + go.to(np.int64)
            arguments = (b.constant(len(rows), np.int64), b.constant(True), *history[-1])
            again, *results = call_regardless(b, self._body, *arguments)
            ended = _is_false(again)
            go = go & b.reshape(again, [1]) if may_stop else go
            history.append(results[: len(self._states)])
            rows.append(results[len(self._states) :])
        outputs = [pick(b, ran, states) for states in zip(*history, strict=True)]
        kept = b.arange(b.Min(ran, len(rows)))
        outputs += [b.Gather(stacked(b, list(column)), kept) for column in zip(*rows, strict=True)]
        if ended or limit is None or limit.fact.value is not None:
            return outputs
        return [guarded(b, y, ~(limit > most)) for y in outputs]  # a larger count must fail


def _is_false(x: Value) -> bool:
    """Tell whether `x` is false for all data, as a scripted `i < n and not done` comes to be."""
    if x.fact.value is not None:
        return not x.fact.value.any()
    node = producer(x.tensor, "And", "Cast")
    return node is not None and any(_is_false(x.builder.value(t)) for t in node.inputs)
