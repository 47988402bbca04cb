"""Make the cache's length a value that is fed in, where a graph read it from the cache's shape.

The graph goes on computing its sizes as if the buffers were full after this step, so that no shape
depends on how full they are. The `slack` is how much that overstates the cache. Wherever such a
size is used as a position and not as a size, the slack is taken off again:

    Range(S) + P           ->  Range(S) + (P - slack)
    Range(P, P + S)        ->  Range(P, P + S) - slack
    table[P : P + S]       ->  Gather(table, Range(P, P + S) - slack)
    Concat(x[P], y[S])     ->  y moved forward by the slack

The model's own mask then hides the unfilled positions, whether it is causal, windowed or biased.
"""

from collections.abc import Callable, Sequence

import numpy as np

from trtgraft.core.arrays import Array
from trtgraft.graph.analysis.facts import Fact
from trtgraft.graph.analysis.flow import SHAPE_OPERANDS
from trtgraft.graph.analysis.infer import Facts
from trtgraft.graph.builder import Builder, CannotLowerError, Value
from trtgraft.graph.surgery import Tensor, op_of

# A size that multiplies indices is the stride of a flattened tensor.
_SIZE_OPERANDS = {**SHAPE_OPERANDS, "Mul": (0, 1)}


class Growth:
    """How sizes follow the cache's length, as the facts at a few `lengths` of it show."""

    def __init__(self, lengths: Sequence[int], probes: Sequence[Facts]) -> None:
        self._lengths, self._probes = lengths, probes
        self.overstated: set[str] = set()  # The sizes met so far that follow the length.

    def facts(self, tensor: Tensor) -> list[Fact]:
        return [probe.get(tensor.name, Fact()) for probe in self._probes]

    def varies(self, tensor: Tensor) -> bool:
        """Whether the tensor's values are known, and follow the cache's length."""
        facts = self.facts(tensor)
        is_known = all(fact.value is not None for fact in facts)
        return is_known and len({fact.key for fact in facts}) > 1

    def of_axis(self, tensor: Tensor, axis: int) -> int:
        return int(self.of(lambda fact: fact.shape and fact.shape[axis], tensor))

    def of_value(self, tensor: Tensor) -> Array:
        return self.of(lambda fact: fact.value, tensor)

    def of(self, measure: Callable[..., object], *tensors: Tensor) -> Array:
        """Return what a measure of the tensors gains with each cached position, or 0 if unknown."""
        values = [measure(*facts) for facts in zip(*map(self.facts, tensors), strict=True)]
        if any(value is None for value in values):
            return np.array(0)
        gains = np.diff(np.array(values, np.float64), axis=0)
        slopes = (gains.T / np.diff(self._lengths)).T
        if (slopes != np.round(slopes[0])).any():
            raise CannotLowerError(
                f"{tensors[0].name!r} does not grow in step with the cache",
                "If the model has fewer positions than that, ask for fewer.",
            )
        return np.asarray(slopes[0]).astype(np.int64)


def at_true_positions(b: Builder, growth: Growth, slack: Value) -> list[Value] | None:
    """Return the node's outputs for the true length of the cache, or None if they are that now."""
    node, op = b.node, op_of(b.node)
    if op in ("Shape", "Size") or _computes_sizes(b, growth):
        growth.overstated.update(y.name for y in node.outputs if growth.varies(y))
        return None
    special = {"Range": _range, "Slice": _slice, "Concat": _concat}.get(op)
    if special and (result := special(b, growth, slack)):
        return [result]
    moved = {
        index: _less_slack(b.value(x), growth.of_value(x), slack)
        for index, x in enumerate(node.inputs)
        if index not in _SIZE_OPERANDS.get(op, ()) and x.name in growth.overstated
    }
    if not moved:
        return None
    if node.subgraphs():
        raise CannotLowerError(f"the {op} {node.name!r} depends on the cache's length")
    operands = [moved.get(index, x) for index, x in enumerate(b.inputs())]
    return b.emit_like(b.surgery.proto_of(node), operands, len(node.outputs))


def _computes_sizes(b: Builder, growth: Growth) -> bool:
    """Exporters also compare sizes with -1, which gives the same answer at every length."""

    def is_a_size(y: Tensor) -> bool:
        fact, is_known = b.surgery.fact(y), all(f.value is not None for f in growth.facts(y))
        is_integer = fact.dtype is not None and fact.dtype.kind == "i"
        return fact.is_short_vector and is_known and (is_integer or not growth.varies(y))

    varying = {x.name for x in b.node.inputs if growth.varies(x)}
    return all(map(is_a_size, b.node.outputs)) and varying <= growth.overstated


def _less_slack(x: Value, slope: Array, slack: Value) -> Value:
    return x - (slack * x.builder.constant(slope, np.int64)).to(x.dtype)


def _range(b: Builder, growth: Growth, slack: Value) -> Value | None:
    slope = growth.of_value(b.node.inputs[0])
    return _less_slack(b.repeat(*b.inputs()), slope, slack) if slope else None


def _slice(b: Builder, growth: Growth, slack: Value) -> Value | None:
    x, starts, given = b.input(0), b.input(1), b.optional(3)
    if (listed := growth.facts((given or starts).tensor)[0].value) is None:
        return None
    axes = listed.tolist() if given else list(range(listed.size))

    def first_taken(data: Fact, start: Fact) -> object:
        if data.static_shape is None or start.value is None:
            return None
        sizes = np.take(data.static_shape, axes)
        return np.clip(np.where(start.value < 0, start.value + sizes, start.value), 0, sizes)

    if not (slope := growth.of(first_taken, x.tensor, starts.tensor)).any():
        return None
    steps = b.optional(4)
    if len(axes) > 1 or (steps and growth.facts(steps.tensor)[0].entries != (1,)):
        raise CannotLowerError(f"the Slice {b.node.name!r} moves with the cache in several ways")
    start = starts.to(np.int64)
    start = b.Where(start < 0, start + b.size(x, axes[0]), start)
    places = b.arange(b.size(b.repeat(*b.inputs()), axes[0])) + start
    last = b.size(x, axes[0]) - 1  # An unfilled position may lie outside the table.
    return b.Gather(
        x, b.at_most(b.at_least(_less_slack(places, slope, slack), 0), last), axis=axes[0]
    )


def _concat(b: Builder, growth: Growth, slack: Value) -> Value | None:
    axis, (first, *rest) = b.attribute("axis"), b.node.inputs
    if growth.of_axis(first, axis) != 1 or not rest:
        return None
    whole = b.repeat(*b.inputs())
    places, filled = b.arange(size := b.size(whole, axis)), b.size(b.value(first), axis) - slack
    moved = b.Where(places < filled, places, b.at_most(places + slack, size - 1))
    return b.Gather(whole, moved, axis=axis)
