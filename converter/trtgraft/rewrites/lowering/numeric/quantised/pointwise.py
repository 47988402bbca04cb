"""ONNX Runtime's other quantised operators: dequantise, compute in float, quantise.

QLinearSigmoid(q, s, z, sy, zy)  ->  Round(Sigmoid((q - z) * s) / sy) + zy
"""

from collections.abc import Callable
from functools import partial

from trtgraft.graph.builder import Builder, Value
from trtgraft.rewrites.context import Outcome
from trtgraft.rewrites.lowering.numeric.quantised.codes import (
    IN_FLOAT,
    as_float,
    centred,
    code_type,
    dequantised,
    quantised,
    to_codes,
)
from trtgraft.rewrites.lowering.numeric.quantised.products import channels_first, channels_restored
from trtgraft.rewrites.rule import Rule

_WHY = f"dequantised, and {IN_FLOAT}"
_POOL = ("auto_pad", "ceil_mode", "count_include_pad", "kernel_shape", "pads", "strides")


def _leaky_relu(b: Builder, x: Value) -> Value:
    return b.LeakyRelu(x, alpha=b.attribute("alpha", 0.01))


def _softmax(b: Builder, x: Value) -> Value:
    axis, rank = b.attribute("axis", -1), b.rank(x)
    axes = range(axis % rank, rank) if b.attribute("opset", 13) < 13 else [axis]
    powers = b.Exp(x - b.reduce("ReduceMax", x, list(axes), keep=True))
    return powers / b.reduce("ReduceSum", powers, list(axes), keep=True)


def _average_pool(b: Builder, x: Value) -> Value:
    attributes = {name: b.attribute(name) for name in _POOL}
    return channels_restored(b, b.AveragePool(channels_first(b, x), **attributes))


def _unary(formula: Callable[[Builder, Value], Value], b: Builder) -> Outcome:
    return quantised(b, formula(b, dequantised(b, 0)), 3, code_type(b.input(0))), _WHY


def _global_average(b: Builder) -> Outcome:
    """Average over the image by summing the codes first, which is exact."""
    x = channels_first(b, centred(b, b.input(0), b.scalar(b.input(2))))
    axes = list(range(2, b.rank(x)))
    count = as_float(b, b.ReduceProd(b.shape(x, axes), keepdims=0))
    factor = b.scalar(b.input(1)) / (b.scalar(b.input(3)) * count)
    steps = channels_restored(b, b.reduce("ReduceSum", x, axes, keep=True) * factor)
    return to_codes(b, steps, b.scalar(b.input(4)), code_type(b.input(0))), _WHY


def _binary(b: Builder) -> Outcome:
    y = b.emit(b.node.op.removeprefix("QLinear"), dequantised(b, 0), dequantised(b, 3))
    return quantised(b, y, 6, code_type(b.input(0))), _WHY


def _where(b: Builder) -> Outcome:
    y = b.Where(b.input(0), dequantised(b, 1), dequantised(b, 4))
    return quantised(b, y, 7, code_type(b.input(1))), _WHY


def _concat(b: Builder) -> Outcome:
    parts = [dequantised(b, first) for first in range(2, len(b.node.inputs), 3)]
    return quantised(b, b.Concat(*parts, axis=b.attribute("axis")), 0, code_type(b.input(1))), _WHY


_LOWERINGS: dict[str, Callable[[Builder], Outcome]] = {
    "QLinearLeakyRelu": partial(_unary, _leaky_relu),
    "QLinearSigmoid": partial(_unary, lambda b, x: b.Sigmoid(x)),
    "QLinearSoftmax": partial(_unary, _softmax),
    "QLinearAveragePool": partial(_unary, _average_pool),
    "QLinearGlobalAveragePool": _global_average,
    "QLinearAdd": _binary,
    "QLinearMul": _binary,
    "QLinearWhere": _where,
    "QLinearConcat": _concat,
}

RULES = (
    Rule(
        "qlinear",
        {f"com.microsoft.{op}" for op in _LOWERINGS},
        "Dequantises, computes in float and quantises.",
        lambda b: _LOWERINGS[b.node.op](b),
    ),
)
