"""Sizes that ONNX Runtime computes in floats, computed here in integers.

TensorRT may divide approximately, fuse a product with a sum, or treat a float size as a real
number. Any of these can change a size by one, so the float rounding is spelt out.
"""

from fractions import Fraction
from functools import cache

import numpy as np

from trtgraft.graph.builder import Value
from trtgraft.graph.formulas.axes import ceil_div
from trtgraft.graph.formulas.storage_types import finfo

_LARGEST_DENOMINATOR = 4096
_LONGEST_AXIS = 2**21
_FLOAT32_BITS = 24


def is_power_of_two(number: float) -> bool:
    return bool(abs(np.frexp(number)[0]) == 0.5)


def rounded_product(x: Value, factor: Value | float) -> Value:
    """Multiply, and keep the product from being fused with a later sum, which rounds only once."""
    known = factor.fact.value if isinstance(factor, Value) else np.array(factor)
    if known is not None and all(map(is_power_of_two, known.flat)):
        return x * factor
    return x.builder.Max(x * factor, float(finfo(np.float32).min))


def round_half_away(x: Value) -> Value:
    """Round as C does. Adding a half first would be wrong for the float just below a half."""
    b = x.builder
    whole = b.Floor(b.Abs(x))
    return b.Sign(x) * b.Where(b.Abs(x) - whole < 0.5, whole, whole + 1)


def scaled_length(length: Value, scale: float) -> Value:
    """Return the float32 product of a length and a scale, rounded down. 10 * 0.7 gives 7."""
    b = length.builder
    if length.fact.value is not None:
        return b.constant(length.fact.value.astype(np.float32) * np.float32(scale), np.int64)
    simple = _as_ratio(scale)
    top, unit = (simple or Fraction(scale)).as_integer_ratio()
    whole = length * top / unit if unit > 1 else length * top
    if simple or not scale:
        return whole
    # The product rounds up to the next integer if it is within half a float32 step of it.
    gap, binades = (whole + 1) * unit - length * top, range(_FLOAT32_BITS)
    large = whole >= b.constant([2**e // 2 for e in binades], np.int64)
    near = gap <= b.constant([(unit << e) >> (_FLOAT32_BITS + 1) for e in binades], np.int64)
    return whole + b.reduce("ReduceMax", (large & near).to(np.int64), [0], keep=True)


@cache
def _as_ratio(scale: float) -> Fraction | None:
    """Find a small fraction that gives the same size as the scale for every length."""
    ratio = Fraction(scale).limit_denominator(_LARGEST_DENOMINATOR)
    lengths = np.arange(_LONGEST_AXIS)
    sizes = (lengths.astype(np.float32) * np.float32(scale)).astype(np.int64)
    same = np.array_equal(sizes, lengths * ratio.numerator // ratio.denominator)
    return ratio if same or scale.is_integer() else None


def steps_in(span: Value, step: Value) -> Value:
    """Return the exact quotient of two float32 scalars, rounded up, or 0 if it is negative."""
    b = span.builder
    span, step = span * b.Sign(step), b.Abs(step)
    # Powers of two scale the step, without rounding, until it is a whole number.
    for bits in (32, 16, 8):
        factor = b.Where(step < 2.0 ** (31 - bits), b.constant(2.0**bits, np.float32), 1)
        span, step = span * factor, step * factor
    return b.at_least(ceil_div(b.Ceil(span).to(np.int64), b.at_least(step.to(np.int64), 1)), 0)
