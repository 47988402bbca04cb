"""Crop and tile the user's samples to other shapes, so that the values stay of the right kind."""

from collections.abc import Sequence

import numpy as np

from trtgraft.core.arrays import Array, Feeds, is_float
from trtgraft.core.shapes import Shape
from trtgraft.validate.cases import Case
from trtgraft.validate.inputs.dimensions import Point, Space
from trtgraft.validate.inputs.generate import padding_mask, past_length
from trtgraft.validate.inputs.roles import Role
from trtgraft.validate.inputs.variations import is_binary, remasked

_MOST_STUDIED = 16  # Samples that are read to learn what an integer input counts.
_LONGEST_RECORD = 8  # A short axis may hold fields, such as a box's corners, whose order matters.


class Resizer:
    """Makes inputs at any point of a space out of the samples, each of which lies at a point.

    `part` is the part of that space whose points are asked for.
    """

    def __init__(
        self,
        roles: Sequence[Role],
        space: Space,
        samples: Sequence[tuple[Case, Point]],
        part: Space,
    ) -> None:
        self._roles, self._space, self._part = roles, space, part
        self._samples = [(point, sample) for sample, point in samples]
        points = [point for _, point in samples]
        integers = [role.name for role in roles if role.is_integer and not role.is_mask]
        studied = list(dict(self._samples).items())[: _MOST_STUDIED if integers else 0]
        peaks = [
            (point, {name: int(sample.feeds[name].max(initial=0)) for name in integers})
            for point, sample in studied
        ]
        # For each integer input and each dimension, how far its largest value is below the size.
        self._slack = {
            name: [{point[d] - peak[name] for point, peak in peaks} for d in range(len(points[0]))]
            for name in integers
        }
        self._varies = [len(set(sizes)) > 1 for sizes in zip(*points, strict=True)]

    def at(self, point: Point, random: np.random.Generator, wraps: bool = False) -> Feeds:
        """With `wraps`, integers that may be indices are brought within the axes that shrank."""
        point = self._space.point(self._part.extents(point))
        overlaps = [np.prod(np.minimum(point, known), dtype=float) for known, _ in self._samples]
        origin, sample = self._samples[
            random.choice(np.flatnonzero(np.equal(overlaps, max(overlaps))))
        ]
        source, extents, profile = sample.feeds, self._space.extents(point), self._space.profile
        given = {name for name, span in profile.items() if span.of_values}
        shapes = {name: array.shape for name, array in source.items()}
        shapes |= {name: extent for name, extent in extents.items() if name not in given}
        feeds = {}
        for role in self._roles:
            array, shape = source[role.name], shapes[role.name]
            if role.name in given:
                values = np.reshape(extents[role.name], shape)
            elif role.is_mask and array.ndim == 2 and array.shape != shape and is_binary(array):
                values = remasked(
                    array, padding_mask(shape, past_length(self._roles, shapes), random)
                )
            elif role.name in self._slack:
                values = self._integers(role, array, shape, origin, point, random)
                values = self._wrapped(role, values, point) if wraps else values
            else:
                values = _tiled(array, shape, None if role.is_mask else random)
            feeds[role.name] = np.asarray(values).astype(role.dtype)
        return feeds

    def _integers(
        self,
        role: Role,
        array: Array,
        shape: Shape,
        origin: Point,
        point: Point,
        random: np.random.Generator,
    ) -> Array:
        """Lengths and positions that reach the end of an axis in every sample go on doing so."""
        ends = (
            (origin[d] - slack, point[d] - slack)
            for d, slacks in enumerate(self._slack[role.name])
            for slack in (0, 1)
            if slacks == {slack} and (self._varies[d] or role.is_length or _is_ramp(role, array))
        )
        old, new = max(ends, default=(0, 0))
        if _is_ramp(role, array) and shape[-1]:
            first = max(new - shape[-1] + 1, 0) if old else array.flat[0]
            return np.broadcast_to(first + np.arange(shape[-1]), shape)
        values = _tiled(array, shape, random).astype(np.int64 if old else array.dtype)
        if old and values.size:
            values = np.asarray(np.where(values > 0, -(-values * new // old), values))
            values.flat[values.argmax()] = new
        return values

    def _wrapped(self, role: Role, values: Array, point: Point) -> Array:
        for size, slacks in zip(point, self._slack[role.name], strict=True):
            if role.is_length and min(slacks) >= 0 and role.holds(size):
                values = np.minimum(values, size)
            elif min(slacks) > 0 and size and role.holds(size):
                values = np.where(values >= size, values % size + role.divides, values)
        return values


def _is_ramp(role: Role, array: Array) -> bool:
    """Tell whether these are positions, which must stay distinct where they index a cache."""
    if not array.ndim or not array.size or role.is_length:
        return False
    is_long = array.shape[-1] > 2 or "position" in role.name.lower()
    return is_long and bool(np.all(np.diff(array) == 1))


def _tiled(array: Array, shape: Shape, random: np.random.Generator | None) -> Array:
    """Crop or repeat along each axis. With `random`, no copy equals another.

    Equal rows would hide an engine that mixes them up, and would give ties.
    """
    if not array.size:
        fresh = random.uniform(-1, 1, shape) if random and is_float(array.dtype) else 0
        return np.full(shape, fresh).astype(array.dtype)
    array = np.asarray(array[tuple(map(slice, shape))])
    for axis, size in enumerate(shape):
        if array.shape[axis] < size:
            count = -(-size // array.shape[axis])
            copies = (_altered(array, axis, random) if random else array for _ in range(count - 1))
            array = np.concatenate([array, *copies], axis).take(np.arange(size), axis)
    return array


def _altered(array: Array, axis: int, random: np.random.Generator) -> Array:
    """Shift along the other long axes, and shrink fractions a little. Signs and ranges are kept."""
    for other, size in enumerate(array.shape):
        if other != axis and size > _LONGEST_RECORD:
            array = np.roll(array, random.integers(1, size), other)
    if not is_float(array.dtype):
        return array
    wide: Array = array.astype(np.float64 if array.dtype == np.float64 else np.float32)
    gains = random.uniform(0.7, 1) * (1 - random.random(array.shape, np.float32) / 10)
    scaled = wide * gains
    return np.asarray(np.round(scaled) if np.all(wide == np.round(wide)) else scaled, array.dtype)
