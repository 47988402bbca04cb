"""Run nodes that the model might have skipped, and then pick the result that it would have had."""

from collections.abc import Sequence

import numpy as np

from trtgraft.core.arrays import is_float
from trtgraft.graph.analysis.flow import ancestors
from trtgraft.graph.analysis.infer import Facts
from trtgraft.graph.builder import Builder, Value
from trtgraft.graph.formulas.axes import flatten, from_start, sizes_of, volume
from trtgraft.graph.formulas.control_flow import copy_nodes
from trtgraft.graph.surgery import Graph, Node, op_of, producer
from trtgraft.rewrites.lowering.control.fitting import Fitter, lengthened

_ALONG_AXES = ("Gather", "GatherElements", "GatherND", "ScatterND", "TopK", "ArgMax", "ArgMin")


def call_regardless(
    b: Builder,
    graph: Graph,
    *arguments: Value,
    probes: Sequence[Facts] = (),
    misfits: list[Node] | None = None,
) -> list[Value]:
    """Emit a copy of the graph in which the operators that a condition may guard cannot fail.

    Those that depend on their operands' shapes are made to fit the shapes at the `probes`.
    Any that still fails at one is added to `misfits`.
    """
    values = {tensor.name: x for tensor, x in zip(graph.inputs, arguments, strict=True)}
    fitter = Fitter(b, probes)
    for node in graph.nodes:
        operands = [values.get(t.name) or b.value(t) if t.name else None for t in node.inputs]
        results = _unfailing(b, node, [x for x in operands if x]) or fitter.fitted(node, operands)
        if results is None:
            copy_nodes(b, [node], values)
            first = values.get(node.outputs[0].name)
            if misfits is not None and first and fitter.is_rejected(operands, first):
                misfits.append(node)
        else:
            values.update((t.name, y) for t, y in zip(node.outputs, results, strict=True) if t.name)
    return [values.get(tensor.name) or b.value(tensor) for tensor in graph.outputs]


def _unfailing(b: Builder, node: Node, operands: list[Value]) -> list[Value] | None:
    if op_of(node) == "Squeeze":
        return _first_slices(b, node, operands)
    if (safe := _safe_operands(b, node, operands)) is None:
        return None
    return b.emit_like(b.surgery.proto_of(node), safe, len(node.outputs))


def _first_slices(b: Builder, squeeze: Node, operands: list[Value]) -> list[Value] | None:
    x = operands[0]
    axes = squeeze.attrs.get("axes") if len(operands) == 1 else operands[1].fact.value
    if axes is None or not x.fact.shape:
        return None
    for axis in sorted((int(axis) % len(x.fact.shape) for axis in axes), reverse=True):
        x = b.Gather(lengthened(b, x, axis), b.constant(0, np.int64), axis=axis)
    return [x]


def _safe_operands(b: Builder, node: Node, operands: list[Value]) -> list[Value] | None:
    """Return operands on which the node cannot fail, and which equal valid ones; or None."""
    op = op_of(node)
    if op in ("Div", "Mod"):
        x, divisor = operands
        if divisor.dtype is None or is_float(divisor.dtype) or np.all(b.known(divisor)):
            return None
        return [x, b.Where(b.Equal(divisor, 0), 1, divisor)]
    if op in ("ConstantOfShape", "Expand"):
        if not any(producer(tensor, "Sub") for tensor in ancestors(node.inputs[-1:])):
            return None
        return [*operands[:-1], b.at_least(operands[-1], 0)]
    if op not in _ALONG_AXES or not operands[0].fact.shape:
        return None
    x, *others = operands
    if op in ("GatherND", "ScatterND"):
        if not others[0].fact.shape or node.attrs.get("batch_dims"):
            return None
        return [x, clamped_to(b, others[0], indexed_sizes(b, x, others[0])), *others[1:]]
    axis = node.attrs.get("axis", -1 if op == "TopK" else 0) % b.rank(x)
    if op == "TopK":
        k = others[0].fact.value if others else np.array(node.attrs["k"])
        return None if k is None else [lengthened(b, x, axis, k.item()), *others]
    if op in ("ArgMax", "ArgMin"):
        return [lengthened(b, x, axis)]
    return [lengthened(b, x, axis), clamped_to(b, others[0], b.scalar(b.size(x, axis)))]


def clamped_to(b: Builder, indices: Value, sizes: Value) -> Value:
    """Make negative indices count from the start, and clamp them to the axes' `sizes`."""
    indices = indices.to(np.int64)
    return b.at_least(b.at_most(from_start(indices, sizes), sizes - 1), 0)


def index_depth(b: Builder, indices: Value) -> Value:
    """Return the number of axes that the indices of a GatherND or a ScatterND address."""
    return b.size(indices, b.rank(indices) - 1)


def indexed_sizes(b: Builder, x: Value, indices: Value) -> Value:
    return b.slice(b.shape(x), 0, 0, index_depth(b, indices))


def pick(b: Builder, index: Value, choices: Sequence[Value]) -> Value:
    """Choose among tensors of one rank and any shapes. `index` is an int64 vector of one."""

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
