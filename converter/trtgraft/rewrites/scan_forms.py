"""Ways to compute one cumulative sum. Each is right for every length, zero included.

TensorRT's cumulative layer gives each row to one thread block. That is fast for many long,
contiguous rows, and these forms turn other shapes into that one, or avoid the layer.
"""

from dataclasses import dataclass, replace

import numpy as np

from trtgraft.graph.builder import END, Builder, Value

BLOCK = 8192


@dataclass(frozen=True)
class Scan:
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


def move_axis(b: Builder, x: Value, rank: int, source: int, destination: int) -> Value:
    order = [axis for axis in range(rank) if axis != source]
    order.insert(destination, source)
    return x if source == destination else b.Transpose(x, perm=order)


def flip(b: Builder, x: Value, axis: int) -> Value:
    return b.Slice(x, [-1], [-END], [axis], [-1])


def delay(b: Builder, x: Value, scan: Scan, steps: int) -> Value:
    """Move every element `steps` places in the scan's direction, and bring in zeros."""
    padded = _pad(b, x, scan.rank, scan.axis, steps, at_end=scan.reverse)
    start, stop = (steps, END) if scan.reverse else (0, -steps)
    return b.slice(padded, scan.axis, start, stop)


def shifted_adds(b: Builder, x: Value, scan: Scan, longest: int) -> Value:
    """For short rows: add delayed copies, in pointwise layers that TensorRT fuses."""
    if not (x.fact.shape and x.fact.shape[scan.axis] is not None):
        x = _insist_on_length(b, x, scan, longest)
    if scan.exclusive:
        x = delay(b, x, scan, 1)
    radix, reach = _radix(longest), 1
    while reach < longest:
        partial = x
        for steps in range(reach, min(radix * reach, longest), reach):
            x = x + delay(b, partial, scan, steps)
        reach *= radix
    return x


def _radix(longest: int) -> int:
    """Radix 4 fuses into one kernel; past this length, radix 2's two kernels are faster."""
    return 4 if longest <= 72 else 2


def _insist_on_length(b: Builder, x: Value, scan: Scan, longest: int) -> Value:
    """A free Reshape that fails on a longer row, which would otherwise be summed only in part."""
    sizes: list[Value | int] = [0] * scan.rank
    sizes[scan.axis] = b.at_most(b.size(x, scan.axis), longest)
    return b.Reshape(x, b.vector(sizes))


def even_block(length: int) -> int | None:
    """A block size that divides `length`, which saves the pass that padding costs."""
    sizes = (size for size in range(BLOCK // 4, BLOCK * 4 + 1) if length % size == 0)
    return min(sizes, key=lambda size: (size % 4 != 0, abs(size - BLOCK)), default=None)


def blocked(b: Builder, x: Value, scan: Scan) -> Value:
    """For a few long rows on the last axis: scan blocks, then add the scan of their totals."""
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
