"""MaxRoiPool: each bin gathers its pixels. The widest bin is a size computed from the boxes.

MaxRoiPool(x, boxes)  ->  ReduceMax(Gather(x, [box, row, pixel, column, pixel]))
"""

import numpy as np

from trtgraft.graph.builder import Builder, Value
from trtgraft.graph.formulas.axes import along, clamp, column, move_axis, product
from trtgraft.graph.formulas.exact_sizes import round_half_away, rounded_product
from trtgraft.graph.formulas.storage_types import widened
from trtgraft.rewrites.context import Outcome
from trtgraft.rewrites.rule import Rule

_UNITS = 2**36


def _pixels(b: Builder, x: Value, axis: int) -> tuple[Value, Value]:
    """Return each bin's pixels as [box, bin, pixel], padded with its last, and which have any."""
    boxes = rounded_product(widened(b.input(1)), b.attribute("spatial_scale", 1.0))
    boxes = round_half_away(boxes).to(np.int64)
    start, stop = (b.unsqueeze(b.slice(boxes, 1, i, i + 1), 2) for i in (4 - axis, 6 - axis))
    count, size = b.attribute("pooled_shape")[axis - 2], b.size(x, axis)
    # The cast rounds correctly, which a GPU's float division need not.
    width = (b.at_least(stop - start + 1, 1) * _UNITS / count).to(np.float32) * (1 / _UNITS)
    bins = column(b, b.arange(count)).to(np.float32)
    first, end = (
        clamp(b, start + edge.to(np.int64), 0, size)
        for edge in (b.Floor(bins * width), b.Ceil((bins + 1) * width))
    )
    widest = b.at_least(b.reduce("ReduceMax", end - first, [0, 1, 2]), 1)
    return b.at_least(b.at_most(first + b.arange(widest), end - 1), 0), first < end


def _lower(b: Builder) -> Outcome:
    x = b.input(0)
    (rows, tall), (columns, wide) = _pixels(b, x, 2), _pixels(b, x, 3)
    rows, columns = b.unsqueeze(b.unsqueeze(rows, 3), 3), b.unsqueeze(b.unsqueeze(columns, 1), 1)
    images = along(b, b.Gather(b.input(1), b.constant(0, np.int64), axis=1).to(np.int64), 0, rows)
    pixels = b.size(x, 0) * product(b, x, range(2, 4))
    table = b.reshape(move_axis(b, x, 1, -1), [pixels, b.size(x, 1)])
    taken = b.Gather(table, (images * b.size(x, 2) + rows) * b.size(x, 3) + columns)
    filled = b.unsqueeze(tall, 3) & b.unsqueeze(wide, 1)
    y = b.Where(filled, b.reduce("ReduceMax", taken, [2, 4]), 0)
    return move_axis(b, y, -1, 1), "gathers and a reduction"


RULES = (Rule("roi-pool", {"MaxRoiPool"}, "Gathers each bin, and takes its maximum.", _lower),)
