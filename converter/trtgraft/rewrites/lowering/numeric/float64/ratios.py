"""A float64 value that is computed from integers, held exactly as a ratio of int64 tensors."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Literal

import numpy as np

from trtgraft.core.arrays import Array
from trtgraft.graph.builder import Builder, Value
from trtgraft.graph.formulas.constants import weights
from trtgraft.rewrites.lowering.numeric.bits import floor_div

FLOAT64_BITS = 53
_INT64_BITS = 63
_FRACTION_BITS = 10
_LARGEST_DENOMINATOR = 10**9


class InexactError(Exception):
    """Integers cannot reproduce how float64 rounds this value."""


@dataclass(frozen=True)
class Ratio:
    """The number `top / bottom`, where `bottom` is not negative and `top` has at most `bits` bits.

    `rounding` says how float64 holds it. A `quotient` is rounded too little to reach an integer,
    also after a sum. A `scaled` value is only known to lie between the same two integers.
    """

    top: Value
    bits: int
    bottom: Value | int = 1
    rounding: Literal["exact", "quotient", "scaled"] = "exact"

    @property
    def fixed_bottom(self) -> int:
        require(isinstance(self.bottom, int) and self.rounding != "scaled")
        assert isinstance(self.bottom, int)
        return self.bottom

    @property
    def is_whole(self) -> bool:
        return isinstance(self.bottom, int) and self.bottom == 1

    def times(self, factor: Value | int, bits: int) -> "Ratio":
        if isinstance(factor, int) and factor == 1:
            return self
        return replace(self, top=self.top * factor, bits=self.bits + bits)

    def rounded(self, mode: str) -> "Ratio":
        """Round by Floor, Ceil or Round, or towards zero for any other mode."""
        if self.is_whole:
            return self
        require(self.bits <= _INT64_BITS and not (mode == "Round" and self.rounding == "scaled"))
        b, top, bottom = self.top.builder, self.top, self.bottom
        if isinstance(bottom, Value):  # No integer stands for an infinity.
            bottom = b.at_least(bottom, 1)
        if mode == "Floor":
            whole = floor_div(top, bottom)
        elif mode == "Ceil":
            whole = -floor_div(-top, bottom)
        elif mode == "Round":
            low = floor_div(top, bottom)
            whole = b.Where(top % bottom * 2 + low % 2 > bottom, low + 1, low)
        else:
            whole = top / bottom
        shrunk = bottom.bit_length() - 1 if isinstance(bottom, int) else 0
        return Ratio(whole, max(self.bits - shrunk, 1))


def require(condition: object) -> None:
    if not condition:
        raise InexactError


def of_constant(b: Builder, values: Array) -> Ratio:
    require(np.all(np.abs(values) < 2.0**_INT64_BITS))
    for shift in range(_FRACTION_BITS + 1):
        tops = values * 2.0**shift
        bits = int(np.abs(tops).max(initial=0)).bit_length()
        if not np.any(tops % 1) and bits <= _INT64_BITS:
            return Ratio(weights(b, np.asarray(tops, np.int64)), bits, 1 << shift)
    raise InexactError


def over_one_bottom(ratios: Sequence[Ratio]) -> list[Ratio]:
    bottom = math.lcm(*(ratio.fixed_bottom for ratio in ratios))
    factors = [bottom // ratio.fixed_bottom for ratio in ratios]
    tops = [r.times(n, (n - 1).bit_length()) for r, n in zip(ratios, factors, strict=True)]
    bits, is_exact = max(r.bits for r in tops), all(r.rounding == "exact" for r in ratios)
    return [Ratio(r.top, bits, bottom, "exact" if is_exact else "quotient") for r in tops]


def total(one: Ratio, other: Ratio) -> Ratio:
    """Add two ratios. Two quotients are refused: 1/3 + 2/3 may miss 1 in floats."""
    one, other = (other, one) if one.rounding == "exact" else (one, other)
    require(other.rounding == "exact" and one.rounding != "scaled")
    if isinstance(one.bottom, int):
        one, other = over_one_bottom([one, other])
        return replace(one, top=one.top + other.top, bits=one.bits + 1)
    one, bottom = one.times(other.fixed_bottom, other.fixed_bottom.bit_length()), one.bottom
    top, bits = one.top + other.top * bottom, max(one.bits, other.bits) + 1
    return Ratio(top, bits, bottom * other.bottom, "quotient")


def quotient(one: Ratio, other: Ratio) -> Ratio:
    require(one.rounding == other.rounding == "exact")
    b, (one, other) = one.top.builder, over_one_bottom([one, other])
    known = other.top.fact.value
    if known is not None and known.shape == () and (divisor := int(known)):
        rounding: Literal["exact", "quotient"] = "quotient"
        if abs(divisor).bit_count() == 1:
            rounding = "exact"
        return Ratio(one.top if divisor > 0 else -one.top, one.bits, abs(divisor), rounding)
    top = b.Where(other.top < 0, -one.top, one.top)
    return Ratio(top, one.bits, b.Abs(other.top), "quotient")


def scaled(x: Ratio, factor: Fraction) -> Ratio:
    """Multiply an integer by a decimal such as 0.7, which float64 holds only approximately.

    Where the decimal product is whole, the float may be just beside it, as 90 * 0.7 is below 63.
    """
    decimal = factor.limit_denominator(_LARGEST_DENOMINATOR)
    require(x.is_whole and decimal)
    drift = factor / decimal - 1
    require(abs(drift) < Fraction(2, 2**FLOAT64_BITS))
    b, (top, bottom) = x.top.builder, decimal.as_integer_ratio()
    x = x.times(top, (abs(top) - 1).bit_length())
    nudged = x.top * 2
    if spans := _missed_integers(drift):
        size = b.unsqueeze(b.Abs(x.top) / bottom, -1)
        low, high = (b.constant(ends, np.int64) for ends in zip(*spans, strict=True))
        missed = b.reduce("ReduceMax", ((size > low) & (size <= high)).to(np.int64), [-1])
        outwards = b.Where(x.top < 0, -missed, missed) * (1 if drift > 0 else -1)
        nudged = nudged + b.Where(b.Equal(x.top % bottom, 0), outwards, 0)
    return Ratio(nudged, x.bits + 1, bottom * 2, "scaled")


def _missed_integers(drift: Fraction) -> list[tuple[int, int]]:
    """Return the spans (low, high] of integers that this relative error moves to another float."""
    spans = []
    for exponent in range(FLOAT64_BITS if drift else 0):
        half_step = Fraction(2**exponent, 2**FLOAT64_BITS)
        # A power of two has the smaller step below it, and the larger above.
        low, high = 2**exponent - (drift > 0), 2 ** (exponent + 1) - (drift > 0)
        spans.append((max(low, math.floor(half_step / abs(drift))), high))
    return [(low, high) for low, high in spans if low < high]
