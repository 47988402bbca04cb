"""What measured rounding excuses in a whole output, and in each of its channels."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from trtgraft.core.arrays import Array
from trtgraft.core.report import FAILED, INCONCLUSIVE, PASSED, Comparison
from trtgraft.validate.channels import Channels
from trtgraft.validate.compare import DEFAULT_RTOL, distance
from trtgraft.validate.rounding import FLOAT64

ROUNDING_MULTIPLE = 3
# An error beyond so many spreads is not rounding, however uncertain the reference is.
FAR_MULTIPLE = 10
_INCONCLUSIVE_SHARE = 0.1
# The multiple of a channel's noise that is allowed. It follows the engine's noise in the typical
# channel, since kernels differ in how they accumulate.
_LEAST_MULTIPLE, _MOST_MULTIPLE = 2.0, 8.0


def is_unstable(spread: float, signal: float) -> bool:
    return ROUNDING_MULTIPLE * spread > _INCONCLUSIVE_SHARE * signal


def allow_for_spread(
    failure: Comparison, got: Array, own: Array, others: Mapping[str, Array], is_own: bool
) -> Comparison:
    """Reconsider a failure, given other runs of the model that gave `own`.

    With `is_own`, that was the expected output, and so a more exact run may take its place.
    """
    error, limit, signal = failure.max_error or 0.0, failure.limit or 0.0, failure.signal or 0.0
    spreads = [(distance(other, own), method) for method, other in others.items()]
    spread, method = max((s for s in spreads if np.isfinite(s[0])), default=(0.0, ""))
    measured = f"the reference is itself uncertain by {spread:.1e}, going by {method}"
    if is_own and FLOAT64 in others and (exact := distance(got, others[FLOAT64])) <= limit:
        return replace(
            failure, verdict=PASSED, max_error=exact, note=f"against float64: {measured}"
        )
    widened = ROUNDING_MULTIPLE * spread
    if widened <= limit:
        return failure
    if not is_unstable(spread, signal):
        verdict = PASSED if error <= widened else FAILED
        return replace(failure, verdict=verdict, limit=widened, note=f"limit widened: {measured}")
    if error > FAR_MULTIPLE * spread:
        return replace(failure, note=f"{measured}, and the error is far beyond that")
    return replace(failure, verdict=INCONCLUSIVE, note=measured)


def allow_for_tf32(failure: Comparison, effect: float) -> Comparison:
    """TF32 has FP16's significand, so it is never excused more than FP16 is."""
    widened = min(ROUNDING_MULTIPLE * effect, DEFAULT_RTOL["float16"] * (failure.signal or 0.0))
    if not widened > (failure.limit or 0.0):
        return failure
    note = f"limit widened: TF32 rounding alone moves the reference by {effect:.1e}"
    verdict = PASSED if (failure.max_error or 0.0) <= widened else FAILED
    return replace(failure, verdict=verdict, limit=widened, note=note)


def allow_for_noise(channels: Channels, limits: Array, runs: Iterable[Array]) -> Array | None:
    """Raise the channels' limits by one run after another, until they hold or the runs end.

    A run gives how far each channel moved. Returns None if there was no run.
    """
    multiple = None
    for moves in runs:
        if multiple is None:
            moved = (moves > 0) & np.isfinite(moves)
            typical = np.median(channels.errors[moved] / moves[moved]) if moved.any() else 0.0
            multiple = np.clip(ROUNDING_MULTIPLE * typical, _LEAST_MULTIPLE, _MOST_MULTIPLE)
        limits = np.maximum(limits, multiple * channels.among_peers(moves))
        if np.all(channels.errors <= limits):
            break
    return None if multiple is None else limits
