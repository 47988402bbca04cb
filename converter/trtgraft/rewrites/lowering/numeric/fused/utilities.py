"""ONNX Runtime's stand-ins for operators that the standard lacks, or lacked when they were added.

CDist(a, b)             ->  Sqrt(ReduceSum((a - b)^2)), for each pair of rows
UnfoldTensor<size>(x)   ->  Gather(x, each window's places)
CropAndResize(x, boxes) ->  the weighted corners around each sample
"""

from functools import reduce

import numpy as np

from trtgraft.graph.builder import Builder, Value
from trtgraft.graph.formulas.axes import along, column, element, move_axis
from trtgraft.graph.formulas.storage_types import widened
from trtgraft.rewrites.context import Outcome
from trtgraft.rewrites.lowering.layers.matrices import inverse
from trtgraft.rewrites.lowering.layers.sampling import weighted_corners
from trtgraft.rewrites.rule import Rule, always

_STANDARD = "the standard operator"
_NEW_GRID_MODES = 20


def _grid_sample(b: Builder) -> Outcome:
    mode = b.attribute("mode", "bilinear")
    mode = mode.removeprefix("bi") if b.surgery.opset >= _NEW_GRID_MODES else mode
    same = {name: b.attribute(name) for name in ("padding_mode", "align_corners")}
    return b.GridSample(*b.inputs(), mode=mode, **same), _STANDARD


def _pad(b: Builder) -> Outcome:
    fill = (given := b.optional(2)) and b.scalar(given)
    return b.Pad(b.input(0), b.reshape(b.input(1), [-1]), fill, mode=b.attribute("mode")), _STANDARD


def _range(b: Builder) -> Outcome:
    step = b.optional(2) or b.constant(1, b.input(0).dtype)
    return b.Range(*map(b.scalar, (b.input(0), b.input(1), step))), _STANDARD


def _expand_dims(b: Builder) -> Outcome:
    return b.unsqueeze(b.input(0), b.needs_constant(b.input(1), "axis").item()), _STANDARD


def _inverse(b: Builder) -> Outcome:
    return inverse(b, widened(b.input(0))).to(b.input(0).dtype), "Gauss-Jordan elimination"


def _distances(b: Builder) -> Outcome:
    gaps = b.unsqueeze(b.input(0), 1) - b.input(1)
    squares = b.reduce("ReduceSum", gaps * gaps, [2])
    return b.Sqrt(squares) if b.attribute("metric") == "euclidean" else squares, "a broadcast sum"


def _unfold(b: Builder) -> Outcome:
    x, size, step = b.input(0), b.attribute("size"), b.attribute("step", 1)
    axis = b.attribute("dim", -1) % b.rank(x)
    taps = column(b, b.arange((b.size(x, axis) - size) / step + 1) * step) + b.arange(size)
    return move_axis(b, b.Gather(x, taps, axis=axis), axis + 1, -1), "a gather"


def _crop_places(b: Builder, x: Value, axis: int) -> tuple[Value, Value]:
    """Return where each box samples one axis, as [box, sample], and which are on the image."""
    count, last = element(b, b.input(3).to(np.int64), axis), (b.size(x, axis + 2) - 1).to(x.dtype)
    start, stop = (b.slice(b.input(1).to(x.dtype), 1, i, i + 1) for i in (axis, axis + 2))
    steps, gaps = b.arange(count), b.at_least(count - 1, 1).to(x.dtype)
    places = start * last + steps.to(x.dtype) * ((stop - start) * last / gaps)
    places = b.Where(steps < count - 1, places, stop * last)
    places = b.Where(count > 1, places, (start + stop) * 0.5 * last)
    inside = (places >= 0) & (places <= last)
    return b.Floor(places + 0.5) if b.attribute("mode") == "nearest" else places, inside


def _crop_and_resize(b: Builder) -> Outcome:
    x = widened(b.input(0))
    down, high = (b.unsqueeze(part, 2) for part in _crop_places(b, x, 0))
    across, level = (b.unsqueeze(part, 1) for part in _crop_places(b, x, 1))
    images = along(b, b.input(2).to(np.int64), 0, down)
    y = reduce(b.Add, weighted_corners(b, x, images, [down, across]))
    y = b.Where(b.unsqueeze(high & level, 3), y, b.attribute("extrapolation_value", 0.0))
    return move_axis(b, y, -1, 1).to(b.input(0).dtype), "gathers and a weighted sum"


RULES = tuple(
    Rule("vendor-utility", {f"com.microsoft.{op}"}, "Standard operators.", lower, always)
    for op, lower in {
        "CDist": _distances,
        "CropAndResize": _crop_and_resize,
        "ExpandDims": _expand_dims,
        "GridSample": _grid_sample,
        "Inverse": _inverse,
        "Pad": _pad,
        "Range": _range,
        "UnfoldTensor": _unfold,
    }.items()
)
