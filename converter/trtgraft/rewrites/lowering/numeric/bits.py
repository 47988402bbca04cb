"""Bit operations as integer arithmetic, since TensorRT has no bitwise layers.

BitwiseAnd(x, 15)     ->  x % 16
BitwiseAnd(x, y)      ->  a look-up for each pair of hexadecimal digits
BitwiseOr(x, y)       ->  x + y - BitwiseAnd(x, y)
BitShift<LEFT>(x, n)  ->  x * 2^n
"""

import re
from typing import Any

import ml_dtypes
import numpy as np

from trtgraft.core.arrays import is_float
from trtgraft.graph.builder import Builder, CannotLowerError, Operand, Value
from trtgraft.graph.formulas.storage_types import carried, finfo, iinfo, is_integer
from trtgraft.graph.protos import numpy_type
from trtgraft.rewrites.context import Outcome
from trtgraft.rewrites.lowering.numeric.short_floats import binade_of
from trtgraft.rewrites.rule import Rule

_DIGIT = 16
_MOST_RUNS = 8


def floor_div(x: Value, divisor: Operand) -> Value:
    return (x - x % divisor) / divisor


def without_sign_bit(x: Value) -> Value:
    """Clear a negative value's sign bit. It takes two steps: the GPU miscompiles `x - min`."""
    return x + int(np.iinfo(x.dtype).max) + 1


def flip_sign_bit(x: Value) -> Value:
    return x.builder.Where(x < 0, without_sign_bit(x), x - int(np.iinfo(x.dtype).max) - 1)


def digits(x: Value, base: int, count: int) -> list[Value]:
    """Return `count` digits of the two's complement of `x`, lowest first."""
    result = [x % base]
    for _ in range(count - 1):
        x = (x - result[-1]) / base
        result.append(x % base)
    return result


def wrapped(number: int, dtype: Any) -> int:
    half = 1 << (8 * int(dtype.itemsize) - 1)
    return (number + half) % (2 * half) - half


def _width(x: Value) -> int:
    if x.dtype is None:
        raise CannotLowerError("the type of its operands is unknown; run shape inference first")
    return int(iinfo(x.dtype).bits)


def _bitwise(b: Builder) -> Outcome:
    width, dtype, x = _width(b.input(0)), b.input(0).dtype, carried(b.input(0))
    if b.node.op == "BitwiseNot":
        return (-1 - x).to(dtype), "a subtraction"
    y = carried(b.input(1))
    both = _masked(b, x, y, width) or _masked(b, y, x, width) or _by_digits(b, x, y, width)
    if b.node.op != "BitwiseAnd":
        both = (x - both) + (y if b.node.op == "BitwiseOr" else y - both)
    return both.to(dtype), "integer arithmetic"


def _masked(b: Builder, x: Value, mask: Value, width: int) -> Value | None:
    """Compute `x & mask` for a simple constant mask, from two remainders for each run of ones."""
    value = mask.fact.value
    if value is None or value.size != 1:
        return None
    pattern = format(value.item() % (1 << width), f"0{width}b")[::-1]
    runs = [match.span() for match in re.finditer("1+", pattern)]
    if len(runs) > _MOST_RUNS:
        return None

    def low_bits(count: int) -> Value:
        if count == width:
            return x
        if count == 8 * x.dtype.itemsize - 1:  # that modulus does not fit
            return b.Where(x < 0, without_sign_bit(x), x)
        return x % (1 << count)

    parts = [low_bits(stop) - low_bits(start) if start else low_bits(stop) for start, stop in runs]
    total = sum(parts[1:], parts[0]) if parts else x * 0
    return total + mask * 0 if value.ndim else total  # the mask's rank is broadcast


def _by_digits(b: Builder, x: Value, y: Value, width: int) -> Value:
    table = b.constant(np.bitwise_and.outer(*[np.arange(_DIGIT)] * 2).ravel(), x.dtype)
    pairs = zip(digits(x, _DIGIT, width // 4), digits(y, _DIGIT, width // 4), strict=True)
    parts: list[Value]
    parts = [b.Gather(table, p * _DIGIT + q) * _DIGIT**n for n, (p, q) in enumerate(pairs)]
    return sum(parts[1:], parts[0])


def _shift(b: Builder) -> Outcome:
    width, dtype = _width(b.input(0)), b.input(0).dtype
    x, count = carried(b.input(0)), carried(b.input(1))
    count = b.Where((count < 0) | (count > width), width, count)
    powers = b.constant([wrapped(1 << n, x.dtype) for n in range(width + 1)], x.dtype)
    if b.attribute("direction") == "LEFT":
        return (x * b.Gather(powers, count)).to(dtype), "a multiplication"
    # In two steps, since the largest powers of two do not fit.
    y = floor_div(floor_div(x, b.Gather(powers, count / 2)), b.Gather(powers, count - count / 2))
    if dtype == np.uint64:
        y = b.Where(x < 0, y + b.Gather(powers, width - count), y)
    return y.to(dtype), "a division"


def _bit_cast(b: Builder) -> Outcome:
    x, dtype = b.input(0), numpy_type(b.attribute("to"))
    if x.dtype is None:
        return None, ""
    for side in (x.dtype, dtype):
        if not is_integer(side) and side not in (bool, np.float16, np.float32, ml_dtypes.bfloat16):
            raise CannotLowerError(f"TensorRT cannot hold the bits of {side}; export it without")
    bits = _bits_of(b, x) if is_float(x.dtype) else x
    return _from_bits(b, bits, dtype) if is_float(dtype) else bits.to(dtype), "arithmetic"


def _bits_of(b: Builder, x: Value) -> Value:
    """Return a float's bit pattern as an int64. Every NaN gives that of the quiet NaN."""
    info, wide = finfo(x.dtype), x.to(np.float32)
    unit, size = 1 << info.nmant, b.Abs(wide)
    exponent, power = binade_of(b, b.at_least(size, 2.0**info.minexp))
    bits = (exponent - info.minexp).to(np.int64) * unit + (size / power * unit).to(np.int64)
    infinity = ((1 << info.nexp) - 1) * unit
    bits = b.Where(b.IsNaN(wide), infinity + unit // 2, b.Where(b.IsInf(wide), infinity, bits))
    return b.Where((wide < 0) | (1 / wide < 0), bits - (1 << (info.bits - 1)), bits)


def _from_bits(b: Builder, bits: Value, dtype: Any) -> Value:
    info = finfo(dtype)
    unit, count = 1 << info.nmant, 1 << info.nexp
    bits = bits.to(np.int64) % (1 << info.bits)
    field, fraction = bits / unit % count, (bits % unit).to(np.float32) * (1 / unit)
    exponents = np.clip(np.arange(count) - 1, 0, count - 3) + info.minexp
    power = b.Gather(b.constant(2.0**exponents, np.float32), field)
    size = b.Where(field > 0, fraction + 1, fraction) * power
    special = b.Where(fraction > 0, b.constant(np.nan, np.float32), np.inf)
    size = b.Where(field < count - 1, size, special)
    return b.Where(bits < unit * count, size, -size).to(dtype)


RULES = (
    Rule(
        "bitwise",
        {"BitwiseAnd", "BitwiseOr", "BitwiseXor", "BitwiseNot"},
        "Remainders for a constant mask, else a look-up for each hexadecimal digit.",
        _bitwise,
    ),
    Rule("bit-shift", {"BitShift"}, "Multiplies or divides by a power of two.", _shift),
    Rule("bit-cast", {"BitCast"}, "Computes the bits of a float, or the float.", _bit_cast),
)
