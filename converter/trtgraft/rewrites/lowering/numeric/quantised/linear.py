"""QuantizeLinear and DequantizeLinear in forms that TensorRT's own layers lack or get wrong.

uint8 with zero point 128  ->  the same pair in int8, with zero point 0
QuantizeLinear(x, s, z)    ->  Cast(Clip(Round(x / s) + z, 0, 255))
DequantizeLinear(q, s, z)  ->  (Cast(q) - z) * s

The parser takes uint8 with zero point 0 for int8, which saturates at 127 instead of 255.
"""

from typing import Any

import ml_dtypes
import numpy as np

from trtgraft.core.arrays import is_float
from trtgraft.graph.builder import Builder, Value
from trtgraft.graph.formulas.constants import is_constant, weights
from trtgraft.graph.formulas.storage_types import exact_cast
from trtgraft.graph.protos import numpy_type, onnx_type
from trtgraft.graph.surgery import Tensor, op_of, operand, past, producer
from trtgraft.rewrites.context import Outcome
from trtgraft.rewrites.lowering.numeric.quantised.codes import (
    IN_FLOAT,
    along,
    as_float,
    centred,
    code_type,
    in_steps,
    is_always,
    is_symmetric,
    to_codes,
)
from trtgraft.rewrites.rule import Rule, always

ACTIVATION_TYPES = (np.dtype(np.int8), np.dtype(ml_dtypes.float8_e4m3fn))
WEIGHT_TYPES = (*ACTIVATION_TYPES, np.dtype(ml_dtypes.int4), np.dtype(ml_dtypes.float4_e2m1fn))
PAIR = ("QuantizeLinear", "DequantizeLinear")

_CONVOLUTIONS = ("Conv", "ConvTranspose")
POOLS = {"MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool"}
FP8_CHANNELS = 16  # An FP8 convolution needs a multiple of this many, in and out.


def _type_of_codes(b: Builder) -> Any:
    if b.node.op == "DequantizeLinear":
        return code_type(b.input(0))
    zero = b.optional(2)
    return code_type(zero) if zero else numpy_type(b.attribute("output_dtype") or onnx_type("u1"))


def _is_mishandled(b: Builder) -> bool:
    scale = b.known(b.input(1))
    return (
        _type_of_codes(b) not in WEIGHT_TYPES
        or not is_always(b, b.optional(2), 0)
        or (scale is not None and not np.all(scale.astype(np.float32) > 0))
        or not b.attribute("saturate", 1)
    )


def _lower(b: Builder) -> Outcome:
    if _type_of_codes(b) == np.uint8 and _is_symmetric_pair(b):
        if b.node.op == "QuantizeLinear":
            return (
                None,
                "",
            )  # Each DequantizeLinear emits its own int8 pair; storage.py does the rest.
        if codes := _signed_codes(b):
            return b.repeat(codes, b.input(1), _signed_zero(b, b.input(2))), "moved to int8"
    return (None, "") if _suits_every_parser(b) else in_float(b)


def _suits_every_parser(b: Builder) -> bool:
    """Is this a form that every TensorRT takes? It then stays even if its rank is unknown."""
    scale = b.input(1)
    floats = b.input(0).dtype if b.node.op == "QuantizeLinear" else scale.dtype
    return (
        not _is_mishandled(b)
        and is_constant(scale.tensor)
        and scale.dtype == floats
        and floats in (np.float32, np.float16)
        and b.node.attrs.keys() <= {"axis", "saturate"}
    )


def _is_symmetric_pair(b: Builder) -> bool:
    scale = b.known(b.input(1))
    positive = scale is not None and bool(np.all(scale > 0)) and not b.attribute("block_size")
    return positive and is_symmetric(b, np.dtype(np.uint8), b.optional(2))


def _signed_zero(b: Builder, zero: Value) -> Value:
    return b.constant(np.zeros(zero.fact.static_shape or (), np.int8))


def _signed_codes(b: Builder) -> Value | None:
    if (values := b.known(b.input(0))) is not None:
        return weights(b, (values ^ 128).view(np.int8))
    for source in b.node.inputs[0].inputs:  # a QuantizeLinear that is still here is symmetric
        if op_of(source) == "QuantizeLinear" and operand(source, 2):
            x, scale, zero = map(b.value, source.inputs)
            axis = source.attrs.get("axis")
            return b.QuantizeLinear(x, scale, _signed_zero(b, zero), axis=axis)
    return None


def _parameter(b: Builder, index: int) -> Value | None:
    if (parameter := b.optional(index)) is None:
        return None
    if parameter.fact.shape in ((), (1,)):
        return b.scalar(as_float(b, parameter))
    x, axis = b.input(0), b.attribute("axis", 1)
    if block := b.attribute("block_size"):
        return b.Gather(as_float(b, parameter), b.arange(b.size(x, axis)) / block, axis=axis)
    return along(b, parameter, axis, x)


