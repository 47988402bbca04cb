"""Quantised matrix products and convolutions, on the codes themselves.

QLinearMatMul(a, sa, za, w, sw, zw, sy, zy)  ->  Round((a - za) @ (w - zw) * (sa * sw / sy)) + zy

Codes are exact even in TF32, so the sums are ONNX Runtime's and no rounding flips. Symmetric
operands pass through a Q/DQ pair of scale 1, which changes nothing and lets TensorRT use INT8.
"""

import math

import numpy as np

from trtgraft.graph.builder import Builder, CannotLowerError, Value
from trtgraft.graph.formulas.constants import is_constant, weights
from trtgraft.graph.protos import numpy_type
from trtgraft.graph.surgery import op_of
from trtgraft.rewrites.context import Outcome
from trtgraft.rewrites.lowering.numeric.bits import digits
from trtgraft.rewrites.lowering.numeric.products import EXACT_TERMS, exact_product
from trtgraft.rewrites.lowering.numeric.quantised.codes import (
    IN_FLOAT,
    along,
    as_float,
    centred,
    code_type,
    is_symmetric,
    to_codes,
)
from trtgraft.rewrites.lowering.numeric.quantised.linear import dynamic_codes
from trtgraft.rewrites.rule import Rule, always

_CONV_ATTRIBUTES = ("auto_pad", "dilations", "group", "kernel_shape", "pads", "strides")
_EXACT_SUM = 1 << 24

Codes = tuple[Value, Value | None]  # the codes, and their zero point shaped to broadcast


def _codes(b: Builder, index: int, zero_index: int, axis: int) -> Codes:
    x, zero = b.input(index), b.optional(zero_index)
    return x, zero and along(b, zero, axis, x)


def _operands(b: Builder, x: Codes, w: Codes) -> tuple[Value, Value, str]:
    symmetric = all(is_symmetric(b, codes.dtype, zero) for codes, zero in (x, w))
    if not symmetric or not is_constant(w[0].tensor):
        return centred(b, *x), centred(b, *w), f"exact on the codes, {IN_FLOAT}"
    one, zero = b.constant(1, np.float32), b.constant(0, np.int8)
    values = b.needs_constant(w[0], "weights")
    stored = weights(b, (values ^ 128).view(np.int8) if values.dtype == np.uint8 else values)
    pair = b.QuantizeLinear(centred(b, *x), one, zero), stored
    first, second = (b.DequantizeLinear(codes, one, zero) for codes in pair)
    return first, second, "exact on the codes, in INT8"


def _is_only_cast_to_float(b: Builder) -> bool:
    """Is the result only cast to float? Sums above 2^24 then need not be exact."""
    return not b.is_returned(0) and all(
        op_of(node) == "Cast" and numpy_type(node.attrs["to"]).kind == "f"
        for node in b.node.outputs[0].outputs
    )


def _matmul_integer(b: Builder) -> Outcome:
    operands = _codes(b, 0, 2, -2), _codes(b, 1, 3, -1)
    if _is_only_cast_to_float(b):
        x, w, why = _operands(b, *operands)
        return b.MatMul(x, w).to(np.int32), why
    x, w = (centred(b, *codes) for codes in operands)
    return exact_product(b, x, w), f"exact on the codes, {IN_FLOAT}"


def _matmul_integer16(b: Builder) -> Outcome:
    x, w = b.input(0), b.input(1)
    unsigned = code_type(x).kind == code_type(w).kind == "u"
    product = b.MatMul(x.to(np.int32), w.to(np.int32))
    return product.to(np.uint32 if unsigned else np.int32), "an exact integer product"


def convolve(b: Builder, x: Value, w: Value, bias: Value | None = None) -> Value:
    return b.Conv(x, w, bias, **{name: b.attribute(name) for name in _CONV_ATTRIBUTES})


