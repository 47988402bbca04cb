"""The forward Fourier transform of the last axis, in matrix products of modest size.

A short signal is one product. A long one is split by its factors (Cooley and Tukey). A length that
is dynamic, or has a large prime factor, becomes a convolution of a length that splits (Bluestein).
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from trtgraft.graph.builder import Builder, Value
from trtgraft.graph.formulas.axes import ceil_div, column, full, known_size, move_axis

_LONGEST_DIRECT = 512
_LARGEST_TABLE = _LONGEST_DIRECT**2  # A larger table is computed at run time.


@dataclass(frozen=True)
class Complex:
    """A complex tensor as two real ones. An imaginary part of None stands for zero."""

    real: Value
    imaginary: Value | None = None

    def map(self, change: Callable[[Value], Value]) -> "Complex":
        return Complex(change(self.real), self.imaginary and change(self.imaginary))

    def conjugate(self) -> "Complex":
        return Complex(self.real, self.imaginary and -self.imaginary)

    def times(self, other: "Complex", op: str = "Mul") -> "Complex":
        b, a, c, d = self.real.builder, self.real, other.real, other.imaginary
        assert d is not None
        if self.imaginary is None:
            return Complex(b.emit(op, a, c), b.emit(op, a, d))
        return Complex(
            b.emit(op, a, c) - b.emit(op, self.imaginary, d),
            b.emit(op, a, d) + b.emit(op, self.imaginary, c),
        )


def fitted(b: Builder, x: Value, length: Value) -> Value:
    """Cut a [rows, n] matrix, or pad it with zeros, to [rows, length]."""
    size = b.size(x, 1)
    missing = known_size(length - size)
    if missing is None or missing > 0:
        shape = b.vector([b.size(x, 0), b.at_least(length - size, 1)])
        x = b.Concat(x, full(b, shape, 0, x.dtype), axis=1)
    return x if missing == 0 else b.reshape(b.slice(x, 1, 0, length), [b.size(x, 0), length])


def transform(b: Builder, z: Complex, length: Value, bins: Value) -> Complex:
    """Return the first `bins` frequencies of each row of a [rows, length] matrix."""
    known = known_size(length)
    if known is not None and known <= _LONGEST_DIRECT:
        return z.times(_roots(b, length, bins, length, z.real.dtype), "MatMul")
    factors = None if known is None else _factors(known)
    if factors:
        spectrum = _by_factors(b, z, [b.vector([factor]) for factor in factors])
    else:
        spectrum = _by_convolution(b, z, length)
    return spectrum.map(lambda part: b.slice(part, 1, 0, bins))


def _factors(length: int) -> list[int] | None:
    """Split a length into factors short enough for a direct transform, or return None."""
    if length <= _LONGEST_DIRECT // 4:
        return [length]
    divisors = [d for d in range(2, _LONGEST_DIRECT + 1) if length % d == 0]
    if not divisors:
        return None
    first = min(divisors, key=lambda divisor: abs(math.log(divisor / min(64, length**0.5))))
    rest = _factors(length // first) if first < length else []
    return None if rest is None else [first, *rest]


def _by_factors(b: Builder, z: Complex, factors: Sequence[Value]) -> Complex:
    first, dtype, rows = factors[0], z.real.dtype, b.size(z.real, 0)
    matrix = _roots(b, first, first, first, dtype)
    if len(factors) == 1:
        return z.times(matrix, "MatMul")
    rest = math.prod(factors[2:], start=factors[1])
    z = z.map(lambda part: move_axis(b, b.reshape(part, [rows, first, rest]), 1, 2))
    z = z.times(matrix, "MatMul").times(_roots(b, rest, first, first * rest, dtype))
    z = z.map(lambda part: b.reshape(move_axis(b, part, 1, 2), [rows * first, rest]))
    z = _by_factors(b, z, factors[1:])
    z = z.map(lambda part: move_axis(b, b.reshape(part, [rows, first, rest]), 1, 2))
    return z.map(lambda part: b.reshape(part, [rows, first * rest]))


def _by_convolution(b: Builder, z: Complex, length: Value) -> Complex:
    """Transform by convolving with a chirp, which works since 2jk = j^2 + k^2 - (k - j)^2."""
    side = b.vector([4])
    for power in range(2, 9):  # Find the least power of two whose cube is long enough.
        side = b.Where(length * 2 > 8**power, 2 ** (power + 1), side)
    factors = [side, side, ceil_div(length * 2, side * side)]
    padded, dtype = side * side * factors[2], z.real.dtype
    steps = b.unsqueeze(b.arange(padded), 0)
    lags = b.at_most(steps, padded - steps)
    chirp = _turns(b, lags * lags, length * 2, dtype)
    z = z.map(lambda part: fitted(b, part, padded)).times(chirp)
    product = _by_factors(b, z, factors).times(_by_factors(b, chirp.conjugate(), factors))
    convolved = _by_factors(b, product.conjugate(), factors).conjugate()
    return convolved.times(chirp).map(lambda part: part / padded.to(dtype))


def _roots(b: Builder, rows: Value, columns: Value, period: Value, dtype: Any) -> Complex:
    """Return the matrix of roots of unity, exp(-2 pi i row column / period)."""
    height, width, n = known_size(rows), known_size(columns), known_size(period)
    if not (height and width and n) or height * width > _LARGEST_TABLE:
        return _turns(b, column(b, b.arange(rows)) * b.arange(columns), period, dtype)
    roots = np.exp(-2j * np.pi / n * (np.outer(range(height), range(width)) % n)).round(15)
    return Complex(b.constant(roots.real, dtype), b.constant(roots.imag, dtype))


def _turns(b: Builder, count: Value, period: Value, dtype: Any) -> Complex:
    """Return exp(-2 pi i count / period). The angle is first reduced exactly, in integers."""
    half = period / 2
    angle = ((count + half) % period - half).to(dtype) / period.to(dtype) * (-2 * math.pi)
    return Complex(b.Cos(angle), b.Sin(angle))
