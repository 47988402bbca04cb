"""Lower NonZero and Compress to a running count that sends each chosen position to the front.

    NonZero(m)  ->  Gather(ScatterND(place, position), Range(count))

Only the last step has a size computed from data, and that size cannot pass the mask's own.
"""

from dataclasses import dataclass

import numpy as np

from trtgraft.core.arrays import is_float
from trtgraft.graph.builder import END, Builder, Value
from trtgraft.graph.formulas.axes import flatten, sizes_of, volume
from trtgraft.rewrites.context import Outcome
from trtgraft.rewrites.rule import Rule


@dataclass(frozen=True)
class Selection:
    """The positions that a boolean mask chooses, in tensors as long as the mask."""

    order: Value  # every position, the chosen ones first; each part ascends
    running: Value  # how many are chosen up to and including each position
    count: Value

    def first(self, padded: Value, most: Value | None = None) -> Value:
        """Return one row of `padded` for each chosen position. `most` bounds their number."""
        b = padded.builder
        most = b.size(self.order, 0) if most is None else most
        return b.Gather(padded, b.arange(b.Min(self.count, most)))


def select(b: Builder, mask: Value) -> Selection:
    """Find the true positions of a boolean vector."""
    positions = b.arange(b.size(mask, 0))
    running = b.CumSum(mask.to(np.int32), b.constant(0, np.int64)).to(np.int64)
    count = b.slice(b.vector([0, running]), 0, -1, END)
    count = b.reshape(count, [1])
    place = b.Where(mask, running - 1, count + positions - running)
    return Selection(permuted(b, positions, place), running, count)


def permuted(b: Builder, x: Value, place: Value) -> Value:
    """Return the vector whose entry place[i] is x[i]."""
    return b.ScatterND(x, b.unsqueeze(place, 1), x)


def scattered(b: Builder, data: Value, indices: Value, updates: Value) -> Value:
    """ScatterND for indices that may repeat. With a dynamic number of updates, TensorRT-RTX 1.6
    applies only about as many as the data has room for, so the data is made at least that large.

    An index one past the data's first axis is discarded."""
    length, *inner = sizes_of(b, data)
    extra = volume(b, sizes_of(b, updates)) / b.at_least(volume(b, inner), 1) + 1
    blank = b.Expand(b.constant(0, data.dtype), b.vector([extra, *inner]))
    return b.slice(b.ScatterND(b.Concat(data, blank, axis=0), indices, updates), 0, 0, length)


def coordinates(b: Builder, positions: Value, sizes: list[Value]) -> Value:
    """Convert flat positions to coordinates, with one row for each axis."""
    rows = []
    for size in sizes[:0:-1]:
        size = b.at_least(size, 1)
        whole = positions / size
        rows.append(positions - whole * size)
        positions = whole
    return b.Concat(*(b.unsqueeze(row, 0) for row in [positions, *rows[::-1]]), axis=0)


def is_nonzero(b: Builder, x: Value) -> Value:
    if x.dtype == np.bool_:
        return x
    wide = x.to(np.float32) if is_float(x.dtype) else x.to(np.int64)
    return ~b.Equal(wide, 0)


def _non_zero(b: Builder) -> Outcome:
    x = b.input(0)
    chosen = select(b, is_nonzero(b, flatten(b, x)))
    result = coordinates(b, chosen.first(chosen.order), sizes_of(b, x))
    return result, "a running count and a scatter"


def _compress(b: Builder) -> Outcome:
    x, axis = b.input(0), b.attribute("axis")
    if axis is None:
        x, axis = flatten(b, x), 0
    axis %= b.rank(x)
    chosen = select(b, b.slice(b.input(1), 0, 0, b.size(x, axis)))
    return b.Gather(x, chosen.first(chosen.order), axis=axis), "a running count and a gather"


RULES = (
    Rule("non-zero", {"NonZero"}, "A running count and a scatter, in linear time.", _non_zero),
    Rule("compress", {"Compress"}, "The same, and then a gather.", _compress),
)
