"""Find out which of a loop's states change their size, and how large each can become.

Trial copies of the body show that. A state that grows by n gets n places for each iteration.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from trtgraft.graph.analysis.facts import Fact
from trtgraft.graph.analysis.value_ranges import ValueRanges
from trtgraft.graph.builder import Builder, Value
from trtgraft.graph.formulas.control_flow import LOOP_INPUTS, Body, subgraph
from trtgraft.graph.surgery import Graph, Node, Tensor, walk, with_nested
from trtgraft.rewrites.lowering.control.padded.body import copy_padded
from trtgraft.rewrites.lowering.control.padded.scope import Scope
from trtgraft.rewrites.lowering.control.padded.sizes import (
    ONE,
    ZERO,
    NotPaddableError,
    Size,
    Source,
    Unknown,
)
from trtgraft.rewrites.lowering.control.padded.tensors import Padded, capacity, positions
from trtgraft.rewrites.lowering.control.padded.trips import most_trips

_LONGEST_BUFFER = 2**16  # A trip count above it only means "until done".
Axis = tuple[int, int]  # a state's number, and one of its axes


@dataclass
class _Buffer:
    """An axis of a state whose length changes."""

    capacity: Size
    shrinks: bool = False


class States:
    """A Loop's states as buffers and lengths. `wanted` are the body's other tensors to compute."""

    def __init__(
        self,
        b: Builder,
        count: Value | None,
        kept: Collection[int],
        wanted: Sequence[Tensor],
        ranges: ValueRanges | None,
    ) -> None:
        self._b, self._outer = b, b.nodes
        self._body: Graph = b.node.attrs["body"]
        self.outside = outside = Scope(b, b.nodes, ranges=ranges)
        self.first = {index: outside.tensor(b.node.inputs[index + 2]) for index in kept}
        results = [self._body.outputs[0], *(self._body.outputs[index + 1] for index in kept)]
        self._nodes = _computing(self._body, [*results, *wanted])
        inner = {t.name for n in walk(self._body) for t in n.outputs} | {
            t.name for t in self._body.inputs
        }
        for x in (b.value(t) for n in self._nodes for t in n.inputs if t.name not in inner):
            if x.dtype is not None and x.fact.shape is not None:
                outside.sizes_of(x, Source.OUTSIDE)  # so that the body finds these sizes outside it
        trips = outside.algebra.maximum(outside.entries(count.tensor)[0], ZERO) if count else None
        self.trips = None if trips and (trips.number or 0) > _LONGEST_BUFFER else trips
        self.is_counted = self.trips is not None
        self._most_trips: Size | None = self.trips or self._provisional(ONE)
        self.buffers: dict[Axis, _Buffer] = {}

    def _provisional(self, size: Size) -> Size:
        algebra = self.outside.algebra
        return algebra.unknown(algebra.value(size), Source.PROVISIONAL, least=0)

    def _add_buffer(self, index: int, axis: int) -> None:
        self.buffers[index, axis] = _Buffer(self._provisional(self.first[index].sizes[axis]))

    def settle(self, changing: Collection[Axis]) -> None:
        """Give each state that changes a buffer. `changing` names those that are known to."""
        for index, axis in (p for p in changing if p[0] in self.first and self.first[p[0]].rank):
            self._add_buffer(index, axis)
        is_settled = False

        def trial(*arguments: Value) -> list[Value]:
            nonlocal is_settled
            scope, body = self.copy_body(*arguments), self._body
            before = {i: scope.tensor(body.inputs[i + 2]).sizes for i in self.first}
            after = {i: scope.tensor(body.outputs[i + 1]).sizes for i in self.first}
            if is_settled := not self._learns(before, after):
                self.trips = self.trips or most_trips(scope, body.outputs[0], self._counters(scope))
                self._settle_capacities(after)
            self._b.discard()
            return []

        while not is_settled:
            self.subgraph(self.stored(self.outside, self.first), trial)

    def _learns(self, before: Mapping[int, list[Size]], after: Mapping[int, list[Size]]) -> bool:
        """Take in what a trial shows, and tell whether that calls for another."""
        has_learnt = False
        for index, sizes in before.items():
            if len(sizes) != len(after[index]):
                raise NotPaddableError("a state changes its rank")
            for axis, (old, new) in enumerate(zip(sizes, after[index], strict=True)):
                buffer = self.buffers.get((index, axis))
                if buffer is None and (new.varies or (new - old).number):
                    self._add_buffer(index, axis)
                    has_learnt = True
                elif buffer and not buffer.shrinks and not new.is_at_least(old):
                    buffer.shrinks = has_learnt = True
        return has_learnt

    def _counters(self, scope: Scope) -> dict[Unknown, tuple[Size, Size]]:
        """Return the iteration, the lengths and the integer states, with their starts and steps."""
        inputs, outputs = self._body.inputs, self._body.outputs
        rows = [(scope.entries(inputs[0])[0], ZERO, scope.entries(inputs[0])[0] + 1)]
        for index, first in self.first.items():
            ends = (inputs[index + 2], outputs[index + 1])
            now, following = (scope.tensor(tensor).sizes for tensor in ends)
            rows += [row for row in zip(now, first.sizes, following, strict=True) if row[0].varies]
            if all(map(scope.holds_entries, ends)):
                start = self.outside.entries(self._b.node.inputs[index + 2])
                rows += zip(scope.entries(ends[0]), start, scope.entries(ends[1]), strict=True)
        return {unknown: (start, then - now) for now, start, then in rows for unknown in now.terms}

    def _settle_capacities(self, after: Mapping[int, list[Size]]) -> None:
        algebra = self.outside.algebra
        settled = {self._most_trips: self.trips} if self.trips and self._most_trips else {}
        reaches = {(index, axis): capacity(after[index][axis]) for index, axis in self.buffers}

        def feeds_itself(place: Axis) -> bool:
            return self.buffers[place].capacity.terms.keys() <= reaches[place].terms.keys()

        for place in sorted(self.buffers, key=feeds_itself, reverse=True):
            buffer, first = self.buffers[place], self.first[place[0]].sizes[place[1]]
            most = _substituted(reaches[place] - buffer.capacity * feeds_itself(place), settled)
            if most.source:
                raise NotPaddableError("no steady rate limits the growth of a state")
            if feeds_itself(place) and not ZERO.is_at_least(most):
                if self.trips is None:
                    raise NotPaddableError("a state grows, and nothing limits the iterations")
                most = first + algebra.product(self.trips, algebra.maximum(most, ZERO))
            settled[buffer.capacity] = algebra.maximum(algebra.maximum(most, first), ONE)
            buffer.capacity = settled[buffer.capacity]
        self._most_trips = self.trips

    def stored(self, scope: Scope, states: Mapping[int, Padded]) -> list[Value]:
        """Return the new loop's states: each tensor at its capacity, and then the lengths."""

        def place(index: int, axis: int) -> Value | None:
            buffer = self.buffers.get((index, axis))
            fits = buffer is None or buffer.capacity == states[index].sizes[axis].most
            return None if fits or buffer is None else positions(scope.algebra, buffer.capacity)

        tensors = [x.read([place(i, axis) for axis in range(x.rank)]) for i, x in states.items()]
        return [*tensors, *(scope.algebra.value(states[i].sizes[axis]) for i, axis in self.buffers)]

    def subgraph(self, starts: Sequence[Value], step: Body) -> Graph:
        def body(*arguments: Value) -> Sequence[Value]:
            try:
                return step(*arguments)
            except NotPaddableError:
                self._b.discard()
                raise

        facts = [Fact(x.dtype, x.fact.shape, None, x.fact.symbols) for x in starts]
        return subgraph(self._b, [*LOOP_INPUTS, *facts], body)

    def copy_body(self, iteration: Value, go: Value, *current: Value) -> Scope:
        scope, inputs = Scope(self._b, self._outer, self.outside), self._body.inputs
        last = self._most_trips and self._most_trips - 1
        number = scope.algebra.unknown(self._b.reshape(iteration, [1]), Source.ITERATION, 0, last)
        scope.define_entries(inputs[0], [number], [], iteration.dtype)
        scope.define(inputs[0], iteration, Source.ITERATION)
        scope.define(inputs[1], go, Source.ITERATION)
        sizes = {index: list(x.sizes) for index, x in self.first.items()}
        for ((index, axis), buffer), length in zip(
            self.buffers.items(), current[len(sizes) :], strict=True
        ):
            least = 0 if buffer.shrinks else sizes[index][axis].least
            sizes[index][axis] = scope.algebra.unknown(
                length, Source.ITERATION, least, buffer.capacity
            )
        for index, x in zip(sizes, current, strict=False):
            scope.define_padded(inputs[index + 2], Padded.stored(scope.algebra, sizes[index], x))
        copy_padded(scope, self._nodes)
        return scope


def _substituted(size: Size, settled: Mapping[Size, Size]) -> Size:
    terms = ((Size(0, {unknown: 1}), count) for unknown, count in size.terms.items())
    return sum((settled.get(term, term) * count for term, count in terms), Size(size.constant))


def _computing(graph: Graph, tensors: Sequence[Tensor]) -> list[Node]:
    needed, kept = {tensor.name for tensor in tensors}, []
    for node in reversed(graph.nodes):
        if any(tensor.name in needed for tensor in node.outputs if tensor.name):
            kept.append(node)
            needed.update(tensor.name for each in with_nested([node]) for tensor in each.inputs)
    return kept[::-1]
