"""Hold each type that TensorRT lacks in a storage type that it has.

    Cast<uint8>(x) + 200  ->  (Cast<int32>(x) % 256 + 200) % 256
    Cast<float8e5m2>(x)   ->  x rounded to that type's values, in float32
    float64               ->  float32, which the parser would do without a word

This runs last. Earlier rules replace the operators that give other values in a storage type.
"""

from itertools import pairwise
from typing import Any

import ml_dtypes
import numpy as np
import onnx
import onnx_graphsurgeon as gs

from trtgraft.core.arrays import Array, is_float
from trtgraft.core.interface import InterfaceChange
from trtgraft.core.target import NO_4_BIT_PRODUCTS, NO_INT8_CONVOLUTIONS
from trtgraft.graph.analysis.facts import Fact
from trtgraft.graph.builder import Builder, Value
from trtgraft.graph.formulas.constants import new_weights
from trtgraft.graph.formulas.storage_types import CARRIERS, SHORT_FLOATS, is_exact_cast, limits
from trtgraft.graph.protos import numpy_type, onnx_type
from trtgraft.graph.surgery import Node, Surgery, Tensor, has_subgraphs, op_of, walk
from trtgraft.rewrites.context import Context, Outcome
from trtgraft.rewrites.lowering.numeric.bits import without_sign_bit
from trtgraft.rewrites.lowering.numeric.groups import carried_tensors, tensors_of
from trtgraft.rewrites.lowering.numeric.quantised.codes import IN_FLOAT
from trtgraft.rewrites.lowering.numeric.quantised.linear import (
    PAIR,
    feeds_convolution,
    in_float,
    lacks_fp8_kernel,
)
from trtgraft.rewrites.lowering.numeric.short_floats import rounded

_WRAPPING_OPS = {
    *("Abs", "Add", "Sub", "Mul", "Div", "Neg", "Pow", "Sum", "Shrink", "CumSum", "CumProd"),
    *("ReduceL1", "ReduceProd", "ReduceSum", "ReduceSumSquare", "Einsum"),
    *("ScatterElements", "ScatterND"),
}
_NEEDS_UINT64_VALUES = {"Div", "Mod", "Pow", "ReduceMean", "Shrink", "Unique"}
_SCALING_OPS = {"Mul", "Div", "Pow", "MatMul", "Gemm", "Log", "Sqrt"}
_SENTINEL = 1e300  # A larger constant is taken for a mask value, not for a factor.
_4_BIT_TYPES = (np.dtype(ml_dtypes.int4), np.dtype(ml_dtypes.float4_e2m1fn))

_FLOAT64_WARNING = (
    "TensorRT has no float64, so the model's float64 tensors are float32 in the engine."
)


def carry_missing_types(context: Context) -> None:
    """Holds each type that TensorRT lacks in a storage type that it has."""
    surgery = context.surgery
    tensors = [*surgery.graph.inputs, *(t for n in walk(surgery.graph) for t in tensors_of(n))]
    count = sum(decision.why.endswith(IN_FLOAT) for decision in context.decisions)
    if any(surgery.fact(t).dtype in CARRIERS for t in (*tensors, *surgery.graph.outputs)):
        if any(surgery.fact(tensor).dtype is None for tensor in tensors):
            surgery.reinfer()
        count += _leave_quantised_layers(context)
        _carry_all(context)
    if count:
        context.warnings.append(
            f"{count} quantised nodes fall back to float, since TensorRT has no quantised form for "
            "them. They are no faster than a float model, and they magnify TF32's rounding: "
            "`--precision fp32` stays closer to ONNX Runtime."
        )


