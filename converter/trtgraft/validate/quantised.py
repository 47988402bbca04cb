"""The default limit for an output that is computed in INT8 or FP8, against its float form.

Quantisation adds noise to every value and clips a few, so it is judged by the error's RMS, and not
by its maximum.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from trtgraft.core.arrays import Array
from trtgraft.core.precision import QUANTISED
from trtgraft.core.report import FAILED, PASSED, Comparison
from trtgraft.validate.channels import FEW_VALUES, SOLID_COUNT
from trtgraft.validate.compare import DEFAULT_RTOL, ordinary

# The error's RMS, as a share of the output's.
_OF_THE_WHOLE = DEFAULT_RTOL[QUANTISED]
# An offset or a large channel can hide the loss of all else. So the error may hold no more than a
# tenth of the energy that is left without the offset, or with every channel at one scale.
_OF_THE_DETAIL = 0.1**0.5


def judge_quantised(result: Comparison, got: Array, want: Array, usual: float) -> Comparison:
    """Give `result` its verdict. `usual` is the output's largest magnitude in any case."""
    broken = (
        f"the error's RMS is {share:.1%} of {scale}, where {limit:.1%} is allowed"
        for share, limit, scale in _measures(got, want, usual)
        if not share <= limit
    )
    note = next(broken, None)
    return replace(result, verdict=FAILED if note else PASSED, limit=None, note=note or result.note)


def quantisation_noise(got: Array, want: Array) -> float:
    """Return the error as a multiple of the default limit that it comes nearest to."""
    return float(np.max([share / limit for share, limit, _ in _measures(got, want, 0.0)]))


def _measures(got: Array, want: Array, usual: float) -> Iterator[tuple[float, float, str]]:
    """Yield the error as a share of a scale, the limit on that, and the scale's name."""
    theirs = want.astype(np.float64)
    counted = ordinary(theirs)
    theirs = np.where(counted, theirs, 0.0)
    noise, energy = np.where(counted, got.astype(np.float64) - theirs, 0.0) ** 2, theirs**2
    count = np.count_nonzero(counted)
    if count < FEW_VALUES:  # They may all be near zero by chance, so other cases show their scale.
        yield _share(noise.sum(), max(energy.sum(), usual**2)), _OF_THE_WHOLE, "the output's"
        return
    yield _share(noise.sum(), energy.sum()), _OF_THE_WHOLE, "the output's"
    if spread := theirs[counted].var() * count:
        yield _share(noise.sum(), spread), _OF_THE_DETAIL, "the output's standard deviation"
    for axis in (axis for axis, size in enumerate(want.shape) if size > 1):
        others = tuple(each for each in range(want.ndim) if each != axis)
        if (solid := np.count_nonzero(energy, others) >= SOLID_COUNT).any():
            # A channel that a ReLU nearly kills counts as lost, but as no more than one channel.
            shares = np.minimum(noise.sum(others)[solid] / energy.sum(others)[solid], 1.0)
            yield _share(shares.sum(), shares.size), _OF_THE_DETAIL, f"a channel's on axis {axis}"


def _share(noise: float, energy: float) -> float:
    return float(np.sqrt(noise / energy)) if energy else np.inf if noise else 0.0
