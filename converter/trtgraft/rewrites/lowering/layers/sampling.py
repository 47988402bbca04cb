"""DeformConv and GridSample, which read an image at coordinates that are given as data.

DeformConv(x, w, offsets)  ->  MatMul(the weighted corners around each tap, w)
GridSample(line, grid)     ->  GridSample of an image that is one pixel high
"""

import itertools
import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from trtgraft.graph.builder import Builder, CannotLowerError, Value
from trtgraft.graph.formulas.axes import along, clamp, full, move_axis, product, within
from trtgraft.graph.formulas.storage_types import widened
from trtgraft.rewrites.context import Outcome
from trtgraft.rewrites.lowering.layers.sliding import Slide, slides
from trtgraft.rewrites.rule import Rule


def weighted_corners(b: Builder, x: Value, image: Value, places: Sequence[Value]) -> list[Value]:
    """Return the terms of a linear interpolation in x[image], channels last and zero outside."""
    spatial = range(2, b.rank(x))
    pixels = b.size(x, 0) * product(b, x, spatial)
    table = b.reshape(move_axis(b, x, 1, -1), [pixels, b.size(x, 1)])
    sizes = [b.size(x, axis) for axis in spatial]
    terms = []
    for corner in itertools.product(*map(neighbours, places, sizes)):
        row = image
        for (index, _), size in zip(corner, sizes, strict=True):
            row = row * size + index
        weight = math.prod((share for _, share in corner[1:]), start=corner[0][1])
        terms.append(b.Gather(table, row) * b.unsqueeze(weight, -1))
    return terms


def neighbours(place: Value, size: Value) -> list[tuple[Value, Value]]:
    """Return the index and the weight of the element on each side of `place`."""
    b = place.builder
    low = b.Floor(place)
    pairs = (low.to(np.int64), 1 - (place - low)), (low.to(np.int64) + 1, place - low)
    return [(clamp(b, i, 0, size - 1), b.Where(within(i, size), share, 0)) for i, share in pairs]


def _deform_conv(b: Builder) -> Outcome:
    x, w, offsets = (widened(b.input(index)) for index in range(3))
    if w.fact.static_shape is None:
        raise CannotLowerError("its kernel's shape is dynamic; export the kernel with fixed sizes")
    filters, depth, *kernels = w.fact.static_shape
    groups, sets = b.attribute("group", 1), b.attribute("offset_group", 1)
    batch, taps, moves = b.size(x, 0), math.prod(kernels), slides(b, x, kernels)
    counts = [move.count for move in moves]
    points = math.prod(counts[1:], start=counts[0])
    offsets = b.reshape(offsets, [batch * sets, taps, len(kernels), points])
    places = [
        b.Gather(offsets, b.constant(index, np.int64), axis=2)
        + b.reshape(_undeformed(b, moves, index), [taps, points]).to(x.dtype)
        for index in range(len(kernels))
    ]
    x = b.reshape(x, [batch * sets, depth * groups // sets, b.shape(x, range(2, b.rank(x)))])
    images = along(b, b.arange(batch * sets), 0, places[0])
    sampled = reduce(b.Add, weighted_corners(b, x, images, places))
    if mask := b.optional(4):
        sampled = sampled * b.reshape(widened(mask), [batch * sets, taps, points, 1])
    columns = b.reshape(move_axis(b, sampled, -1, 1), [batch, groups, depth * taps, points])
    y = b.MatMul(b.reshape(w, [groups, filters // groups, depth * taps]), columns)
    y = b.reshape(y, [batch, filters, *counts])
    if bias := b.optional(3):
        y = y + along(b, widened(bias), 1, y)
    return y.to(b.input(0).dtype), "gathers and a matrix product"


def _undeformed(b: Builder, moves: Sequence[Slide], index: int) -> Value:
    """Return where each tap reads along one axis before its offset, as [*kernel, *output]."""
    move, rank = moves[index], len(moves)
    shape: list[Value | int] = [1] * (2 * rank)
    shape[index], shape[rank + index] = move.kernel, move.count
    whole = b.vector([*(m.kernel for m in moves), *(m.count for m in moves)])
    return b.Expand(b.reshape(b.Transpose(move.taps(b)), shape), whole)


def _grid_sample(b: Builder) -> Outcome:
    x, grid = b.input(0), b.input(1)
    dtype = np.float64 if x.dtype == grid.dtype == np.float64 else np.float32
    if b.rank(x) == 3:
        grid = b.Concat(grid.to(dtype), full(b, b.shape(grid), 0, dtype), axis=-1)
        y = b.repeat(b.unsqueeze(x.to(dtype), 2), b.unsqueeze(grid, 1))
        return b.squeeze(y, 2).to(x.dtype), "as an image one pixel high"
    if x.dtype == grid.dtype:
        return None, ""
    return b.repeat(x.to(dtype), grid.to(dtype)).to(x.dtype), "with both inputs in one type"


RULES = (
    Rule("deform-conv", {"DeformConv"}, "Gathered corners and a matrix product.", _deform_conv),
    Rule(
        "grid-sample", {"GridSample"}, "One spatial axis, and a grid of another type.", _grid_sample
    ),
)
