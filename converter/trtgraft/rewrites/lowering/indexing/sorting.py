"""A stable sort of each row, in layers that every TensorRT has.

Long rows go through a bitonic network, one Loop iteration for each of its log2(n)^2 / 2 stages.
Every comparison in this variant puts the lesser key first, so a row of any length behaves as if
it were padded with greatest keys, and needs no padding.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from trtgraft.core.arrays import is_float
from trtgraft.graph.builder import Builder, Value
from trtgraft.graph.formulas.control_flow import repeat_counted
from trtgraft.rewrites.lowering.cumsum.forms import materialised
from trtgraft.rewrites.lowering.numeric.bits import flip_sign_bit

_MOST_PAIRS = 2**20  # up to here, comparing all pairs in one kernel beats a loop of small ones
_MOST_LEVELS = 30
# For each stage, the size of the blocks within which it pairs; a level's first stage mirrors them.
_BLOCKS = [2**k for level in range(1, _MOST_LEVELS + 1) for k in range(level, 0, -1)]
_MIRRORS = [int(k == level) for level in range(1, _MOST_LEVELS + 1) for k in range(level, 0, -1)]


def argsort(b: Builder, rows: Value, descending: bool = False) -> Value:
    """Return the int64 positions that sort each row of a matrix. NaN is the greatest value."""
    keys = comparable(b, rows)
    length = b.size(keys, 1).to(np.int32)
    positions = b.arange(b.size(keys, 1)).to(np.int32)
    ties = b.Expand(positions, b.shape(keys))
    if is_float(keys.dtype):  # A NaN sorts as an infinity whose position lies outside the row.
        ties = b.Where(
            b.IsNaN(keys), positions - length if descending else positions + length, ties
        )
        keys = b.Where(b.IsNaN(keys), np.inf, keys)
    else:  # The loop needs a copy of the keys, and this one reverses their order.
        keys, descending = -1 - keys, not descending
    shape = keys.fact.static_shape
    few = shape and math.prod(shape) * shape[1] <= _MOST_PAIRS
    precedes = partial(comes_before, descending)
    if few:
        return _by_counting(b, keys, ties, positions, precedes).to(np.int64)
    order = _by_network(b, keys, ties, positions, precedes)
    if is_float(keys.dtype):
        order = b.Where(order < 0, order + length, b.Where(order < length, order, order - length))
    return order.to(np.int64)


def comparable(b: Builder, x: Value) -> Value:
    """Convert `x` to a type that TensorRT can compare, keeping the order of its values."""
    if is_float(x.dtype):
        return x.to(np.float32) if x.dtype.itemsize < 4 else x
    if x.dtype == np.uint64:
        return flip_sign_bit(x.to(np.int64))
    return x.to(np.int32 if np.can_cast(x.dtype, np.int32) else np.int64)


def doublings(b: Builder, length: Value) -> Value:
    """Return ceil(log2(length)), or 0 for an empty vector."""
    powers = b.constant(2 ** np.arange(_MOST_LEVELS), np.int64)
    return b.reduce("ReduceSum", (powers < length).to(np.int64), [0], keep=True)


def comes_before(
    descending: bool, key: Value, tie: Value, other_key: Value, other_tie: Value
) -> Value:
    ahead = key > other_key if descending else key < other_key
    return ahead | (key.builder.Equal(key, other_key) & (tie < other_tie))


def _by_counting(
    b: Builder, keys: Value, ties: Value, positions: Value, precedes: Callable[..., Value]
) -> Value:
    earlier = precedes(*(b.unsqueeze(x, axis) for axis in (1, 2) for x in (keys, ties)))
    order = b.Expand(positions, b.shape(keys))
    return b.ScatterElements(order, b.reduce("ReduceSum", earlier.to(np.int32), [2]), order, axis=1)


def _by_network(
    b: Builder, keys: Value, ties: Value, positions: Value, precedes: Callable[..., Value]
) -> Value:
    """Return `ties` in the order that sorts the keys."""
    length = b.size(keys, 1)
    levels, end = doublings(b, length), length.to(np.int32)

    def stage(number: Value, keys: Value, order: Value) -> list[Value]:
        block, mirrors = (b.Gather(b.constant(t, np.int32), number) for t in (_BLOCKS, _MIRRORS))
        offset, half = positions - positions / block * block, block / 2
        across = b.Where(offset < half, half, -half)
        partner = positions + b.Where(mirrors > 0, block - 1 - offset * 2, across)
        partner = b.Where(partner < end, partner, positions)
        their_keys, their_order = (b.Gather(x, partner, axis=1) for x in (keys, order))
        swap = b.Xor(precedes(their_keys, their_order, keys, order), positions > partner)
        return [stored(b.Where(swap, *pair)) for pair in ((their_keys, keys), (their_order, order))]

    # The order counts from 1, as TensorRT-RTX fails if a state starts as a tensor the body reads.
    return repeat_counted(b, levels * (levels + 1) / 2, [keys, ties + 1], stage)[1] - 1


def stored(x: Value) -> Value:
    """Force a matrix into memory, or the builder would fuse all of an unrolled loop's gathers."""
    b = x.builder
    if x.fact.static_shape is None or not math.prod(x.fact.static_shape):
        return x  # it may be empty, and only loops over fixed shapes are unrolled
    return materialised(b, x, 2)
