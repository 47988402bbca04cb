"""Refuse a model that is damaged or past our limits, before any other step trusts it."""

import math
from collections import Counter
from collections.abc import Iterable
from functools import cache
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

import onnx
from onnx.external_data_helper import uses_external_data

from trtgraft.core.errors import InputError
from trtgraft.core.shapes import MOST_ELEMENTS, format_shape
from trtgraft.graph.io.weights import extent_of
from trtgraft.graph.protos import (
    STANDARD_DOMAINS,
    all_graphs,
    model_tensors,
    numpy_type,
    opset_of,
    subgraphs_of,
    with_subgraphs,
)

# docs/limits.md states these.
MOST_NODES = 1_000_000
DEEPEST_NESTING = 24  # protobuf gives up at 31
DEEPEST_CALLS = 100
HIGHEST_RANK = 32

TOO_DEEP = (
    f"nests If, Loop or Scan more than {DEEPEST_NESTING} deep. Export it with flatter control flow"
)

_AGAIN = "Export or download the model again."
_TYPES = frozenset(onnx.helper.get_all_tensor_dtypes())
_PACKED_BITS = {"INT4": 4, "FLOAT4": 4, "INT2": 2, "FLOAT6": 6}


def check_file(model: onnx.ModelProto, source: Path) -> None:
    """Check a model as it was read, with its functions and its external data."""
    _check_expansion(model)
    for tensor in model_tensors(model):
        _check_tensor(tensor, source)


def check_graph(model: onnx.ModelProto) -> None:
    """Check a model whose functions have been inlined."""
    if _depth(model.graph) > DEEPEST_NESTING:
        raise InputError(f"The model {TOO_DEEP}.")
    opset = opset_of(model)
    if opset < 1:
        raise InputError(f"The model's opset is {opset}, and none is below 1.", _AGAIN)
    for graph in all_graphs(model.graph):
        _check_text(tensor.name for tensor in graph.initializer)
        for info in (*graph.input, *graph.output, *graph.value_info):
            _check_declaration(info)
        for node in graph.node:
            _check_node(node, opset)


def _depth(graph: onnx.GraphProto) -> int:
    return max((1 + _depth(body) for n in graph.node for body in subgraphs_of(n)), default=0)


def _check_expansion(model: onnx.ModelProto) -> None:
    """Limit the inlined size: functions that each call the next twice give billions of nodes."""

    def calls(nodes: Iterable[onnx.NodeProto]) -> Counter[Any]:
        return Counter((n.domain, n.op_type, n.overload) for n in with_subgraphs(nodes))

    bodies: dict[Any, Counter[Any]] = {None: calls(model.graph.node)}
    bodies |= {(f.domain, f.name, f.overload): calls(f.node) for f in model.functions}
    try:
        order = list(TopologicalSorter(bodies).static_order())
    except CycleError as cycle:
        raise InputError(f"The function {cycle.args[1][0][1]!r} calls itself.", _AGAIN) from None
    sizes: dict[Any, int] = {}
    depths: dict[Any, int] = {}
    for key in filter(bodies.__contains__, order):
        size = sum(count * sizes.get(callee, 1) for callee, count in bodies[key].items())
        sizes[key] = min(max(size, 1), MOST_NODES + 1)
        depths[key] = max((depths.get(callee, -1) + 1 for callee in bodies[key]), default=0)
    if sizes[None] > MOST_NODES:
        raise InputError(
            f"The model has more than {MOST_NODES:,} nodes, counting each call of a function.",
            "Export repeated steps as a Loop, or split the model.",
        )
    if depths[None] > DEEPEST_CALLS:
        raise InputError(
            f"The model nests functions more than {DEEPEST_CALLS} deep.", "Export it without any."
        )