def _leave_quantised_layers(context: Context) -> int:
    """Turn Q/DQ nodes into float arithmetic where other operators read their codes, or where this
    TensorRT has no kernel for them. Return how many were changed."""
    target, left = context.settings.target, []

    def leave(b: Builder) -> Outcome:
        left.append(b.node.name)
        return in_float(b)

    def without_a_kernel(b: Builder) -> Outcome:
        convolution = target.has_fault(NO_INT8_CONVOLUTIONS) and feeds_convolution(b)
        product = target.has_fault(NO_4_BIT_PRODUCTS) and b.input(0).dtype in _4_BIT_TYPES
        return leave(b) if convolution or product or lacks_fp8_kernel(b) else (None, "")

    context.apply("quantised-kernel", {"DequantizeLinear"}, without_a_kernel)
    context.surgery.prune()
    was = carried_tensors(context.surgery)

    def lower(b: Builder) -> Outcome:
        return leave(b) if any(t.name in was for t in tensors_of(b.node)) else (None, "")

    context.apply("quantise", PAIR, lower)
    context.surgery.prune()
    return len(left)


def _carry_all(context: Context) -> None:
    surgery = context.surgery
    was = carried_tensors(surgery)
    _carry_constants(context, was)
    for name, dtype in was.items():
        if surgery.facts[name].dtype == dtype:
            surgery.retype(name, CARRIERS[dtype])
    if np.dtype(np.float64) in was.values():
        context.warnings.append(_FLOAT64_WARNING)
        context.narrows_float64 = True
    context.apply("carrier", None, lambda b: _carry(b, was, context))
    graph = surgery.graph
    for index, tensor in enumerate(graph.inputs):
        if was.get(tensor.name) == np.uint8 and not any(tensor is y for y in graph.outputs):
            del was[tensor.name]
            graph.inputs[index] = _byte_input(surgery, tensor)
    for name in dict.fromkeys(t.name for t in (*graph.inputs, *graph.outputs)):
        if name in was:
            change = InterfaceChange(name, "retyped", CARRIERS[was[name]].name)
            context.interface_changes.append(change)


def _byte_input(surgery: Surgery, carried: Tensor) -> Tensor:
    """Keep a uint8 input as bytes, for a smaller upload. TensorRT casts them only to float."""
    name, fact = carried.name, surgery.fact(carried)
    carried.name = surgery.names.fresh(name)
    surgery.facts[carried.name] = fact
    surgery.retype(name, np.dtype(np.uint8))
    between = surgery.new_variable(surgery.names.fresh(name), Fact(np.dtype("f4"), fact.shape))
    chain = [gs.Variable(name), between, carried]
    for index, (source, result) in enumerate(pairwise(chain)):
        to = onnx_type(surgery.fact(result).dtype)
        cast = onnx.helper.make_node("Cast", [], [], surgery.names.fresh(f"{name}/Cast"), to=to)
        surgery.graph.nodes.insert(index, surgery.new_node(cast, [source], [result]))
    return chain[0]


def _carry_constants(context: Context, was: dict[str, Any]) -> None:
    surgery, copies = context.surgery, {}

    def is_missing(tensor: Tensor) -> bool:
        return isinstance(tensor, gs.Constant) and surgery.fact(tensor).dtype in CARRIERS

    for node in walk(surgery.graph):
        for index, tensor in enumerate(node.inputs):
            if not is_missing(tensor) or _reads_as_it_is(node, surgery.fact(tensor).dtype):
                continue
            if tensor.name not in copies and (values := surgery.values_of(tensor)) is not None:
                _check_range(context, tensor, values)
                copies[tensor.name] = new_weights(surgery, tensor.name, _carried_values(values))
                was[copies[tensor.name].name] = values.dtype
            node.inputs[index] = copies.get(tensor.name, tensor)
    for tensor in filter(is_missing, surgery.graph.outputs):
        if (values := surgery.values_of(tensor)) is not None:
            tensor.values, tensor.data_location = _carried_values(values), None
            was[tensor.name] = values.dtype


def _reads_as_it_is(node: Node, dtype: Any) -> bool:
    return op_of(node) in PAIR or (op_of(node) != node.op and dtype != np.float64)


def _check_range(context: Context, tensor: Tensor, values: Array) -> None:
    """Refuse a float64 factor that float32 cannot hold. A bound or a mask is just clipped."""
    if values.dtype != np.float64:
        return
    sizes, info = np.abs(values[np.isfinite(values) & (values != 0)]), np.finfo(np.float32)
    too_large = np.any((sizes > float(info.max)) & (sizes < _SENTINEL))
    if too_large or (sizes.size and sizes.max() < float(info.smallest_subnormal)):
        for node in tensor.outputs:
            if op_of(node) in _SCALING_OPS:
                why = (
                    f"its float64 constant {tensor.name!r} does not fit float32, and TensorRT has "
                    "no float64; rescale the model"
                )
                context.decide(node, "carrier", "refused", why)


