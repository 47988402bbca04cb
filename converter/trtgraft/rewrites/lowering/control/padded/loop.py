"""Rebuild a Loop so that all its shapes are fixed.

a state that grows or shrinks     ->  a buffer, and its length as another state
a state that is only appended to  ->  a scan output, whose padding is removed afterwards
"""

from collections.abc import Collection, Iterator, Mapping

import onnx

from trtgraft.graph.analysis.facts import Fact
from trtgraft.graph.analysis.value_ranges import ValueRanges
from trtgraft.graph.builder import Builder, Value
from trtgraft.graph.formulas.axes import flatten, sizes_of
from trtgraft.graph.formulas.control_flow import with_graphs
from trtgraft.graph.surgery import Node, Tensor, op_of
from trtgraft.rewrites.lowering.control.padded.moves import replaced
from trtgraft.rewrites.lowering.control.padded.scope import Scope
from trtgraft.rewrites.lowering.control.padded.sizes import NotPaddableError
from trtgraft.rewrites.lowering.control.padded.states import Axis, States
from trtgraft.rewrites.lowering.control.padded.tensors import Padded
from trtgraft.rewrites.lowering.control.sequences import joined


def padded_loop(
    b: Builder,
    count: Value | None,
    appends: Mapping[int, Node],
    changing: Collection[Axis],
    ranges: ValueRanges | None,
) -> list[Value]:
    """Return the Loop's outputs. `appends` has the nodes that append to states, by number."""
    body, numbers = b.node.attrs["body"], range(len(b.node.inputs) - 2)
    scans = list(body.outputs[len(numbers) + 1 :])
    wanted = [*scans, *(node.inputs[1] for node in appends.values())]
    carried = [index for index in numbers if index not in appends]
    states = States(b, count, carried, wanted, ranges)
    states.settle(changing)
    for index in (index for index, node in appends.items() if node.op == "Concat"):
        states.outside.tensor(b.node.inputs[index + 2])
    pieces: list[Padded] = []

    def step(*arguments: Value) -> list[Value]:
        scope = states.copy_body(*arguments)
        results = states.stored(scope, {i: scope.tensor(body.outputs[i + 1]) for i in states.first})
        pieces.extend(map(scope.tensor, scans))
        pieces.extend(_appended(scope, b.node.inputs[i + 2], node) for i, node in appends.items())
        for piece in pieces:
            results += [piece.whole(), *(scope.algebra.value(s) for s in piece.sizes if s.varies)]
        return [scope.value(body.outputs[0]), *results]

    starts = states.stored(states.outside, states.first)
    graph = states.subgraph(starts, step)
    facts = [Fact(x.dtype, x.fact.shape) for x in starts]
    facts += [b.surgery.fact(tensor).stacked() for tensor in graph.outputs[len(facts) + 1 :]]
    if states.trips and not states.is_counted:  # The condition ends the loop before this does.
        implied = b.scalar(states.outside.algebra.value(states.trips))
        count = b.Min(b.scalar(count), implied) if count else implied
    loop, operands = onnx.NodeProto(op_type="Loop"), [count, b.optional(1), *starts]
    results = iter(with_graphs(b, loop, operands, {"body": graph}, facts))

    finals = {index: next(results) for index in states.first}
    for index, axis in states.buffers:
        finals[index] = _cut(b, finals[index], axis, next(results))
    stacks = [_stack(b, piece, results, None) for piece in pieces[: len(scans)]]
    for (index, node), piece in zip(appends.items(), pieces[len(scans) :], strict=True):
        finish = _concatenated if node.op == "Concat" else _as_sequence
        finals[index] = finish(b, index, node, piece, results)
    return [*(finals[index] for index in numbers), *stacks]


def _appended(scope: Scope, start: Tensor, node: Node) -> Padded:
    """Return what an iteration appends. Its other axes are the state's, however it sizes them."""
    piece = scope.tensor(node.inputs[1])
    if node.op != "Concat":
        return piece
    axis = node.attrs["axis"] % piece.rank
    sizes = replaced(scope.tensor(start).sizes, axis, piece.sizes[axis])
    return Padded.stored(scope.algebra, sizes, piece.read_as(sizes))


def _cut(b: Builder, x: Value, axis: int, length: Value) -> Value:
    return b.Gather(x, b.arange(b.Min(length, b.size(x, axis))), axis=axis)


def _stack(b: Builder, piece: Padded, results: Iterator[Value], axis: int | None) -> Value:
    """Take the next scan output without its padding: stacked, or concatenated along `axis`."""
    stack, ragged = next(results), None
    for each in (each for each, size in enumerate(piece.sizes) if size.varies):
        lengths = next(results)
        if each == axis:
            ragged = b.arange(b.size(stack, each + 1)) < lengths
        else:  # All iterations give this axis one size.
            common = b.reduce("ReduceMax", b.vector([0, flatten(b, lengths)]), [0], keep=True)
            stack = _cut(b, stack, each + 1, common)
    if axis is None:
        return stack
    whole = joined(b, stack, axis)
    return b.Compress(whole, flatten(b, ragged), axis=axis) if ragged else whole


def _concatenated(
    b: Builder, index: int, node: Node, piece: Padded, results: Iterator[Value]
) -> Value:
    start, axis = b.input(index + 2), node.attrs["axis"] % piece.rank
    rest = _stack(b, piece, results, axis)
    # After no iterations, ONNX Runtime does not know a scan output's other sizes.
    rest = b.reshape(rest, replaced(sizes_of(b, start), axis, b.size(rest, axis)))
    return rest if start.fact.dims[axis] == 0 else b.Concat(start, rest, axis=axis)


def _as_sequence(b: Builder, index: int, _: Node, piece: Padded, results: Iterator[Value]) -> Value:
    """Return a sequence that its readers cannot tell from the true one."""
    readers = b.node.outputs[index].outputs
    if piece.varies:
        joins = {(op_of(n), n.attrs.get("new_axis", 0), n.attrs.get("axis")) for n in readers}
        op, is_stacked, axis = joins.pop() if len(joins) == 1 else ("", 0, 0)
        if op != "ConcatFromSequence":
            raise NotPaddableError("its sequence's tensors differ in size, and are not just joined")
        if not is_stacked:
            return b.SequenceConstruct(_stack(b, piece, results, axis % piece.rank))
    return b.SplitToSequence(_stack(b, piece, results, None), keepdims=0)
