"""Fused activations and products. TensorRT fuses the parts again in its own way.

FusedConv<activation="Relu">(x, w, bias, z)  ->  Relu(Conv(x, w, bias) + z)
BiasGelu(x, bias)                            ->  Gelu(x + bias)
"""

import math

import onnx

from trtgraft.graph.builder import Builder, CannotLowerError, Value
from trtgraft.rewrites.context import Outcome
from trtgraft.rewrites.lowering.numeric.products import transposed
from trtgraft.rewrites.lowering.numeric.quantised.products import convolve
from trtgraft.rewrites.rule import Rule, always

_WHY = "taken apart into standard operators"
_PARAMETERS = ("alpha", "beta", "gamma")


def gelu(x: Value) -> Value:
    return x * (x.builder.Erf(x / math.sqrt(2)) + 1) * 0.5


def tanh_gelu(x: Value) -> Value:
    return x * (x.builder.Tanh((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)) + 1) * 0.5


def _gelu(b: Builder) -> Outcome:
    x = b.input(0) + bias if (bias := b.optional(1)) else b.input(0)
    if b.node.op == "QuickGelu":
        return x * b.Sigmoid(x * b.attribute("alpha", 1.702)), _WHY
    return tanh_gelu(x) if b.node.op == "FastGelu" else gelu(x), _WHY


def _activated(b: Builder, y: Value, **parameters: float | None) -> Value:
    name = b.attribute("activation")
    if not name:
        return y
    if name == "ScaledTanh":
        return b.Tanh(y * (parameters["beta"] or 0.0)) * (parameters["alpha"] or 0.0)
    if name == "ParametricSoftplus":
        return b.Softplus(y * (parameters["beta"] or 0.0)) * (parameters["alpha"] or 0.0)
    if name == "Clip":
        return b.Clip(y, parameters["alpha"], parameters["beta"])
    if not onnx.defs.has(name):
        raise CannotLowerError(f"its activation {name!r} is unknown; convert the original model")
    known = onnx.defs.get_schema(name).attributes
    return b.emit(name, y, **{key: value for key, value in parameters.items() if key in known})


def _conv(b: Builder) -> Outcome:
    y = convolve(b, b.input(0), b.input(1), b.optional(2))
    y = y + residual if (residual := b.optional(3)) else y
    parameters = zip(_PARAMETERS, b.attribute("activation_params", ()), strict=False)
    return _activated(b, y, **dict(parameters)), _WHY


def _gemm(b: Builder) -> Outcome:
    attributes = {name: b.attribute(name) for name in ("alpha", "beta", "transA", "transB")}
    parameters = {name: b.attribute(f"activation_{name}") for name in _PARAMETERS}
    return _activated(b, b.Gemm(*b.inputs(), **attributes), **parameters), _WHY


def _factor(b: Builder, index: int) -> Value:
    x, letter = b.input(index), "AB"[index]
    if b.attribute(f"transBatch{letter}"):
        x = b.Transpose(x, perm=[*range(1, b.rank(x) - 1), 0, b.rank(x) - 1])
    return transposed(b, x, b.attribute(f"trans{letter}") and b.rank(x) > 1)


def _matmul(b: Builder) -> Outcome:
    y, alpha = b.MatMul(_factor(b, 0), _factor(b, 1)), b.attribute("alpha", 1.0)
    return y if alpha == 1 else y * alpha, _WHY


def _as_standard(b: Builder) -> Outcome:
    """Drop the domain of an operator that later entered the standard unchanged."""
    node = b.surgery.current_proto(b.node)
    node.ClearField("domain")
    return b.repeat(*b.inputs(), like=node), "the standard operator, which is the same"


def _vendor(*ops: str) -> set[str]:
    return {f"com.microsoft.{op}" for op in ops}


RULES = (
    Rule(
        "fused-gelu",
        _vendor("Gelu", "BiasGelu", "FastGelu", "QuickGelu"),
        "Adds the bias, and computes the formula.",
        _gelu,
        always,
    ),
    Rule("fused-conv", _vendor("FusedConv"), "Conv, Add and the activation.", _conv),
    Rule("fused-gemm", _vendor("FusedGemm"), "Gemm and the activation.", _gemm),
    Rule(
        "fused-matmul",
        _vendor("FusedMatMul", "TransposeMatMul"),
        "Transposes, MatMul and the factor.",
        _matmul,
    ),
    Rule(
        "vendor-standard",
        _vendor("GatherND", "Trilu"),
        "The standard operator of that name.",
        _as_standard,
        always,
    ),
)
