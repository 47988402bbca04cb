"""The rules by which one output matches its reference."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from trtgraft.core.arrays import Array, is_float
from trtgraft.core.precision import QUANTISED
from trtgraft.core.report import FAILED, PASSED, Comparison
from trtgraft.core.shapes import format_shape
from trtgraft.validate.blocks import Block, over_blocks

_Result = TypeVar("_Result")

# Shares of max |reference|. docs/validation.md has their calibration.
# The last is a share of the RMS instead, and is the most that ensures a cosine of 0.99.
DEFAULT_RTOL = {"fp32": 1e-4, "tf32": 5e-3, "float16": 2e-2, "bfloat16": 1e-1, QUANTISED: 0.14}

_HUGE = 1e30
_SMALLEST_MASK = 9000
_MASK_GAP = 100


@dataclass(frozen=True)
class Tolerance:
    """The largest error allowed: `atol`, plus `rtol` times the signal, max |reference|."""

    rtol: float
    atol: float = 0.0

    def limit(self, signal: float) -> float:
        return self.atol + self.rtol * signal


def _plain_peak(reference: Array) -> float | None:
    """Return max |reference| if its range alone shows that every value is ordinary, as is usual."""
    exact = np.float32 if np.can_cast(reference.dtype, np.float32) else np.float64
    values = reference.astype(exact, copy=False)
    low, high = float(values.min(initial=0.0)), float(values.max(initial=0.0))
    return max(abs(low), abs(high)) if low > -_SMALLEST_MASK and high < _HUGE else None


def ordinary(reference: Array) -> Array:
    """Mark the values that count as signal: not NaN, infinity or a mask constant such as -1e9."""
    if _plain_peak(reference) is not None:
        return np.ones(reference.shape, bool)
    reference = reference.astype(np.float64, copy=False)
    magnitude = np.abs(reference)
    plain = magnitude < _HUGE
    masked = plain & (reference <= -_SMALLEST_MASK)
    rest = np.max(magnitude, where=plain & ~masked, initial=0.0)
    apart = rest * _MASK_GAP < np.min(magnitude, where=masked, initial=np.inf)
    return np.asarray(plain & ~masked if apart else plain)


def signal_of(reference: Array) -> float:
    if (peak := _plain_peak(reference)) is not None:
        return peak
    values = reference.astype(np.float64)
    return float(np.max(np.abs(values), where=ordinary(values), initial=0.0))


def over_pairs(
    work: Callable[[Array, Array], _Result], got: Array, reference: Array
) -> Iterator[tuple[Block, _Result]]:
    """Give `work` float64 copies of each block of two arrays of one shape, which it may change.

    Both copies are zero where the reference is not ordinary. A scalar counts as a vector.
    """
    got, reference = np.atleast_1d(got, reference)
    ignored = ~ordinary(reference) if _plain_peak(reference) is None else None

    def on_block(block: Block) -> _Result:
        ours, theirs = got[block].astype(np.float64), reference[block].astype(np.float64)
        if ignored is not None:
            ours[ignored[block]] = theirs[ignored[block]] = 0.0
        with np.errstate(all="ignore"):
            return work(ours, theirs)

    return over_blocks(on_block, reference.shape)


def gaps_of(ours: Array, theirs: Array) -> Array:
    """Return |ours - theirs|, in the memory of `ours`."""
    return np.asarray(np.abs(np.subtract(ours, theirs, out=ours), out=ours))


def distance(got: Array, reference: Array) -> float:
    """Return max |got - reference|, where the reference holds ordinary numbers."""
    peaks = over_pairs(lambda ours, theirs: gaps_of(ours, theirs).max(), got, reference)
    return float(np.max([peak for _, peak in peaks], initial=0.0))


def mismatch_in_form(got: Array | None, want: Array) -> str | None:
    if got is None:
        return "the output is missing"
    if got.shape != want.shape:
        return f"its shape is {format_shape(got.shape)}, not {format_shape(want.shape)}"
    if is_float(got.dtype) != is_float(want.dtype):
        return f"its type is {got.dtype}, not {want.dtype}"
    return None


def compare(name: str, got: Array, want: Array, tolerance: Tolerance) -> Comparison:
    """Compare arrays of one shape. A failure that no limit could excuse has no `max_error`."""
    weakness = _weakness(want)
    if not is_float(want.dtype):
        if (differing := np.asarray(got != want)).any():
            return Comparison(name, FAILED, note=_where(differing, got, want, "differ"))
        return Comparison(name, PASSED, 0.0, 0.0, weak=bool(weakness), note=weakness)
    error, signal = distance(got, want), _plain_peak(want)
    if signal is None or not math.isfinite(error):
        if (misplaced := _misplaced(got, want, tolerance)).any():
            note = _where(misplaced, got, want, "differ in NaN, infinity or a mask constant")
            return Comparison(name, FAILED, note=note)
        signal = signal_of(want)
    limit = tolerance.limit(signal)
    verdict = PASSED if error <= limit else FAILED
    return Comparison(name, verdict, error, limit, signal, bool(weakness), weakness)


def _misplaced(got: Array, want: Array, tolerance: Tolerance) -> Array:
    ours, theirs = got.astype(np.float64), want.astype(np.float64)
    with np.errstate(all="ignore"):
        special = ~np.isfinite(ours) | ~ordinary(theirs)
        limits = (max(tolerance.rtol, 1e-7), tolerance.atol)
        return np.asarray(special & ~np.isclose(ours, theirs, *limits, True))


def _where(wrong: Array, got: Array, want: Array, fault: str) -> str:
    count = np.count_nonzero(wrong)
    first = np.unravel_index(np.argmax(wrong), want.shape)
    place = [int(index) for index in first]
    return f"{count} of {want.size} values {fault}; at {place}, {got[first]} for {want[first]}"


def _weakness(want: Array) -> str:
    if want.size == 0:
        return "weak evidence: the reference is empty"
    if is_float(want.dtype) and not np.isfinite(want).any():
        return "weak evidence: the reference has no finite value"
    if np.all(want == want.flat[0]) and (want.size > 1 or want.flat[0] == 0):
        return "weak evidence: the reference is constant"
    return ""
