"""Judge each channel of an output on its own scale, so that a large one cannot hide a small one.

A channel is the slice at one index of one axis: a row, a column, a feature map, or one value of a
vector. A figure for each channel is kept in one vector, with the axes one after another.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from trtgraft.core.arrays import Array
from trtgraft.validate.compare import DEFAULT_RTOL, gaps_of, over_pairs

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


def _by_axis(values: Array, reduce: np.ufunc) -> list[Array]:
    """Reduce a block to a vector for each axis. Each step leaves fewer values for the next."""
    vectors = []
    while values.ndim > 1:
        vectors.append(reduce.reduce(values.reshape(len(values), -1), 1))
        values = reduce.reduce(values, 0) if len(values) > 1 else values[0]
    return [*vectors, values]


def _by_channel(
    got: Array, reference: Array, figures: Callable[[Array, Array], Iterable[Array]], *by: np.ufunc
) -> list[Array]:
    """Reduce each figure of a pair of blocks, which is never negative, over every channel."""

    def reduced(ours: Array, theirs: Array) -> list[list[Array]]:
        return [*map(_by_axis, figures(ours, theirs), by)]

    shape = reference.shape or (1,)
    totals = [[np.zeros(size) for size in shape] for _ in by]
    for block, parts in over_pairs(reduced, got, reference):
        for reduce, vectors, part in zip(by, totals, parts, strict=True):
            for cut, vector, new in zip(block, vectors, part, strict=True):
                reduce(vector[cut], new, out=vector[cut])
    return [np.concatenate([v for v in vectors if v.size > 1] or vectors[:1]) for vectors in totals]


def deviations(
    got: Array, reference: Array, where: Callable[[Array, Array], Array] | None = None
) -> Array:
    """Return max |got - reference| for each channel, over the reference's ordinary numbers.

    `where` marks the values that count in a block of each.
    """

    def figures(ours: Array, theirs: Array) -> list[Array]:
        return [gaps_of(np.where(where(ours, theirs), ours, theirs) if where else ours, theirs)]

    return _without_nan(*_by_channel(got, reference, figures, np.maximum))


def _without_nan(errors: Array) -> Array:
    return np.where(np.isnan(errors), np.inf, errors)


def relative_noise(got: Array, reference: Array) -> float:
    """Return the RMS error over the RMS, for the whole array or for its worst channel."""

    def figures(ours: Array, theirs: Array) -> list[Array]:
        return [gaps_of(ours, theirs) ** 2, squares := theirs**2, squares > 0]

    with np.errstate(all="ignore"):
        noise, energy, counts = _by_channel(got, reference, figures, np.add, np.add, np.add)
        # The channels of any one axis hold every value once.
        first = slice(next((size for size in reference.shape if size > 1), 1))
        whole, solid = noise[first].sum() / (energy[first].sum() or 1.0), counts >= SOLID_COUNT
        return float(np.sqrt(np.max(noise[solid] / energy[solid], initial=whole)))


@dataclass(frozen=True)
class Channels:
    """The scale and the error of each channel of an output that is not empty."""

    shape: tuple[int, ...]
    scales: Array  # max |reference|
    errors: Array
    solid: Array

    @classmethod
    def of(cls, got: Array, want: Array) -> "Channels":
        def figures(ours: Array, theirs: Array) -> list[Array]:
            return [gaps_of(ours, theirs), np.abs(theirs, out=theirs), theirs > 0]

        errors, scales, counts = _by_channel(got, want, figures, np.maximum, np.maximum, np.add)
        return cls(want.shape, scales, _without_nan(errors), counts >= SOLID_COUNT)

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
