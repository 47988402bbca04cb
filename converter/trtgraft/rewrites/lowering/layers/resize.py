"""Resize, one axis at a time.

    nearest:             Gather(x, round(place))
    linear:              Gather(x, low) * (1 - t) + Gather(x, low + 1) * t
    cubic, antialiased:  ReduceSum(Gather(x, taps) * weights)

A filter widens as the output shrinks, so the work stays in proportion to the input.
"""

import numpy as np

from trtgraft.core.arrays import is_float
from trtgraft.graph.analysis.flow import ancestors
from trtgraft.graph.builder import Builder, CannotLowerError, Value
from trtgraft.graph.formulas.axes import along, ceil_div, clamp, column, known_size, take, within
from trtgraft.graph.formulas.storage_types import widened
from trtgraft.graph.opsets.upgrade import may_round_up
from trtgraft.graph.opsets.versions import OLDEST_OPSET, OpsetTooOldError
from trtgraft.graph.surgery import producer
from trtgraft.rewrites.context import Outcome
from trtgraft.rewrites.lowering.layers.resize_axes import (
    Stretch,
    coordinates,
    given,
    stretches,
    transformation,
)
from trtgraft.rewrites.rule import Rule

_TIE = 1e-6  # ONNX Runtime treats a fraction this close to 0.5 as a tie.
_LAYER_AXES = {"linear": 3, "cubic": 2}  # The layer interpolates only this many inner axes.


