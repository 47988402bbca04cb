"""Ways to compute one cumulative sum. Each is right, or fails loudly, at every length.

TensorRT's cumulative layer gives each row to one thread block. That is fast for many long,
contiguous rows, and these forms turn other shapes into that one, or avoid the layer.
"""

import operator
from dataclasses import dataclass, replace
from functools import reduce
from itertools import accumulate

import numpy as np

from trtgraft.graph.builder import END, Builder, Value

BLOCK = 8192


@dataclass(frozen=True)
class Scan:
    """The parameters of one cumulative sum."""

    rank: int
    axis: int
    exclusive: bool
    reverse: bool

    @property
    def on_last_axis(self) -> "Scan":
        return replace(self, axis=self.rank - 1)


def native(b: Builder, x: Value, scan: Scan) -> Value:
    axis = b.constant(scan.axis, np.int64)
    return b.CumSum(x, axis, exclusive=int(scan.exclusive), reverse=int(scan.reverse))


def flip(b: Builder, x: Value, axis: int) -> Value:
    return b.Slice(x, [-1], [-END], [axis], [-1])


def delay(b: Builder, x: Value, scan: Scan, steps: int) -> Value:
    """Move every element `steps` places in the scan's direction, and bring in zeros."""
    padded = _pad(b, x, scan.rank, scan.axis, steps, at_end=scan.reverse)
    start, stop = (steps, END) if scan.reverse else (0, -steps)
    return b.slice(padded, scan.axis, start, stop)


def shifted_adds(b: Builder, x: Value, scan: Scan, longest: int, staged: bool = False) -> Value:
    """Scan short rows by adding delayed copies, in pointwise layers that TensorRT fuses.

    A fused kernel reads `longest` values for each output. Two `staged` ones read far fewer, but
    take no empty tensor.
    """
    if not (x.fact.shape and x.fact.shape[scan.axis] is not None):
        x = _insist_on_length(b, x, scan, longest)
    if scan.exclusive:
        x = delay(b, x, scan, 1)
    reach = 1
    while reach < longest:
        x = partial = materialised(b, x, scan.rank) if staged and reach == 16 else x
        for steps in range(reach, min(4 * reach, longest), reach):
            x = x + delay(b, partial, scan, steps)
        reach *= 4
    return x


def materialised(b: Builder, x: Value, rank: int) -> Value:
    """Force `x` into memory, so that TensorRT does not recompute it for each reader. The cheapest
    way is to scatter its first element onto itself, since nothing is fused across a scatter."""
    first = b.Reshape(b.Slice(x, [0] * rank, [1] * rank), [1])
    return b.ScatterND(x, b.constant([[0] * rank], np.int64), first)


def chain_block(longest: int) -> int:
    return 8 if longest <= 256 else 16


def chained(b: Builder, x: Value, scan: Scan, longest: int) -> Value:
    """Scan strided rows of middling length: total small blocks, scan the totals, and then add
    along each block. Neighbouring threads read neighbouring rows. It takes no empty tensor."""
    axis, size = scan.axis, chain_block(longest)
    sizes = [b.size(x, index) for index in range(scan.rank)]
    length, before, after = sizes[axis], sizes[:axis], sizes[axis + 1 :]
    count = (length + (size - 1)) / size
    even = length.fact.value is not None and length.fact.value.item() % size == 0
    if not even:
        x = _pad(b, x, scan.rank, axis, count * size - length, at_end=True)
    blocks = b.Reshape(x, b.vector([*before, count, size, *after]))
    order = range(size)[::-1] if scan.reverse else range(size)
    terms = [b.slice(blocks, axis + 1, index, index + 1) for index in order]
    across = replace(scan, rank=scan.rank + 1, exclusive=True)
    totals = materialised(b, reduce(operator.add, terms), across.rank)
    most = -(-longest // size)
    carried = materialised(b, shifted_adds(b, totals, across, most, most > 64), across.rank)
    running = list(accumulate(terms[:-1] if scan.exclusive else terms, initial=carried))[-size:]
    joined = b.Concat(*(running[::-1] if scan.reverse else running), axis=axis + 1)
    y = b.Reshape(joined, b.vector([*before, count * size, *after]))
    return y if even else b.slice(y, axis, 0, length)


def _insist_on_length(b: Builder, x: Value, scan: Scan, longest: int) -> Value:
    """Add a Reshape that fails on a row above `longest`, which would be summed only in part."""
    limits = [longest if axis == scan.axis else END for axis in range(scan.rank)]
    return b.Reshape(x, b.at_most(b.Shape(x), b.constant(limits, np.int64)))


def even_block(length: int) -> int | None:
    """Find a block size that divides `length`, which saves the pass that padding costs."""
    sizes = (size for size in range(BLOCK // 4, BLOCK * 4 + 1) if length % size == 0)
    return min(sizes, key=lambda size: (size % 4 != 0, abs(size - BLOCK)), default=None)


def blocked(b: Builder, x: Value, scan: Scan) -> Value:
    """Scan a few long rows on the last axis in blocks, then add the scan of the blocks' totals."""
    last = scan.axis
    length = b.size(x, last)
    even = None if length.fact.value is None else even_block(int(length.fact.value.item()))
    if even:
        count, size = length / even, b.constant([even], np.int64)
    else:
        count = b.at_least((length + (BLOCK - 1)) / BLOCK, 1)
        size = b.at_least((length + (count * 8 - 1)) / (count * 8), 1) * 8  # aligned rows
        x = _pad(b, x, scan.rank, last, count * size - length, at_end=True)
    same = [0] * last
    blocks = b.Reshape(x, b.vector([*same, count, size]))
    sums = native(b, blocks, replace(scan, rank=scan.rank + 1, axis=last + 1))
    edge = (0, 1) if scan.reverse else (-1, END)
    totals = b.slice(sums, last + 1, *edge)
    if scan.exclusive:
        totals = totals + b.slice(blocks, last + 1, *edge)
    carried = native(b, totals, replace(scan, rank=scan.rank + 1, exclusive=True))
    y = b.Reshape(sums + carried, b.vector([*same, count * size]))
    return y if even else b.slice(y, last, 0, length)


def _pad(b: Builder, x: Value, rank: int, axis: int, count: Value | int, at_end: bool) -> Value:
    pads: list[Value | int] = [0] * (2 * rank)
    pads[axis + rank * at_end] = count
    return b.Pad(x, b.vector(pads))
