"""A tensor whose sizes change between iterations, described by how to read it at given places."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from trtgraft.graph.builder import Value
from trtgraft.graph.formulas.axes import along
from trtgraft.rewrites.lowering.control.fitting import lengthened
from trtgraft.rewrites.lowering.control.padded.sizes import NotPaddableError, Size, Sizes

# For each axis, a vector of positions to read, or None for the axis's whole capacity.
Places = Sequence[Value | None]
Reader = Callable[[Places], Value]


class Padded:
    """A tensor with true `sizes`. A position outside them may be read, and holds any value.

    One whose sizes all have a limit is stored at that capacity. Any other, such as a mask that is
    resized to a box, is never stored: only the places that later nodes read are computed.
    """

    def __init__(self, algebra: Sizes, sizes: Sequence[Size], dtype: Any, reader: Reader) -> None:
        self.algebra, self.sizes, self.dtype = algebra, list(sizes), dtype
        self._reader = reader
        self._reads: dict[tuple[str | None, ...], Value] = {}

    @classmethod
    def stored(cls, algebra: Sizes, sizes: Sequence[Size], x: Value) -> "Padded":
        """Wrap a tensor whose every axis has its size's capacity."""

        def read(places: Places) -> Value:
            y = x
            for axis, (size, place) in enumerate(zip(sizes, places, strict=True)):
                y = taken(algebra, y, axis, size, place)
            return y

        return cls(algebra, sizes, x.dtype, read)

    @property
    def rank(self) -> int:
        return len(self.sizes)

    @property
    def varies(self) -> bool:
        return any(size.varies for size in self.sizes)

    def read(self, places: Places) -> Value:
        key = tuple(place.tensor.name if place else None for place in places)
        if key not in self._reads:
            self._reads[key] = self._reader(places)
        return self._reads[key]

    def whole(self) -> Value:
        return self.read([None] * self.rank)

    def read_as(self, sizes: Sequence[Size], places: Places | None = None) -> Value:
        """Read it where None means the capacity of the given `sizes`, which equal its own."""
        spelled = []
        for own, size, place in zip(self.sizes, sizes, places or [None] * self.rank, strict=True):
            is_alike = not (own.varies or size.varies) or (own.most and own.most == size.most)
            spelled.append(
                None if place is None and is_alike else positions(self.algebra, size, place)
            )
        return self.read(spelled)

    def masked(self, axes: Sequence[int], fill: Any) -> Value:
        """Return the whole tensor, with `fill` in the padding of these axes."""
        x = self.whole()
        for axis in (axis % self.rank for axis in axes if self.sizes[axis].varies):
            size = self.sizes[axis]
            is_real = along(
                x.builder, positions(self.algebra, size) < self.algebra.value(size), axis, x
            )
            x = selected(is_real, x, x.builder.constant(fill, self.dtype))
        return x


def capacity(size: Size) -> Size:
    if (most := size.most) is None:
        raise NotPaddableError("nothing limits the size of a tensor that it must store")
    return most


def positions(algebra: Sizes, size: Size, place: Value | None = None) -> Value:
    """Spell out the places on one axis."""
    return place or algebra.b.arange(algebra.value(capacity(size)))


def taken(algebra: Sizes, x: Value, axis: int, size: Size, place: Value | None) -> Value:
    """Gather from an axis that is stored at its capacity. A place outside it reads an end."""
    if place is None:
        return x
    b = algebra.b
    x = x if capacity(size).is_at_least(1) else lengthened(b, x, axis)
    return b.Gather(x, b.Max(b.Min(place, b.size(x, axis) - 1), 0), axis=axis)


def selected(condition: Value, x: Value, y: Value) -> Value:
    if x.dtype == np.bool_:  # ONNX Runtime has no Where for bools.
        return (condition & x) | (~condition & y)
    return x.builder.Where(condition, x, y)
