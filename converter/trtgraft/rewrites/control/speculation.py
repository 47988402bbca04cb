"""Run nodes that the model might have skipped, and then pick the result that it would have had."""

from collections.abc import Sequence

import numpy as np

from trtgraft.core.arrays import is_float
from trtgraft.graph.bodies import copy_nodes
from trtgraft.graph.builder import Builder, Value
from trtgraft.graph.surgery import Graph, Node, op_of, operand
from trtgraft.rewrites.indexing.compaction import flatten, sizes_of, volume


def call_regardless(b: Builder, graph: Graph, *arguments: Value) -> list[Value]:
    """A copy of the graph, in which the operators that conditions usually guard cannot fail."""
    values = {tensor.name: x for tensor, x in zip(graph.inputs, arguments, strict=True)}
    for node in graph.nodes:
        operands = [values.get(t.name) or b.value(t) for t in node.inputs if t.name]
        if (result := _unfailing(b, node, operands)) is None:
            copy_nodes(b, [node], values)
        else:
            values[node.outputs[0].name] = result
    return [values.get(tensor.name) or b.value(tensor) for tensor in graph.outputs]


def _unfailing(b: Builder, node: Node, operands: list[Value]) -> Value | None:
    op, proto = op_of(node), b.surgery.proto_of(node)
    if op not in ("Squeeze", "Gather", "ArgMax", "ArgMin") or not operands[0].fact.shape:
        return None
    x, rank = operands[0], b.rank(operands[0])
    if op == "Squeeze":
        axes = node.attrs.get("axes") if operand(node, 1) is None else operands[1].fact.value
        for axis in sorted(
            (int(each) % rank for each in ([] if axes is None else axes)), reverse=True
        ):
            x = b.Gather(_never_empty(b, x, axis), b.constant(0, np.int64), axis=axis)
        return None if axes is None else x
    axis = node.attrs.get("axis", 0) % rank
    if op != "Gather":
        return b.repeat(_never_empty(b, x, axis), like=proto)
    length, indices = b.scalar(b.size(x, axis)), operands[1].to(np.int64)
    if length.fact.value is not None and indices.fact.value is not None and length.fact.value:
        return b.repeat(x, b.at_least(b.at_most(indices, length - 1), -length), like=proto)
    indices = b.Where(indices < 0, indices + length, indices)
    return b.repeat(
        _never_empty(b, x, axis), b.at_least(b.at_most(indices, length - 1), 0), like=proto
    )


def _never_empty(b: Builder, x: Value, axis: int) -> Value:
    """With one slice of zeros if it has none, and else as it is."""
    sizes = sizes_of(b, x)
    if (x.fact.shape or ())[axis]:
        return x
    sizes[axis] = 1 - b.at_most(sizes[axis], 1)
    blank = b.constant(0, np.float32 if is_float(x.dtype) else np.int32)
    return b.Concat(x, b.Expand(blank, b.vector(sizes)).to(x.dtype), axis=axis)


def pick(b: Builder, index: Value, choices: Sequence[Value]) -> Value:
    """One of several tensors of one rank. `index` is an int64 vector of one."""

    def chosen(options: Sequence[Value]) -> Value:
        result = options[0]
        for number, option in enumerate(options[1:], start=1):
            result = b.Where(b.scalar(b.Equal(index, number)), option, result)
        return result

    shapes = {choice.fact.static_shape for choice in choices}
    if len(shapes) == 1 and None not in shapes:
        return chosen(choices)
    sizes = []
    for options in zip(*(sizes_of(b, choice) for choice in choices), strict=True):
        known = {None if x.fact.value is None else x.fact.value.item() for x in options}
        # The Min changes nothing, but bounds a size that the data has picked.
        same = len(known) == 1 and None not in known
        sizes.append(options[0] if same else b.Min(chosen(options), b.Max(*options)))
    flats, starts = [flatten(b, choice) for choice in choices], [b.constant([0], np.int64)]
    for flat in flats[:-1]:
        starts.append(starts[-1] + b.size(flat, 0))
    places = b.arange(volume(b, sizes)) + chosen(starts)
    return b.reshape(b.Gather(b.Concat(*flats, axis=0), places), sizes)


def guarded(b: Builder, x: Value, holds: Value) -> Value:
    """`x`, through a Reshape that fails unless `holds`, which must be known from shapes."""
    line = b.Concat(
        b.Shape(x), b.Where(b.reshape(holds, [1]), 1, b.constant([2], np.int64)), axis=0
    )
    return b.reshape(b.Reshape(x, line), sizes_of(b, x))
