"""RoiAlign, for which the parser asks for a plugin, and crashes where there is none.

    a fixed sampling_ratio  ->  the weighted corners around each sample, reduced over each bin
    an adaptive average     ->  rows @ x @ columns', with each pixel's weight in each bin

The second form needs no size from the boxes, but its work grows with the feature map's area.
"""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from trtgraft.graph.builder import Builder, Value
from trtgraft.graph.formulas.axes import along, as_size, clamp, column, move_axis
from trtgraft.graph.formulas.exact_sizes import rounded_product
from trtgraft.graph.formulas.storage_types import widened
from trtgraft.rewrites.context import Outcome
from trtgraft.rewrites.lowering.layers.sampling import weighted_corners
from trtgraft.rewrites.rule import Rule, always

_NEARBY = 6  # Adaptive samples are over half a pixel apart, so fewer than this touch a pixel.


@dataclass(frozen=True)
class _Bins:
    """The bins into which each box is divided, along one axis of the image."""

    size: Value  # the image's length along this axis
    starts: Value  # [box, bin, 1]
    width: Value  # [box, 1, 1]
    samples: Value  # in each bin: [box, 1, 1], as floats

    def places(self, b: Builder, numbers: Value) -> tuple[Value, Value, Value]:
        """Return each sample's coordinate, whether it exists, and whether it is on the image."""
        places = self.starts + (numbers + 0.5) * self.width / b.at_least(self.samples, 1)
        size = self.size.to(places.dtype)
        inside = ~((places < -1) | (places > size))
        return clamp(b, places, 0, size - 1), numbers < self.samples, inside


def _bins(b: Builder, x: Value, axis: int) -> _Bins:
    default = "half_pixel" if b.surgery.opset >= 16 else "output_half_pixel"
    centred = b.attribute("coordinate_transformation_mode", default) == "half_pixel"
    boxes = (
        rounded_product(b.input(1).to(x.dtype), b.attribute("spatial_scale", 1.0)) - 0.5 * centred
    )
    start, stop = (b.unsqueeze(b.slice(boxes, 1, i, i + 1), 2) for i in (3 - axis, 5 - axis))
    extent = stop - start if centred else b.at_least(stop - start, 1)
    count = b.attribute("output_height" if axis == 2 else "output_width", 1)
    if ratio := b.attribute("sampling_ratio", 0):
        samples = b.constant([[[ratio]]], x.dtype)
    else:  # Divide integers, since a GPU's float division can miss a whole number.
        samples = ((b.Ceil(extent).to(np.int64) + (count - 1)) / count).to(x.dtype)
    starts = start + column(b, b.arange(count).to(x.dtype)) * (extent / count)
    return _Bins(b.size(x, axis), starts, extent / count, samples)


def _lower(b: Builder) -> Outcome:
    x, images = widened(b.input(0)), b.input(2).to(np.int64)
    rows, columns = _bins(b, x, 2), _bins(b, x, 3)
    if b.attribute("sampling_ratio", 0) or b.attribute("mode") == "max":
        y, why = _by_samples(b, x, images, rows, columns), "gathers and a reduction"
    else:
        y, why = _by_products(b, x, images, rows, columns), "two matrix products"
    return y.to(b.input(0).dtype), why


def _samples(b: Builder, bins: _Bins, axis: int) -> list[Value]:
    """Return the results of `_Bins.places`, shaped as [box, row, sample, column, sample]."""
    most = b.at_least(b.reduce("ReduceMax", bins.samples, [0, 1, 2]), 1)
    parts = bins.places(b, b.arange(as_size(b, most)).to(bins.width.dtype))
    return [b.unsqueeze(b.unsqueeze(part, axis), axis) for part in parts]


def _by_samples(b: Builder, x: Value, images: Value, rows: _Bins, columns: _Bins) -> Value:
    (down, tall, high), (across, wide, level) = _samples(b, rows, 3), _samples(b, columns, 1)
    terms = weighted_corners(b, x, along(b, images, 0, down), [down, across])
    inside, real = b.unsqueeze(high & level, -1), b.unsqueeze(tall & wide, -1)
    count = b.unsqueeze(b.Relu(rows.samples) * b.Relu(columns.samples), -1)
    if b.attribute("mode") == "max":  # ONNX takes the maximum of the weighted corners.
        values = b.Where(real, b.Where(inside, b.Max(*terms), 0), -np.inf)
        y = b.Where(count > 0, b.reduce("ReduceMax", values, [2, 4]), 0)
    else:
        y = b.reduce("ReduceSum", b.Where(inside, reduce(b.Add, terms), 0), [2, 4]) / count
    return move_axis(b, y, -1, 1)


def _weights(b: Builder, bins: _Bins) -> Value:
    """Return each pixel's weight in each bin's average, as [box, bin, pixel]."""
    pixels, samples = b.arange(bins.size).to(bins.width.dtype), b.at_least(bins.samples, 1)
    spacing = b.at_least(bins.width / samples, 0.5)
    first = b.at_least(b.Floor((pixels - 1 - bins.starts) / spacing - 0.5), 0)
    shares = []
    for step in range(_NEARBY):
        places, real, inside = bins.places(b, first + step)
        shares.append(b.Where(real & inside, b.Relu(1 - b.Abs(places - pixels)), 0))
    return reduce(b.Add, shares) / samples


def _by_products(b: Builder, x: Value, images: Value, rows: _Bins, columns: _Bins) -> Value:
    batch, channels, height, width = (b.size(x, axis) for axis in range(4))
    boxes, count = b.size(images, 0), b.size(rows.starts, 1)
    own = b.Equal(along(b, images, 0, x), column(b, b.arange(batch)))
    down = b.Where(own, b.unsqueeze(_weights(b, rows), 2), 0)
    table = b.reshape(move_axis(b, x, 1, 2), [batch * height, channels * width])
    strips = b.MatMul(b.reshape(down, [boxes * count, batch * height]), table)
    across = move_axis(b, _weights(b, columns), 1, 2)
    y = b.MatMul(b.reshape(strips, [boxes, count * channels, width]), across)
    return move_axis(b, b.reshape(y, [boxes, count, channels, b.size(across, 2)]), 2, 1)


RULES = (
    Rule(
        "roi-align",
        {"RoiAlign"},
        "Gathered samples, or two matrix products for an adaptive average.",
        _lower,
        always,
    ),
)
