"""Find the tensors at which values computed from data become sizes."""

import math
from collections.abc import Collection, Iterator

from trtgraft.graph.analysis.facts import Fact
from trtgraft.graph.analysis.flow import ARITHMETIC, MOVERS, SHAPE_OPERANDS
from trtgraft.graph.analysis.value_ranges import ValueRanges
from trtgraft.graph.surgery import Graph, Node, Surgery, Tensor, op_of, operand, walk, with_nested
from trtgraft.rewrites.lowering.control.loops import scan_outputs
from trtgraft_plugins.runtime.plugin import SHAPE_INDICES

_SIZE_ARITHMETIC = MOVERS | ARITHMETIC | {"Abs", "Clip", "Equal", "Greater", "Less", "Not", "Where"}
_SIZE_OPERANDS = {**SHAPE_OPERANDS, "TopK": (1,)}
_LONGEST_SHAPE = 16


def _size_operands(node: Node) -> Iterator[Tensor]:
    sized = (0,) if op_of(node) == "Loop" and scan_outputs(node) else ()
    sized = node.attrs.get(SHAPE_INDICES, sized)  # A plugin lists its own.
    for index in _SIZE_OPERANDS.get(op_of(node), sized):
        if index < len(node.inputs) and node.inputs[index].name:
            yield node.inputs[index]


def data_tensors(
    surgery: Surgery, shape_inputs: Collection[str], sizes: Collection[str] = ()
) -> set[str]:
    """Name the tensors that depend on data. The dependence does not spread past `sizes`."""
    data = {tensor.name for tensor in surgery.graph.inputs} - set(shape_inputs)
    _spread(surgery, surgery.graph, data, sizes)
    return data


def _spread(surgery: Surgery, graph: Graph, data: set[str], sizes: Collection[str]) -> None:
    for node in graph.nodes:
        op = op_of(node)
        for body in node.subgraphs():
            # TensorRT keeps the iteration number itself, so that is not data.
            data.update(tensor.name for tensor in body.inputs[1 if op == "Loop" else 0 :])
            _spread(surgery, body, data, sizes)
        names = [tensor.name for tensor in node.inputs]
        names += [tensor.name for body in node.subgraphs() for tensor in body.outputs]
        reads_data = any(name in data and name not in sizes for name in names)
        if op not in ("Shape", "Size") and (reads_data or op in ("CumSum", "Loop", "Scan")):
            data.update(t.name for t in node.outputs if t.name and surgery.fact(t).value is None)


def _is_short(fact: Fact, kinds: str) -> bool:
    shape = fact.static_shape
    fits = shape is not None and math.prod(shape) <= _LONGEST_SHAPE
    return fits and fact.dtype is not None and fact.dtype.kind in kinds


def find_sizes(surgery: Surgery, shape_inputs: Collection[str]) -> list[Tensor]:
    """Return, in graph order, the integer tensors nearest to the data that set shapes."""
    data = data_tensors(surgery, shape_inputs)
    ranges = ValueRanges(surgery)
    derived: set[str] = set()  # by size arithmetic, from short integer tensors
    for node in walk(surgery.graph):
        sources = [tensor for tensor in node.inputs if tensor.name in data]
        short = all(t.name in derived or _is_short(surgery.fact(t), "iu") for t in sources)
        if (
            sources
            and short
            and op_of(node) in _SIZE_ARITHMETIC
            and not _narrows(node, data, ranges)
        ):
            derived.update(t.name for t in node.outputs if _is_short(surgery.fact(t), "biu"))
    operands = (tensor for node in walk(surgery.graph) for tensor in _size_operands(node))
    pending = [tensor for tensor in operands if surgery.fact(tensor).dtype is not None]
    found, seen = set(), set()
    while pending:
        tensor = pending.pop()
        if tensor.name in data and tensor.name not in seen:
            seen.add(tensor.name)
            if tensor.name in derived:
                pending += tensor.inputs[0].inputs
            else:
                found.add(tensor.name)
    # A size that is computed from other sizes alone needs no bound of its own.
    still_data = data_tensors(surgery, shape_inputs, found)
    tensors = (
        *surgery.graph.inputs,
        *(t for n in with_nested(surgery.graph.nodes) for t in n.outputs),
    )
    return [tensor for tensor in tensors if tensor.name in found and tensor.name in still_data]


def is_limit(node: Node, data: Collection[str]) -> bool:
    """Tell whether the node is a Min of data and of something that TensorRT can bound."""
    return op_of(node) == "Min" and sum(t.name in data for t in node.inputs) == 1 < len(node.inputs)


def _narrows(node: Node, data: Collection[str], ranges: ValueRanges) -> bool:
    """Tell whether the node's result has a limit that its data lacks, so it is the one to bound."""
    if op_of(node) in ("Mod", "Clip"):
        limit = operand(node, 1 if node.op == "Mod" else 2)
        return limit is not None and limit.name not in data
    if op_of(node) == "Where":
        return ranges.of(node.outputs[0]).magnitude < math.inf
    return is_limit(node, data)