def _carried_values(values: Array) -> Array:
    if values.dtype == np.float64:  # a mask constant must stay finite
        most = float(np.finfo(np.float32).max)
        values = np.where(np.isfinite(values), np.clip(values, -most, most), values)
    return values.astype(CARRIERS[values.dtype])


def _carry(b: Builder, was: dict[str, Any], context: Context) -> Outcome:
    node = b.node
    source, result = (was.get(t[0].name) if t else None for t in (node.inputs, node.outputs))
    dtype, op = source if result is None else result, op_of(node)
    if dtype is None or has_subgraphs(node):
        return None, ""
    why = f"{dtype} is carried as {CARRIERS[dtype]}"
    if op == "Cast":
        return _cast(b, source, result), why
    if dtype == np.uint64 and (
        op in _NEEDS_UINT64_VALUES or b.attribute("reduction") in ("min", "max")
    ):
        context.decide(node, "carrier", "refused", "TensorRT has no uint64; export it as int64")
    if result is None:
        return None, ""
    if op in _WRAPPING_OPS and not is_float(result):
        return _wrap(b.repeat(*b.inputs()), result), why
    if op in ("ReduceMax", "ReduceMin") and not is_float(result):  # Empty input gives a limit.
        least, most = limits(result)
        return b.at_most(b.at_least(b.repeat(*b.inputs()), least), most), why
    if retyped := _retyped(b, result):
        return b.repeat(*b.inputs(), like=retyped), why
    return None, ""


def _retyped(b: Builder, dtype: Any) -> onnx.NodeProto | None:
    """Return a copy of the node whose attributes name the storage type, or None if none do."""
    original, node = b.surgery.proto_of(b.node), b.surgery.current_proto(b.node)
    for attribute in node.attribute:
        if attribute.name == "value" and attribute.HasField("t"):
            values = _carried_values(b.surgery.array_of(attribute.t))
            attribute.t.CopyFrom(onnx.numpy_helper.from_array(values))
        elif attribute.name in ("dtype", "output_datatype"):
            attribute.i = onnx_type(CARRIERS[dtype])
    return None if node.attribute == original.attribute else node


def _cast(b: Builder, source: Any, result: Any) -> Value:
    x, destination = b.input(0), numpy_type(b.node.attrs["to"])
    if result is not None and is_exact_cast(b.surgery, b.node):
        return x.to(CARRIERS[result])
    if source == np.uint64 and is_float(destination):
        # Halved with a sticky last bit, so that it rounds only once.
        half = without_sign_bit((x - x % 2) / 2)
        sticky = b.Where(half % 2 > 0, half, half + x % 2)
        x = b.Where(x < 0, sticky.to(np.float32) * 2, x.to(np.float32))
    if result is None:
        return x.to(destination)
    if result in SHORT_FLOATS:
        return rounded(b, x.to(np.float32), result)
    if is_float(result):
        return x.to(CARRIERS[result])
    if x.dtype == bool:
        return x.to(CARRIERS[result])
    if x.dtype is not None and is_float(x.dtype):
        x = x.to(np.float32)
        x = b.Where(x < 2.0**63, x, x - 2.0**64) if result == np.uint64 else x
        x = x.to(CARRIERS[result])
    return _wrap(x if x.dtype == np.int32 else x.to(np.int64), result)


def _wrap(x: Value, dtype: Any) -> Value:
    """Wrap `x` around as an overflow of `dtype` would, and return it in the storage type."""
    if dtype == np.uint64:
        return x.to(np.int64)
    x = x.to(np.int64) if dtype == np.uint32 else x
    least, most = limits(dtype)
    span = most - least + 1
    return ((x % span - least) % span + least if least else x % span).to(CARRIERS[dtype])
