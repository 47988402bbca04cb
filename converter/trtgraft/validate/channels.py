"""Judge each channel of an output on its own scale, so that a large one cannot hide a small one.

A channel is the slice at one index of one axis: a row, a column, a feature map, or one value of a
vector. A figure for each channel is kept in one vector, with the axes one after another.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from trtgraft.core.arrays import Array
from trtgraft.validate.compare import DEFAULT_RTOL, ordinary

# A whole output of fewer values may be near zero by chance, so other cases show its scale.
FEW_VALUES = 8

_OWN_SCALE_SLACK = 10
# With so many values that are not zero, a channel's scale is not small by chance.
SOLID_COUNT = 4
_PEER_OCTAVES = 2
_QUIET_BY_CHANCE = 16
_FLOAT32_ROUNDINGS = 2.0**-20
_SEPARATE_MAGNITUDE = 2.0**16


def channel_rtol(rtol: float) -> float:
    """Return the share of its own scale that a channel may err by, given the output's."""
    return max(rtol, min(_OWN_SCALE_SLACK * rtol, DEFAULT_RTOL["float16"]))


def _by_channel(values: Array, reduce: Callable[..., Array]) -> Array:
    axes = range(values.ndim)
    figures = [
        reduce(values, tuple(b for b in axes if b != a)) for a in axes if values.shape[a] > 1
    ]
    return np.concatenate(figures) if figures else reduce(values.reshape(1, -1), 1)


def deviations(got: Array, reference: Array, where: Array | bool = True) -> Array:
    """Return max |got - reference| for each channel, over the reference's ordinary numbers."""
    theirs = reference.astype(np.float64)
    with np.errstate(all="ignore"):
        gaps = np.where(ordinary(theirs) & where, np.abs(got.astype(np.float64) - theirs), 0.0)
    peaks = _by_channel(gaps, np.max)
    return np.where(np.isnan(peaks), np.inf, peaks)


def relative_noise(got: Array, reference: Array) -> float:
    """Return the RMS error over the RMS, for the whole array or for its worst channel."""
    theirs = reference.astype(np.float64)
    with np.errstate(all="ignore"):
        counted = ordinary(theirs)
        noise = np.where(counted, got.astype(np.float64) - theirs, 0.0) ** 2
        energy = np.where(counted, theirs, 0.0) ** 2
        solid = _by_channel(energy > 0, np.sum) >= SOLID_COUNT
        ratios = _by_channel(noise, np.sum)[solid] / _by_channel(energy, np.sum)[solid]
        return float(np.sqrt(np.max(ratios, initial=noise.sum() / (energy.sum() or 1.0))))


@dataclass(frozen=True)
class Channels:
    """The scale and the error of each channel of an output that is not empty."""

    shape: tuple[int, ...]
    scales: Array  # max |reference|
    errors: Array
    solid: Array

    @classmethod
    def of(cls, got: Array, want: Array) -> "Channels":
        theirs = want.astype(np.float64)
        magnitudes = np.where(ordinary(theirs), np.abs(theirs), 0.0)
        solid = _by_channel(magnitudes > 0, np.sum) >= SOLID_COUNT
        return cls(want.shape, _by_channel(magnitudes, np.max), deviations(got, theirs), solid)

    @property
    def relative_error(self) -> float:
        """The largest error over its channel's scale. It leaves out channels of a few values,
        whose ratio is a matter of chance, so that the figures of two runs can be compared."""
        return float(np.max(self.errors[self.solid] / self.scales[self.solid], initial=0.0))

    def among_peers(self, noise: Array) -> Array:
        """Give each channel the most noise of any of like scale, since one sample says little.

        A channel that is far quieter than that is not so by chance, and stays near its own noise.
        """
        live = self.scales > 0
        bands = np.zeros(self.scales.shape, np.int64)
        bands[live] = np.frexp(self.scales[live])[1] // _PEER_OCTAVES
        # Channels of zeros get a band of their own, with no neighbour.
        bands = np.where(live, bands - bands.min() + 3, 1)
        most = np.zeros(bands.max() + 2)
        np.maximum.at(most, bands, noise)
        pooled = np.maximum.reduce([most[bands - 1], most[bands], most[bands + 1]])
        return np.asarray(np.where(live, np.minimum(pooled, _QUIET_BY_CHANCE * noise), pooled))

    def narrowing_allowance(self) -> Array:
        """Return what storing float64 values as float32 may cost each channel.

        A channel that lies far below all larger ones gets nothing. It is another kind of quantity,
        such as the gap between two timestamps, and float32 would lose it whole.
        """
        steps = np.unique(self.scales[self.scales > 0])
        apart = steps[:-1][steps[1:] > _SEPARATE_MAGNITUDE * steps[:-1]]
        is_lost = (self.scales > 0) & (self.scales <= apart.max(initial=0.0))
        return np.where(is_lost, 0.0, _FLOAT32_ROUNDINGS * float(self.scales.max()))

    def place(self, channel: int) -> str:
        """Write a channel as NumPy would index it, such as [:, 4]."""
        indices = [":"] * len(self.shape)
        for axis, size in enumerate(self.shape):
            if size > 1:
                if 0 <= channel < size:
                    indices[axis] = str(channel)
                channel -= size
        return f"[{', '.join(indices)}]"
