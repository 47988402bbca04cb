"""Rewrite loops into the forms that TensorRT builds correctly.

    Loop("", go, x), reading its iteration  ->  the same, with a counter among its states
    scan outputs of a loop that may stop    ->  cut to that counter
    a state that is only appended to        ->  a scan output
    any other state that changes its shape  ->  the loop unrolled

TensorRT gives a scan output the length of the trip count, or 1024 if there is none.
"""

from collections.abc import Sequence

import numpy as np
import onnx

from trtgraft.graph.analysis.facts import Fact
from trtgraft.graph.analysis.flow import SIZED_BY_DATA, ancestors, size_operands
from trtgraft.graph.analysis.infer import Facts
from trtgraft.graph.builder import Builder, CannotLowerError, Value
from trtgraft.graph.formulas.control_flow import LOOP_INPUTS, call, subgraph, with_graphs
from trtgraft.graph.surgery import (
    Graph,
    Node,
    Tensor,
    op_of,
    past,
    past_identities,
    producer,
    walk,
    with_nested,
)
from trtgraft.rewrites.context import Context, Outcome
from trtgraft.rewrites.examples import estimates_of
from trtgraft.rewrites.lowering.control.sequences import joined
from trtgraft.rewrites.lowering.control.unrolling import Unrolling, most_iterations

NO_LIMIT = 2**31 - 1  # the parser ignores a trip count from here up
_LONGEST_SCAN = 2**24  # a trip count above it only means "until done"
_VIEWS = ("Unsqueeze", "Reshape", "Cast")
_SCAN_LOSES_ITS_BATCH = 9
_OLD_SCAN = (
    "TensorRT would ignore its `directions` and `sequence_lens`",
    f"export the model at opset {_SCAN_LOSES_ITS_BATCH} or later",
)
_VARIES = "shapes change from one iteration to the next, and it cannot be unrolled"
_WAY_OUT = "give it a small trip count, or keep its state in a tensor of fixed size"


def lower_loops(context: Context) -> None:
    """Gives loops a counter, cuts their scan outputs to it, or unrolls them."""
    surgery = context.surgery
    for node in walk(surgery.graph) if surgery.opset < _SCAN_LOSES_ITS_BATCH else ():
        if op_of(node) == "Scan" and (node.inputs[0].name or any(node.attrs.get("directions", ()))):
            context.decide(node, "loop", "refused", *_OLD_SCAN)
    if any(op_of(node) == "Loop" for node in walk(surgery.graph)):
        estimates = estimates_of(context)
        gather_rows(context, estimates)
        kept = {d.node: d.why for d in context.decisions if (d.rule, d.action) == ("loop", "kept")}

        def lower(b: Builder) -> Outcome:
            return Loop(b, estimates).lower(kept.get(b.node.name))

        context.apply("loop", {"Loop"}, lower, mishandled=True)


def gather_rows(context: Context, estimates: Sequence[Facts]) -> None:
    context.apply("loop", {"Slice"}, lambda b: _one_row(b, estimates))
    context.surgery.prune()


def _one_row(b: Builder, estimates: Sequence[Facts]) -> Outcome:
    """Turn `x[i : i + 1]` into a Gather, since TensorRT cannot see that its size is fixed."""
    loop, axes = b.enclosing[-1] if b.enclosing else None, b.optional(3)
    if loop is None or op_of(loop) != "Loop" or axes is None or axes.fact.shape != (1,):
        return None, ""
    step = b.optional(4) or b.constant([1], np.int64)
    start, stop = (past(tensor, *_VIEWS) for tensor in b.node.inputs[1:3])
    added = producer(stop, "Add")
    if added is None or start is not loop.attrs["body"].inputs[0] or axes.fact.value is None:
        return None, ""
    if past(added.inputs[0], *_VIEWS) is not start or step.fact.value != 1:
        return None, ""
    axis, counts = int(axes.fact.value[0]), most_iterations(loop, estimates)
    shapes = (facts.get(b.node.inputs[0].name, Fact()).static_shape for facts in estimates)
    within = all(s and count <= s[axis] for s, count in zip(shapes, counts, strict=False))
    if b.surgery.fact(added.inputs[1]).value != 1 or not counts or not within:
        return None, ""
    return b.Gather(b.input(0), b.input(1), axis=axis), "a gather of the iteration's row"


def scan_outputs(loop: Node) -> Sequence[Tensor]:
    return loop.outputs[len(loop.inputs) - 2 :]  # type: ignore[no-any-return]