def _check_tensor(tensor: onnx.TensorProto, source: Path) -> None:
    if tensor.data_type not in _TYPES:
        raise InputError(f"Tensor {tensor.name!r} has no known type.", _AGAIN)
    _check_rank(tensor.name, len(tensor.dims))
    count, bits = math.prod(tensor.dims), _bits(tensor.data_type)
    size = -(-count * bits // 8)  # in bytes, rounded up
    if uses_external_data(tensor):
        is_whole = extent_of(tensor, source).length == size
    elif tensor.HasField("raw_data"):
        is_whole = len(tensor.raw_data) == size
    else:
        held = len(getattr(tensor, onnx.helper.tensor_dtype_to_field(tensor.data_type)))
        parts = 2 if numpy_type(tensor.data_type).kind == "c" else 1
        is_whole = held == (size if bits in (2, 4) else count * parts)
    if not is_whole or min(tensor.dims, default=0) < 0:
        raise InputError(
            f"The data of tensor {tensor.name!r} does not fit its shape, "
            f"{format_shape(tensor.dims)}.",
            _AGAIN,
        )


@cache
def _bits(data_type: int) -> int:
    name = onnx.TensorProto.DataType.Name(data_type).removeprefix("U").partition("E")[0]
    return _PACKED_BITS.get(name, 8 * numpy_type(data_type).itemsize)


def _check_rank(name: str, rank: int) -> None:
    if rank > HIGHEST_RANK:
        raise InputError(
            f"Tensor {name!r} has {rank} dimensions, and the limit is {HIGHEST_RANK}.",
            "Merge some.",
        )


def _check_declaration(info: onnx.ValueInfoProto) -> None:
    tensor = info.type.tensor_type
    _check_text([info.name, *(dim.dim_param for dim in tensor.shape.dim)])
    _check_rank(info.name, len(tensor.shape.dim))
    if tensor.elem_type and tensor.elem_type not in _TYPES:
        raise InputError(f"Tensor {info.name!r} has no known type.", _AGAIN)


def check_input_size(info: onnx.ValueInfoProto) -> None:
    sizes = [max(dim.dim_value, 1) for dim in info.type.tensor_type.shape.dim]
    if math.prod(sizes) > MOST_ELEMENTS:
        raise InputError(
            f"Input {info.name!r} has more than {MOST_ELEMENTS:,} elements.",
            "Export the model with smaller or dynamic dimensions.",
        )


def _check_text(names: Iterable[str | bytes]) -> None:
    """Refuse names that hold a NUL or are not UTF-8, which protobuf returns as bytes."""
    for name in names:
        if isinstance(name, bytes) or "\0" in name:
            raise InputError(f"The name {name!r} is not UTF-8 text, or holds a NUL.", _AGAIN)


def _check_node(node: onnx.NodeProto, opset: int) -> None:
    attributes = {attribute.name: attribute.type for attribute in node.attribute}
    _check_text([node.name, node.op_type, node.domain, *node.input, *node.output, *attributes])
    fault = _damaged_attribute(node) if attributes else None
    if not fault and node.domain in STANDARD_DOMAINS and (schema := _schema(node.op_type, opset)):
        fault = _departure(node, attributes, *schema)
    if fault:
        label = node.name or next(iter(node.output), "")
        raise InputError(f"{node.op_type} node {label!r} {fault}.", _AGAIN)


def _damaged_attribute(node: onnx.NodeProto) -> str | None:
    seen = set()
    for attribute in node.attribute:
        kind = attribute.type
        held = (attribute.HasField("g"), attribute.HasField("t"))
        is_typed = kind and held == (kind == attribute.GRAPH, kind == attribute.TENSOR)
        if not is_typed or attribute.ref_attr_name or attribute.name in seen:
            return f"has a damaged or repeated attribute {attribute.name!r}"
        seen.add(attribute.name)
    return None


@cache
def _schema(op: str, opset: int) -> tuple[int, dict[str, int], set[str]] | None:
    """Return an operator's required input count, attribute types and required attributes."""
    if not onnx.defs.has(op, min(opset, onnx.defs.onnx_opset_version())):
        return None  # for the parser to judge
    schema: Any = onnx.defs.get_schema(op, min(opset, onnx.defs.onnx_opset_version()))
    single = onnx.defs.OpSchema.FormalParameterOption.Single
    needed = next((i for i, p in enumerate(schema.inputs) if p.option != single), schema.min_input)
    types = {name: attribute.type.value for name, attribute in schema.attributes.items()}
    return needed, types, {name for name, a in schema.attributes.items() if a.required}


def _departure(
    node: onnx.NodeProto,
    attributes: dict[str, Any],
    inputs: int,
    types: dict[str, int],
    required: set[str],
) -> str | None:
    if sum(map(bool, node.input[:inputs])) < inputs:
        return f"lacks one of its {inputs} inputs"
    if not node.output:
        return "has no output"
    if node.op_type == "If" and any(len(b.output) != len(node.output) for b in subgraphs_of(node)):
        return "has a branch with another number of outputs"
    if missing := required - attributes.keys():
        return f"lacks the attribute {min(missing)!r}"
    wrong = [name for name, kind in attributes.items() if kind != types.get(name, kind)]
    return f"has an attribute {wrong[0]!r} of the wrong type" if wrong else None