def resize_by_gathers(b: Builder) -> Value:
    """Compute any Resize node with gathers, whether its sizes are static or dynamic."""
    x, mode = b.input(0), b.attribute("mode", "nearest")
    if mode not in ("nearest", "linear", "cubic"):
        raise CannotLowerError(f"ONNX has no Resize mode {mode!r}; correct it")
    filtered = mode == "cubic" or b.attribute("antialias", 0)
    resample = _nearest if mode == "nearest" else _filter if filtered else _linear
    found = stretches(b)[::-1]
    places = [coordinates(b, stretch, exact=mode == "nearest") for stretch in found]
    y = x if mode == "nearest" else widened(x) if is_float(x.dtype) else x.to(np.float32)
    for stretch, place in zip(found, places, strict=True):
        y = resample(b, y, stretch, place)
        if resample is _filter and not is_float(x.dtype):
            y = clamp(b, b.Floor(y + 0.5), np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    for stretch, place in zip(found, places, strict=True):
        if stretch.crop:
            outside = (place < 0) | (place > (stretch.before - 1).to(np.float32))
            fill = b.attribute("extrapolation_value", 0.0)
            y = b.Where(along(b, outside, stretch.axis, y), fill, y)
    return y.to(x.dtype)


def _nearest(b: Builder, x: Value, stretch: Stretch, place: Value) -> Value:
    rounding, low = b.attribute("nearest_mode", "round_prefer_floor"), b.Floor(place)
    if rounding == "floor":
        index = low
    elif rounding == "ceil":
        index = b.Ceil(place)
    else:
        half = 0.5 + _TIE if rounding == "round_prefer_floor" else 0.5 - _TIE
        index = b.Where(place - low > half, low + 1, low)
    return take(b, x, stretch.axis, index.to(np.int64))


def _linear(b: Builder, x: Value, stretch: Stretch, place: Value) -> Value:
    place = clamp(b, place, 0, (stretch.before - 1).to(np.float32))
    low = b.Floor(place)
    share = along(b, place - low, stretch.axis, x).to(x.dtype)
    left, right = (take(b, x, stretch.axis, low.to(np.int64) + step) for step in (0, 1))
    return left * (1 - share) + right * share


def _filter(b: Builder, x: Value, stretch: Stretch, place: Value) -> Value:
    cubic = b.attribute("mode") == "cubic"
    squeeze = b.at_most(stretch.scale, 1) if b.attribute("antialias", 0) else b.constant([1], "f")
    reach = _reach(b, stretch, squeeze, 2 if cubic else 1)
    taps = column(b, b.Floor(place).to(np.int64)) + (b.arange(reach * 2) + 1 - reach)
    distance = b.Abs(taps.to(np.float32) - column(b, place)) * squeeze
    weights = _cubic_weights(b, distance) if cubic else b.Relu(1 - distance)
    if b.attribute("exclude_outside", 0):
        weights = b.Where(within(taps, stretch.before), weights, 0)
    total = b.reduce("ReduceSum", weights, [1], keep=True)
    weights = weights / b.Where(b.Abs(total) > 0, total, 1)
    taken = take(b, x, stretch.axis, taps)
    weighted = taken * along(b, weights.to(x.dtype), stretch.axis + 1, taken)
    return b.reduce("ReduceSum", weighted, [stretch.axis + 1])


def _reach(b: Builder, stretch: Stretch, squeeze: Value, radius: int) -> Value:
    """Return an upper bound on the number of taps that the filter covers on each side."""
    if squeeze.fact.value is not None and stretch.known_scale:
        return b.Ceil(radius / squeeze).to(np.int64)
    halves = b.at_least(stretch.after * 2 - 1, 1)  # the size may have been rounded up
    widest = b.at_least(ceil_div(stretch.before * (2 * radius), halves), radius)
    # The count is kept dynamic on purpose. With a constant, the builder unrolls the taps of every
    # axis into one kernel, which takes minutes to compile.
    return widest if squeeze.fact.value is None else b.at_most(widest, radius)


def _cubic_weights(b: Builder, d: Value) -> Value:
    """Evaluate Keys's cubic kernel, factored so that it is exactly 0 at distances 1 and 2."""
    a = b.attribute("cubic_coeff_a", -0.75)
    near = (d - 1) * ((d * (a + 2) - 1) * d - 1)
    far = (d - 1) * (d - 2) * (d - 2) * a
    return b.Where(d < 1, near, b.Where(d < 2, far, 0))


def _mishandled(b: Builder) -> bool:
    x, mode = b.input(0), b.attribute("mode", "nearest")
    rank = b.rank(x)
    if b.surgery.opset < OLDEST_OPSET:
        return _old_form_is_mishandled(b)
    if mode != "nearest" and (transformation(b) == "tf_half_pixel_for_nn" or not is_float(x.dtype)):
        return True
    scales = None if given(b, 3) else given(b, 2)
    if scales is not None and not _sizes_imply_scales(b, scales):
        return True
    outer = rank - _LAYER_AXES.get(mode, rank)
    return outer > 0 and _changes_outer_axes(b, outer)


def _old_form_is_mishandled(b: Builder) -> bool:
    if b.node.op == "Resize" and may_round_up(b, b.input(1)):
        return True
    return not _sizes_imply_scales(b, b.optional(1) or b.constant(b.attribute("scales"), "f"))


def _sizes_imply_scales(b: Builder, scales: Value) -> bool:
    """Is each scale the exact ratio of the sizes? TensorRT uses that ratio; ONNX, the scale."""
    if transformation(b) == "align_corners":
        return True
    if scales.fact.value is None:  # Exporters turn a wanted size into a scale by a division.
        return any(producer(tensor, "Div") for tensor in ancestors([scales.tensor]))
    shape = b.input(0).fact.shape or ()
    sizes = [shape[axis] or 1 for axis in b.attribute("axes", range(len(shape)))]
    return all(
        float(np.float32(size) * scale).is_integer()
        for size, scale in zip(sizes, scales.fact.value, strict=False)
    )


def _changes_outer_axes(b: Builder, outer: int) -> bool:
    return any(s.axis < outer and known_size(s.before) and s.known_scale for s in stretches(b))


def _lower(b: Builder) -> Outcome:
    if b.surgery.opset < OLDEST_OPSET:  # Raising the opset turns Upsample into a full Resize.
        raise OpsetTooOldError(OLDEST_OPSET)
    return resize_by_gathers(b), "gathers and arithmetic, one axis at a time"


RULES = (
    Rule(
        "resize",
        {"Resize", "Upsample"},
        "Antialiasing, crops, aspect-ratio policies and fractional sizes, by gathers on each axis.",
        _lower,
        _mishandled,
    ),
)
