"""Pointwise operators that TensorRT lacks, or computes in a way that loses small results.

Log1p(x)       ->  a series near zero, and Log(1 + x) elsewhere
LogSoftmax(x)  ->  x - max - Log(ReduceSum(Exp(x - max)))
"""

import math

import onnx

from trtgraft.core.arrays import is_float
from trtgraft.graph.builder import Builder, Value
from trtgraft.graph.formulas.storage_types import CARRIERS, is_half, widened
from trtgraft.graph.protos import onnx_type
from trtgraft.graph.surgery import Node, op_of
from trtgraft.rewrites.context import Outcome
from trtgraft.rewrites.rule import Rule

_SERIES_RANGE = 0.25  # Closer to zero than this, the series are accurate to FP32.
_ONE_AXIS_SOFTMAX_OPSET = 13
_LONGEST_AXIS_BITS = 31


def _polynomial(x: Value, coefficients: list[float]) -> Value:
    """Evaluate a polynomial by Horner's rule. The lowest power's coefficient comes first."""
    total = x * coefficients[-1] + coefficients[-2]
    for coefficient in coefficients[-3::-1]:
        total = total * x + coefficient
    return total


def _log_of_one_plus(b: Builder, x: Value) -> Value:
    ratio = x / (x + 2)  # log(1 + x) is 2 * atanh of this
    near = ratio * _polynomial(ratio * ratio, [2 / n for n in range(1, 11, 2)])
    return b.Where(b.Abs(x) < _SERIES_RANGE, near, b.Log(x + 1))


def _log1p(b: Builder) -> Outcome:
    return _log_of_one_plus(b, widened(b.input(0))).to(b.input(0).dtype), "a series near zero"


def _expm1(b: Builder) -> Outcome:
    x = widened(b.input(0))
    near = x * _polynomial(x, [1 / math.factorial(n) for n in range(1, 8)])
    y = b.Where(b.Abs(x) < _SERIES_RANGE, near, b.Exp(x) - 1)
    return y.to(b.input(0).dtype), "a series near zero"


def _log_softmax(b: Builder) -> Outcome:
    x = widened(b.input(0))
    axes = [b.attribute("axis", -1)]
    if b.surgery.opset < _ONE_AXIS_SOFTMAX_OPSET:
        axes = list(range(b.attribute("axis", 1) % b.rank(x), b.rank(x)))
    shifted = x - b.reduce("ReduceMax", x, axes, keep=True)
    y = shifted - b.Log(b.reduce("ReduceSum", b.Exp(shifted), axes, keep=True))
    return y.to(b.input(0).dtype), "shifted by its maximum, since the layer underflows to -inf"


def _half_sum(b: Builder) -> Node | None:
    sums = (node for node in b.node.inputs[0].inputs if op_of(node) == "ReduceSum")
    return next(sums, None) if is_half(b.input(0).dtype) else None


def _log_of_sum(b: Builder) -> Outcome:
    """Redo a half-precision sum in FP32: it may overflow, or round away a small logarithm."""
    if (source := _half_sum(b)) is None:
        return None, ""
    terms, *axes = (b.value(tensor) for tensor in source.inputs if tensor.name)
    total = b.repeat(widened(terms), *axes, like=b.surgery.proto_of(source))
    return b.Log(total).to(terms.dtype), "summed in FP32, as ONNX Runtime does"


def _log_add_exp(b: Builder, x: Value, y: Value) -> Value:
    high, low = b.Where(x < y, y, x), b.Where(x < y, x, y)
    total = b.Where(b.IsInf(high), high, high + _log_of_one_plus(b, b.Exp(low - high)))
    return b.Where(b.IsNaN(y), y, total)


def _log_cum_sum_exp(b: Builder) -> Outcome:
    x = widened(b.input(0))
    axis = b.attribute("axis", 0) % b.rank(x)
    length = (x.fact.shape or ())[axis]
    places = b.arange(b.size(x, axis))
    for step in range(_LONGEST_AXIS_BITS if length is None else max(length - 1, 0).bit_length()):
        earlier = b.Gather(x, b.at_least(places - (1 << step), 0), axis=axis)
        has_earlier = b.reshape(places >= 1 << step, [-1, *[1] * (b.rank(x) - 1 - axis)])
        x = b.Where(has_earlier, _log_add_exp(b, x, earlier), x)
    return x.to(b.input(0).dtype), "a scan in doubling steps"


def _has_floats(b: Builder) -> bool:
    return b.input(0).dtype is not None and is_float(b.input(0).dtype)


def _remainder(b: Builder) -> Outcome:
    """Correct TensorRT's float Mod, which is x - trunc(x / y) * y and so NaN for infinite y."""
    if not _has_floats(b):
        return None, ""
    x, y = widened(b.input(0)), widened(b.input(1))
    infinite = b.IsInf(y).fact.value
    rest = b.Mod(x, y, fmod=1)
    if infinite is None or infinite.any():
        rest = b.Where(b.IsInf(y) & ~b.IsInf(x), x, rest)
    if not b.attribute("fmod"):
        rest = b.Where(((rest < 0) & (y > 0)) | ((rest > 0) & (y < 0)), rest + y, rest)
    return rest.to(b.input(0).dtype), "a remainder with the specification's signs and infinities"


def _casts_missing_type(b: Builder) -> bool:
    return any(b.input(index).dtype in CARRIERS for index in (0, 1))


def _cast_like(b: Builder) -> Outcome:
    if (dtype := b.input(1).dtype) is None:
        return None, ""
    node = onnx.helper.make_node("Cast", [], [], to=onnx_type(dtype))
    node.attribute.extend(b.surgery.proto_of(b.node).attribute)
    return b.repeat(b.input(0), like=node), "a Cast"


RULES = (
    Rule("log1p", {"Log1p"}, "A series near zero, and Log elsewhere.", _log1p),
    Rule("expm1", {"Expm1"}, "A series near zero, and Exp elsewhere.", _expm1),
    Rule(
        "log-softmax",
        {"LogSoftmax"},
        "Subtracts in FP32, since the logarithm of a softmax underflows.",
        _log_softmax,
        _has_floats,
    ),
    Rule(
        "half-log-sum",
        {"Log"},
        "Takes the logarithm of a half-precision sum in FP32.",
        _log_of_sum,
        lambda b: _half_sum(b) is not None,
    ),
    Rule("log-cumsum-exp", {"LogCumSumExp"}, "A scan in doubling steps.", _log_cum_sum_exp),
    Rule(
        "float-remainder",
        {"Mod"},
        "Gives a float remainder the specification's signs and infinities.",
        _remainder,
        _has_floats,
    ),
    Rule(
        "cast-like", {"CastLike"}, "A Cast, which can be carried.", _cast_like, _casts_missing_type
    ),
)