class Loop:
    """The analysis and the rewrite of one Loop node."""

    def __init__(self, b: Builder, estimates: Sequence[Facts]) -> None:
        self._b = b
        self._estimates = estimates
        self.body: Graph = b.node.attrs["body"]
        self.count, self._go = b.optional(0), b.optional(1)
        if self.count and (n := self.count.fact.value) is not None and n.item() >= NO_LIMIT:
            self.count = None
        self._states = [b.value(tensor) for tensor in b.node.inputs[2:]]
        self.changing_axes = [
            (index, axis) for index in range(len(self._states)) for axis in self._changing(index)
        ]
        changing = {index for index, _ in self.changing_axes}
        # A Concat grows its state even where inference cannot tell by how much.
        appenders = {index: self._appender(index) for index in range(len(self._states))}
        self.appends = {index: node for index, node in appenders.items() if node}
        self._unstable = sorted({*changing, *self.appends})
        self.varies = self._sizes_follow_iterations() or len(self.appends) < len(self._unstable)
        self.counts = most_iterations(b.node, estimates) if self.count else []

    def lower(self, why_not_padded: str | None) -> Outcome:
        if self._unstable or self.varies:
            why = "unrolled, since shapes change from one iteration to the next"
            loop = Unrolling(self._b, self.count, self._go, self._states)
            if (unrolled := loop.exactly(briefly=not self.varies)) is not None:
                return unrolled, why
            if self.varies and (unrolled := loop.to_its_limit(self.counts, self.may_stop_early())):
                return unrolled, f"{why}; all run, and the last that should have is picked"
        if self.varies:
            raise CannotLowerError(", and ".join(filter(None, [_VARIES, why_not_padded])), _WAY_OUT)
        return self._rebuilt(self.appends)

    def _changing(self, index: int) -> set[int]:
        """Return the axes on which the first iteration changes a state's size. 0 stands for all."""
        before, after = self.body.inputs[index + 2], self.body.outputs[index + 1]
        if self._states[index].dtype is None:  # a sequence
            return set() if past_identities(after) is before else {0}
        axes = set()
        for facts in self._estimates:
            one, two = (facts.get(tensor.name, Fact()).shape for tensor in (before, after))
            if one is not None and two is not None:
                sizes = enumerate(zip(one, two, strict=False))
                axes |= {axis for axis, s in sizes if None not in s and s[0] != s[1]}
                axes |= {0} if len(one) != len(two) else set()
        return axes

    def _sizes_follow_iterations(self) -> bool:
        nodes, varying = list(walk(self.body)), {tensor.name for tensor in self.body.inputs}
        return any(op_of(node) in SIZED_BY_DATA for node in nodes) or any(
            tensor.name in varying for tensor in ancestors(size_operands(nodes))
        )

    def _appender(self, index: int) -> Node | None:
        """Return the node that appends to this state, provided that nothing else reads it."""
        before, after = self.body.inputs[index + 2], self.body.outputs[index + 1]
        node = producer(after, "Concat", "SequenceInsert")
        if node is None or len(node.inputs) != 2 or past_identities(node.inputs[0]) is not before:
            return None
        if node.op == "SequenceInsert" and not producer(
            self._states[index].tensor, "SequenceEmpty"
        ):
            return None
        others = [output for output in self.body.outputs if output is not after]
        pending, seen = [*others, node.inputs[1]], set()
        while pending:
            tensor = pending.pop()
            if tensor.name not in seen:
                seen.add(tensor.name)
                makers = with_nested(tensor.inputs)
                pending += [operand for maker in makers for operand in maker.inputs]
        return None if before.name in seen else node

    def may_stop_early(self) -> bool:
        start = self._go.fact.value if self._go else np.array(True)
        later = past_identities(self.body.outputs[0])
        value = self._b.surgery.fact(later).value
        goes_on = later is self.body.inputs[1] or (value is not None and value.all())
        return self.count is None or start is None or not start.all() or not goes_on

    def _rebuilt(self, appends: dict[int, Node]) -> Outcome:
        b, body, stops = self._b, self.body, self.may_stop_early()
        scans = [*body.outputs[len(self._states) + 1 :], *(n.inputs[1] for n in appends.values())]
        limit = self.count.fact.value if self.count else None
        if stops and scans and limit is not None and limit.item() > _LONGEST_SCAN:
            self.count = None
        uncounted = self.count is None and bool(body.inputs[0].outputs)
        counts = uncounted or (stops and bool(scans))
        # The parser heeds the body's condition only if the Loop has a condition input.
        if not (appends or counts) and (self._go or not (stops or body.inputs[1].outputs)):
            return None, ""
        fixed = [
            index
            for index in range(len(self._states))
            if index not in appends and self._states[index].dtype is not None
        ]
        zero = [b.constant(0, np.int64)] * counts
        facts = [Fact(s.dtype, s.fact.shape) for s in (*(self._states[i] for i in fixed), *zero)]

        def step(iteration: Value, _: Value, *current: Value) -> list[Value]:
            states = list(self._states)
            for index, state in zip(fixed, current, strict=False):
                states[index] = state
            iteration = current[-1] if counts else iteration
            wanted = [body.outputs[0], *(body.outputs[i + 1] for i in fixed), *scans]
            go, *results = call(b, body, {}, iteration, b.constant(True), *states, outputs=wanted)
            following = [iteration + 1] if counts else []
            return [go, *results[: len(fixed)], *following, *results[len(fixed) :]]

        graph = subgraph(b, [*LOOP_INPUTS, *facts], step)
        stacks = [b.surgery.fact(t).stacked() for t in graph.outputs[len(facts) + 1 :]]
        go = (self._go or b.constant(True)) if stops else None
        operands = [self.count, go, *(self._states[index] for index in fixed), *zero]
        loop = onnx.NodeProto(op_type="Loop")
        results = with_graphs(b, loop, operands, {"body": graph}, [*facts, *stacks])
        return self._outputs(results, fixed, appends, counts, stops)

    def _outputs(
        self, new: list[Value], fixed: list[int], appends: dict[int, Node], count: bool, stops: bool
    ) -> Outcome:
        b, states = self._b, list(self._states)
        for index, result in zip(fixed, new, strict=False):
            states[index] = result
        stacks = new[len(fixed) + count :]
        if stacks and stops:
            ran = b.reshape(new[len(fixed)], [1])
            ran = b.Min(ran, b.at_least(b.reshape(self.count, [1]), 0)) if self.count else ran
            stacks = [b.Gather(stack, b.arange(ran)) for stack in stacks]
        for index, node in reversed(appends.items()):
            if node.op == "SequenceInsert":
                states[index] = b.SplitToSequence(stacks.pop(), keepdims=0)
            else:
                axis = node.attrs["axis"]
                states[index] = b.Concat(states[index], joined(b, stacks.pop(), axis), axis=axis)
        if appends:
            why = "what it appends is a scan output"
        else:
            why = "counts its own iterations" if count else "its condition is made explicit"
        return [*states, *stacks], why
