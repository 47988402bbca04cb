"""Carry the types that TensorRT lacks in ones that it has.

    Cast<uint8>(x) + 200  ->  (Cast<int32>(x) % 256 + 200) % 256
    float64               ->  float32, which the parser would do without a word

Connected integer tensors move together, and only if every operator on them is known to give the
same values in the carrier. Others, such as quantised tensors, are left to the parser.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
import onnx_graphsurgeon as gs
from onnx.external_data_helper import uses_external_data

from trtgraft.core.arrays import Array
from trtgraft.core.interface import InterfaceChange
from trtgraft.graph.builder import Builder, Value
from trtgraft.graph.flow import MOVERS
from trtgraft.graph.protos import numpy_type, onnx_type
from trtgraft.graph.surgery import Node, Surgery, Tensor, op_of, tensor_proto, walk
from trtgraft.graph.weights import stored_bytes
from trtgraft.rewrites.context import Context, Outcome

_CARRIERS: dict[Any, Any] = {
    np.dtype(missing): np.dtype(carrier)
    for carrier, types in (
        (np.int32, (np.int8, np.uint8, np.int16, np.uint16)),
        (np.int64, (np.uint32, np.uint64)),  # uint64 keeps its bits, not its value
        (np.float32, (np.float64,)),
    )
    for missing in types
}
_EXACT_OPS = MOVERS | {
    *("Cast", "Concat", "Constant", "ConstantOfShape", "Equal", "Pad", "Range", "Shape", "Size"),
    *("Trilu", "Where"),
}
_WRAPPING_OPS = frozenset({"Abs", "Add", "Sub", "Mul", "Neg", "CumSum"})
_ORDERED_OPS = frozenset(
    {"Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Min", "Max"}
    | {"Abs", "Clip", "ReduceMax", "ReduceMin"}
)

_FLOAT64_WARNING = (
    "TensorRT has no float64, so the model's float64 tensors are float32 in the engine."
)


def carry_missing_types(context: Context) -> None:
    surgery = context.surgery
    tensors = _carried_tensors(surgery)
    was = {name: surgery.fact(tensor).dtype for name, tensor in tensors.items()}
    for name, tensor in tensors.items():
        if isinstance(tensor, gs.Constant):
            tensor.values = _carried_values(tensor_proto(tensor), surgery)
            tensor.data_location = None
        surgery.retype(name, _CARRIERS[was[name]])
    for name in dict.fromkeys(t.name for t in (*surgery.graph.inputs, *surgery.graph.outputs)):
        if name in was:
            change = InterfaceChange(name, "retyped", _CARRIERS[was[name]].name)
            context.interface_changes.append(change)
    if np.dtype(np.float64) in was.values():
        context.warnings.append(_FLOAT64_WARNING)
    if was:
        context.apply("carrier", None, lambda b: _carry(b, was))


def _carried_tensors(surgery: Surgery) -> dict[str, Tensor]:
    nodes = list(walk(surgery.graph))
    bodies = [body for node in nodes for body in node.subgraphs()]
    touching: dict[str, list[Node]] = defaultdict(list)
    for node in nodes:
        for tensor in _tensors_of(node):
            touching[tensor.name].append(node)
    everything = (
        *(tensor for node in nodes for tensor in _tensors_of(node)),
        *(tensor for graph in (surgery.graph, *bodies) for tensor in graph.inputs),
    )
    waiting = {t.name: t for t in everything if surgery.fact(t).dtype in _CARRIERS}
    at_boundary = {tensor.name for body in bodies for tensor in (*body.inputs, *body.outputs)}
    carried: dict[str, Tensor] = {}
    while waiting:
        group = [waiting.popitem()[1]]
        dtype = surgery.fact(group[0]).dtype
        for tensor in group:  # grows as it goes
            group += [
                waiting.pop(other.name)
                for node in touching[tensor.name]
                for other in _tensors_of(node)
                if other.name in waiting and surgery.fact(other).dtype == dtype
            ]
        users = [node for tensor in group for node in touching[tensor.name]]
        if dtype == np.float64 or (
            at_boundary.isdisjoint(tensor.name for tensor in group)
            and all(_is_exact(node, dtype) for node in users)
            and not _is_image_input(group, users, surgery)
        ):
            carried.update((tensor.name, tensor) for tensor in group)
    return carried


def _tensors_of(node: Node) -> Iterator[Tensor]:
    return (tensor for tensor in (*node.inputs, *node.outputs) if tensor.name)


def _is_exact(node: Node, dtype: Any) -> bool:
    op = op_of(node)
    return bool(dtype != np.uint64) if op in _ORDERED_OPS else op in _EXACT_OPS | _WRAPPING_OPS


def _is_image_input(group: list[Tensor], users: list[Node], surgery: Surgery) -> bool:
    """TensorRT takes bytes that are cast straight to float, and a carrier is 4 times larger."""
    return (
        len(group) == 1
        and any(group[0] is tensor for tensor in surgery.graph.inputs)
        and surgery.fact(group[0]).dtype in (np.uint8, np.int8)
        and all(
            node.op == "Cast" and numpy_type(node.attrs["to"]) in (np.float32, np.float16)
            for node in users
        )
    )


def _carried_values(tensor: onnx.TensorProto, surgery: Surgery) -> Array:
    if uses_external_data(tensor):
        data = stored_bytes(tensor, surgery.folder)
        values = np.frombuffer(data, numpy_type(tensor.data_type)).reshape(tensor.dims)
    else:
        values = onnx.numpy_helper.to_array(tensor)
    if values.dtype == np.float64:
        # A mask constant such as the float64 minimum must stay finite.
        most = float(np.finfo(np.float32).max)
        values = np.where(np.isfinite(values), np.clip(values, -most, most), values)
    return values.astype(_CARRIERS[values.dtype])


def _carry(b: Builder, was: dict[str, Any]) -> Outcome:
    node = b.node
    source, result = (was.get(t[0].name) if t else None for t in (node.inputs, node.outputs))
    op, why = op_of(node), f"{result or source} is carried as {_CARRIERS.get(result or source)}"
    if op == "Cast" and (source is not None or result is not None):
        return _cast(b, source, result), why
    if result is None:
        return None, ""
    if op in _WRAPPING_OPS and result.kind != "f":
        return _wrap(b.repeat(*map(b.value, node.inputs)), result), why
    retyped = _retyped_attributes(b, result)
    if not retyped:
        return None, ""
    return b.emit(op, *map(b.value, node.inputs), **{**node.attrs, **retyped}), why


def _retyped_attributes(b: Builder, dtype: Any) -> dict[str, Any]:
    retyped: dict[str, Any] = {}
    for attribute in b.surgery.proto_of(b.node).attribute:
        if attribute.name == "value" and attribute.HasField("t"):
            retyped["value"] = onnx.numpy_helper.from_array(_carried_values(attribute.t, b.surgery))
        elif attribute.name in ("dtype", "output_datatype"):
            retyped[attribute.name] = onnx_type(_CARRIERS[dtype])
    return retyped


def _cast(b: Builder, source: Any, result: Any) -> Value:
    x = b.input(0)
    if result is None:
        destination = numpy_type(b.node.attrs["to"])
    elif result.kind == "f":
        destination = _CARRIERS[result]
    else:
        return _wrap(x if x.dtype == np.int32 else x.to(np.int64), result)
    if source == np.uint64 and destination.kind not in "biu":
        rounded = x.to(np.float32)
        x = b.Where(x < 0, rounded + 2.0**64, rounded)
    return x.to(destination)


def _wrap(x: Value, dtype: Any) -> Value:
    """What `x` would be after overflowing `dtype`, in that type's carrier."""
    if dtype == np.uint64:
        return x.to(np.int64)
    x = x.to(np.int64) if dtype == np.uint32 else x
    least = int(np.iinfo(dtype).min)
    span = int(np.iinfo(dtype).max) - least + 1
    return ((x % span - least) % span + least if least else x % span).to(_CARRIERS[dtype])