def in_float(b: Builder) -> Outcome:
    x, scale, zero = b.input(0), _parameter(b, 1), _parameter(b, 2)
    assert scale is not None
    dtype, scale_type = _type_of_codes(b), b.input(1).dtype
    precision = scale_type if is_float(scale_type) and scale_type.itemsize > 1 else np.float32
    if b.node.op == "DequantizeLinear":
        result = numpy_type(b.attribute("output_dtype") or onnx_type(precision))
        codes = centred(b, x, zero)
        if (values := b.known(codes)) is not None and (factor := b.known(scale)) is not None:
            why = "a float constant" if dtype == np.int32 else f"{dtype} weights, {IN_FLOAT}"
            return weights(b, np.asarray(values * factor).astype(result)), why
        return (codes * scale).to(result), f"{dtype} codes, {IN_FLOAT}"
    steps = in_steps(b, x.to(np.float32), scale)
    if asked := b.attribute("precision"):  # The default is FP32, as in ONNX Runtime.
        steps = steps.to(numpy_type(asked)).to(np.float32)
    codes = to_codes(b, steps, zero, dtype)
    if is_float(dtype):
        codes = b.Cast(codes, to=onnx_type(dtype), saturate=b.attribute("saturate"))
    return codes, f"{dtype} codes, {IN_FLOAT}"


def feeds_convolution(b: Builder) -> bool:
    """Is this the DequantizeLinear of a convolution's int8 weights?"""
    y = b.node.outputs[0]
    readers = (n for n in y.outputs if op_of(n) in _CONVOLUTIONS)
    return b.input(0).dtype == np.int8 and any(node.inputs[1] is y for node in readers)


def lacks_fp8_kernel(b: Builder) -> bool:
    """Is this an FP8 DequantizeLinear beside a layer that TensorRT cannot run in FP8?

    Such an engine builds, and then fails to load. A pool is fine if a product reads its result.
    """
    if b.input(0).dtype != ml_dtypes.float8_e4m3fn:
        return False
    readers = list(b.node.outputs[0].outputs)
    for conv in (node for node in readers if op_of(node) in _CONVOLUTIONS):
        channels = (b.surgery.fact(conv.inputs[1]).shape or (None,))[:2]
        if any(count is None or count % FP8_CHANNELS for count in channels):
            return True
        if not _is_requantised(conv.outputs[0]):
            return True  # This one loads, but its result is not scaled.
    source = producer(past(b.node.inputs[0], "QuantizeLinear"), *POOLS)
    ops = set(map(op_of, readers))
    return bool(ops & POOLS or (source and ops.isdisjoint({*_CONVOLUTIONS, "MatMul", "Gemm"})))


def _is_requantised(x: Tensor) -> bool:
    return bool(x.outputs) and all(
        _is_requantised(node.outputs[0]) if op_of(node) == "Relu" else node.op == "QuantizeLinear"
        for node in x.outputs
    )


def dynamic_codes(b: Builder, x: Value, by_row: bool = False) -> tuple[Value, Value, Value]:
    """Quantise `x` by its own range. Return uint8 codes, their scale and an FP32 zero point."""
    least, most = (
        b.reduce(op, x, [-1], keep=True) if by_row else b.emit(op, x, keepdims=0)
        for op in ("ReduceMin", "ReduceMax")
    )
    least = b.at_most(least, 0)
    span = b.at_least(most, 0) - least
    scale = b.Where(span > 0, span / 255, 1)
    zero = b.Round(b.Clip(-least / scale, 0, 255))
    return to_codes(b, in_steps(b, x, scale), zero, np.dtype(np.uint8)), scale, zero


def _dynamic(b: Builder) -> Outcome:
    codes, scale, zero = dynamic_codes(b, b.input(0).to(np.float32))
    return [codes, scale, exact_cast(zero, np.uint8)], f"uint8 codes, {IN_FLOAT}"


def _as_standard(b: Builder) -> Outcome:
    per_tensor = b.input(1).fact.shape in ((), (1,)) and b.input(1).dtype == np.float32
    if per_tensor and _type_of_codes(b) in (np.int8, np.uint8):
        return b.emit(b.node.op, *b.inputs()), "the standard operator"
    return in_float(b)


RULES = (
    Rule(
        "quantise",
        PAIR,
        "Moves uint8 with zero point 128 to int8. Other zero points and types become arithmetic.",
        _lower,
        _is_mishandled,
    ),
    Rule(
        "vendor-quantise",
        {f"com.microsoft.{op}" for op in PAIR},
        "The standard operator, or arithmetic.",
        _as_standard,
        always,
    ),
    Rule("dynamic-quantise", {"DynamicQuantizeLinear"}, "Arithmetic in FP32.", _dynamic),
)