def _conv_integer(b: Builder) -> Outcome:
    operands = _codes(b, 0, 2, 1), _codes(b, 1, 3, 0)
    shape = b.input(1).fact.static_shape
    if _is_only_cast_to_float(b) or (shape and math.prod(shape[1:]) <= EXACT_TERMS):
        x, w, why = _operands(b, *operands)
        return convolve(b, x, w).to(np.int32), why
    if shape is None:
        raise CannotLowerError("the shape of its weights is unknown; export them as a constant")
    # Shorter digits of the input keep each sum exact.
    bits = next((n for n in (4, 2, 1) if math.prod(shape[1:]) * (255 << n) <= _EXACT_SUM), 1)
    x, w = (centred(b, *codes) for codes in operands)
    sign, size = b.Sign(x), b.Abs(x).to(np.int32)
    parts = [
        convolve(b, digit.to(np.float32) * sign, w).to(np.int32) * (1 << (bits * place))
        for place, digit in enumerate(digits(size, 1 << bits, 8 // bits))
    ]
    return sum(parts[1:], parts[0]), f"exact on the codes, {IN_FLOAT}"


def _linear_matmul(b: Builder) -> Outcome:
    x, w, why = _operands(b, _codes(b, 0, 2, -2), _codes(b, 3, 5, -1))
    factor = along(b, b.input(1), -2, x) * along(b, b.input(4), -1, w)
    steps = b.MatMul(x, w) * (factor / along(b, b.input(6), -2, x))
    return to_codes(b, steps, along(b, b.input(7), -2, x), code_type(b.input(7))), why


def channels_first(b: Builder, x: Value) -> Value:
    if not b.attribute("channels_last"):
        return x
    return b.Transpose(x, perm=[0, b.rank(x) - 1, *range(1, b.rank(x) - 1)])


def channels_restored(b: Builder, y: Value) -> Value:
    return b.Transpose(y, perm=[0, *range(2, b.rank(y)), 1]) if b.attribute("channels_last") else y


def _linear_conv(b: Builder) -> Outcome:
    codes, zero = _codes(b, 0, 2, 1)
    x, w, why = _operands(b, (channels_first(b, codes), zero), _codes(b, 3, 5, 0))
    total = convolve(b, x, w)
    if bias := b.optional(8):
        total = total + along(b, bias, 1, w)
    factor = b.scalar(b.input(1)) * along(b, b.input(4), 1, w) / b.scalar(b.input(6))
    steps = channels_restored(b, total * factor)
    return to_codes(b, steps, b.scalar(b.input(7)), code_type(b.input(7))), why


def _gemm(b: Builder) -> Outcome:
    flip_x, flip_w = b.attribute("transA"), b.attribute("transB")
    x, w, why = _operands(b, _codes(b, 0, 2, 0), _codes(b, 3, 5, 0 if flip_w else 1))
    total = b.Gemm(x, w, transA=flip_x, transB=flip_w) if flip_x or flip_w else b.MatMul(x, w)
    if bias := b.optional(6):
        total = total + as_float(b, bias)
    factor = b.scalar(b.input(1)) * b.attribute("alpha", 1.0) * along(b, b.input(4), -1, w)
    if (scale := b.optional(7)) is None:
        return total * factor, why
    zero = b.input(8)
    return to_codes(b, total * (factor / b.scalar(scale)), b.scalar(zero), code_type(zero)), why


def _to_float(b: Builder) -> Outcome:
    x, w, why = _operands(b, _codes(b, 0, 4, -2), _codes(b, 1, 5, -1))
    y = b.MatMul(x, w) * (as_float(b, b.input(2)) * as_float(b, b.input(3)))
    y = y + as_float(b, bias) if (bias := b.optional(6)) else y
    return y.to(b.input(2).dtype), why


def _dynamic(b: Builder) -> Outcome:
    codes, scale, zero = dynamic_codes(b, b.input(0))
    x, w, why = _operands(b, (codes, zero), _codes(b, 1, 3, -1))
    y = b.MatMul(x, w) * (scale * b.input(2))
    return y + bias if (bias := b.optional(4)) else y, why


_ON_CODES = "A float or INT8 product of the codes themselves, which is exact."
RULES = (
    Rule("matmul-integer", {"MatMulInteger"}, _ON_CODES, _matmul_integer),
    Rule("conv-integer", {"ConvInteger"}, _ON_CODES, _conv_integer),
    Rule("qlinear-matmul", {"QLinearMatMul"}, _ON_CODES, _linear_matmul),
    Rule(
        "qlinear-conv",
        {"QLinearConv", "com.microsoft.QLinearConv"},
        _ON_CODES,
        _linear_conv,
        always,
    ),
    Rule("qgemm", {"com.microsoft.QGemm"}, _ON_CODES, _gemm),
    Rule("matmul-to-float", {"com.microsoft.MatMulIntegerToFloat"}, _ON_CODES, _to_float),
    Rule("dynamic-matmul", {"com.microsoft.DynamicQuantizeMatMul"}, _ON_CODES, _dynamic),
    Rule(
        "matmul-integer16",
        {"com.microsoft.MatMulInteger16"},
        "An int32 MatMul.",
        _matmul_integer16,
    ),
)
