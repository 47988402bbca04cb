"""Round FP32 values as a cast to an 8, 6 or 4-bit float would, and leave them in FP32.

Cast<float8e4m3fn>(x)  ->  Clip(Round(x / step) * step, -448, 448)

`step` is the power of two between neighbours in x's binade, so nothing else rounds.
"""

import math
from typing import Any

import ml_dtypes
import numpy as np

from trtgraft.graph.builder import Builder, Value
from trtgraft.graph.formulas.storage_types import finfo

_POWERS_OF_TWO = np.dtype(ml_dtypes.float8_e8m0fnu)
_SATURATES_INFINITY_FROM = 24  # Before this opset, the `fnuz` types turned infinity into NaN.


def rounded(b: Builder, x: Value, dtype: Any) -> Value:
    """Round `x` to the values of `dtype`, as the node's `saturate` and `round_mode` ask."""
    saturate = b.attribute("saturate", 1)
    if dtype == _POWERS_OF_TWO:
        return _to_power_of_two(b, x, b.attribute("round_mode", "up"), saturate)
    info = finfo(dtype)
    most = float(info.max)
    # The exponent is off by one only next to a power of two, to which x rounds either way.
    binade = _rough_binade(b, b.Abs(x), info.minexp, info.maxexp)
    steps = 2.0 ** (np.arange(info.minexp, info.maxexp + 1) - info.nmant)
    y = b.Round(x * _look_up(b, 1 / steps, binade)) * _look_up(b, steps, binade)
    with np.errstate(all="ignore"):
        beyond = most if saturate else float(np.float32(np.inf).astype(dtype))
    y = b.Where(y > most, beyond, b.Where(y < -most, -beyond, y))
    if dtype.name.endswith("fnuz") and b.surgery.opset < _SATURATES_INFINITY_FROM:
        return b.Where(b.IsInf(x), math.nan, y)
    return b.Where(b.IsNaN(x), 0, y) if info.bits < 8 else y


def binade_of(b: Builder, magnitude: Value) -> tuple[Value, Value]:
    """Return floor(log2) as an int32, and 2 to that power, both within FP32's normal range."""
    powers = 2.0 ** np.arange(-126, 128)
    index = _rough_binade(b, magnitude, -126, 127)
    power = _look_up(b, powers, index)
    index = index + (magnitude >= power * 2).to(np.int32) - (magnitude < power).to(np.int32)
    index = b.at_most(b.at_least(index, 0), len(powers) - 1)
    return index - 126, _look_up(b, powers, index)


def _rough_binade(b: Builder, magnitude: Value, least: int, most: int) -> Value:
    """Return floor(log2) - `least`, which may be off by one. NaN gives 0."""
    exponent = b.Floor(b.Log(magnitude) * (1 / math.log(2)))
    return (b.Where(exponent > least, b.at_most(exponent, most), least) - least).to(np.int32)


def _look_up(b: Builder, table: Any, index: Value) -> Value:
    return b.Gather(b.constant(table, np.float32), index)


def _to_power_of_two(b: Builder, x: Value, mode: str, saturate: int) -> Value:
    least, most = 2.0**-127, 2.0**127
    x = b.Abs(x)
    _, power = binade_of(b, x)
    power = b.Where(x < power, least, power)
    if mode != "down":
        power = b.Where(x > power if mode == "up" else x >= power * 1.5, power * 2, power)
    if saturate:
        return b.Where(b.IsNaN(x), x, b.at_most(power, most))
    return b.Where((x >= least) & (x <= most), power, math.nan)
