"""What Fill computes, in NumPy. The noise is a stable format: users store seeds."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from trtgraft_plugins.runtime.tensor import FLOATS, Array, DType, Shape

KEY_OF_KEYS = 0x5B7E9C3D81F2A467
# Between the counters of one offset and the next. It is 2^64 over the golden ratio, whose multiples
# stay as far apart as any can.
STRIDE = 0x9E3779B97F4A7C15
# The normal quantile of (1 + v) / 2, over v, as a polynomial in sqrt(2 - log(1 - v^2)) - 3.25.
# A minimax fit, highest power first; in FP32 the quantile is within 4e-6.
QUANTILE = (
    *(2.66149582e-05, 1.6738788e-05, -0.000321079977, 9.73665647e-06, 0.00153747608),
    *(-0.00138217548, -0.00221104641, 0.00632599136, -0.00936955865, 0.00912221149),
    *(0.00140845566, -0.0366342478, 1.57095802, 3.90193152),
)


class Scaling(NamedTuple):
    """The FP32 scale, shift and clamp that turn a standard draw into an output."""

    scale: float
    shift: float
    least: float = -math.inf
    most: float = math.inf

    def apply(self, draws: Array) -> Array:
        with np.errstate(all="ignore"):
            scale, shift, least, most = np.array(self, np.float32)
            return np.asarray(np.fmin(np.fmax(draws * scale + shift, least), most))


@lru_cache(maxsize=256)
def uniform_scaling(low: float, high: float, dtype: DType) -> Scaling:
    """Map [0, 1) to [low, high), with a clamp, because rounding could leave that range."""
    if not low < high:
        return Scaling(high - low, low)
    with np.errstate(over="ignore"):
        least, most = np.array([low, high], np.float64).astype(dtype)
    least = least if float(least) >= low else np.nextafter(least, dtype.type(np.inf))
    most = most if float(most) < high else np.nextafter(most, dtype.type(-np.inf))
    return Scaling(high - low, low, float(least), float(most))


def rounded(numbers: Array | float, dtype: DType) -> Array:
    """Round to `dtype`. Half precision is reached by way of FP32, as in the kernels."""
    with np.errstate(over="ignore"):
        return np.asarray(numbers, np.float32 if dtype in FLOATS else None).astype(dtype)


def linspace(shape: Shape, dtype: DType, start: float, steps: Sequence[float]) -> Array:
    """Compute in float64 or int64, and in the kernel's order: the last axis is added last."""
    wide: Any = np.float64 if dtype in FLOATS else np.int64
    indices = np.indices(shape, wide, sparse=True)
    total = np.full(shape, start, wide)
    with np.errstate(all="ignore"):
        for axis in (*range(len(shape) - 2, -1, -1), -1) if shape else ():
            total += indices[axis] * wide(steps[axis])
    return rounded(total, dtype)


def random_bits(shape: Shape, state: Array, stream: int) -> Array:
    """Return a flat uint32 array from the Squares generator (Widynski, 2020)."""
    seed, offset = state.ravel().tolist()
    key = _squares(_word(seed + stream), _word(KEY_OF_KEYS)) * 2 + 1
    counters = np.arange(math.prod(shape), dtype=np.uint64) + _word(offset * STRIDE)
    return np.asarray(_squares(counters, key) >> 32, np.uint32)


def uniform(bits: Array) -> Array:
    return np.asarray((bits >> 8).astype(np.float32) * 2.0**-24)


def normal(bits: Array) -> Array:
    negative = bits < 2**31
    tail = (np.where(negative, bits, ~bits).astype(np.float32) + 0.5) * 2.0**-31
    t = np.sqrt(2 - np.log(tail * (2 - tail))) - 3.25
    ratio = np.polyval(np.array(QUANTILE, np.float32), t)
    return np.asarray(ratio * np.where(negative, tail - 1, 1 - tail))


def _word(number: int) -> Array:
    return np.array([number % 2**64], np.uint64)


def _squares(counter: Array, key: Array) -> Array:
    x = y = counter * key
    z = y + key
    for addend in (y, z, y):
        x = x * x + addend
        x = x << 32 | x >> 32
    return np.asarray(x * x + z)
