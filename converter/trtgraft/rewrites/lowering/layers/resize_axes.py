"""What a Resize does to each axis, and where in the input each output element lies."""

from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from trtgraft.graph.builder import Builder, CannotLowerError, Value
from trtgraft.graph.formulas.axes import element, known_size
from trtgraft.graph.formulas.exact_sizes import scaled_length
from trtgraft.rewrites.lowering.layers.shape_entries import entry, is_length_of

# A float32 scale of 2^-11 or more is a whole number of these.
_UNITS = 2**34


@dataclass(frozen=True)
class Stretch:
    """How a Resize changes one axis. Each Value is a vector with one element."""

    axis: int
    before: Value
    after: Value
    scale: Value  # float32
    crop: tuple[Value, Value] | None = None

    @property
    def known_scale(self) -> float | None:
        return None if self.scale.fact.value is None else float(self.scale.fact.value.item())


def transformation(b: Builder) -> str:
    default = "asymmetric" if b.surgery.opset < 11 else "half_pixel"
    return str(b.attribute("coordinate_transformation_mode", default))


def given(b: Builder, index: int) -> Value | None:
    """Return an optional input, or None if it is missing or an empty tensor."""
    value = b.optional(index)
    return None if value is None or value.fact.shape == (0,) else value


def resized_axes(b: Builder) -> list[int]:
    rank = b.rank(b.input(0))
    return [axis % rank for axis in b.attribute("axes", range(rank))]


def stretches(b: Builder) -> list[Stretch]:
    """Describe each axis that the node resizes, leaving out those known not to change."""
    x, axes = b.input(0), resized_axes(b)
    scales, sizes = given(b, 1 if b.surgery.opset < 11 else 2), given(b, 3)
    if sizes:
        found = [_to_size(b, axis, sizes, index) for index, axis in enumerate(axes)]
        found = _keep_aspect_ratio(b, found)
    elif scales:
        found = [_by_scale(b, a, b.size(x, a), entry(b, scales, i)) for i, a in enumerate(axes)]
    else:
        raise CannotLowerError("it has neither scales nor sizes; give it one of them")
    if transformation(b) == "tf_crop_and_resize" and (roi := given(b, 1)):
        ends = [element(b, roi.to(np.float32), index) for index in range(2 * len(axes))]
        found = [replace(s, crop=(ends[i], ends[i + len(axes)])) for i, s in enumerate(found)]
    elif not sizes or b.attribute("keep_aspect_ratio_policy", "stretch") != "stretch":
        found = _copying_same_sizes(b, [stretch for stretch in found if not _is_identity(stretch)])
    return [stretch for stretch in found if not _is_identity(stretch)]


def _copying_same_sizes(b: Builder, found: list[Stretch]) -> list[Stretch]:
    """Take a scale such as 1.1 for 1 if it changes no size, as ONNX Runtime and PyTorch do.

    With antialiasing that goes for each axis, and otherwise only for all of them together.
    """
    by_sizes = given(b, 3) is not None  # These are rounded, so a scale below 1 may keep one too.

    def copying(group: list[Stretch]) -> list[Stretch]:
        if not group or not (by_sizes or all(1 <= (s.known_scale or 1) < 2 for s in group)):
            return group
        is_copy = reduce(b.And, (b.Equal(s.before, s.after) for s in group))
        return [replace(s, scale=b.Where(is_copy, 1, s.scale)) for s in group]

    groups = [[stretch] for stretch in found] if b.attribute("antialias") else [found]
    return [stretch for group in groups for stretch in copying(group)]


def _is_identity(stretch: Stretch) -> bool:
    crop = [end.fact.value for end in stretch.crop or ()]
    whole = all(end is not None and end.item() == index for index, end in enumerate(crop))
    return stretch.known_scale == 1 and whole


def _by_scale(b: Builder, axis: int, before: Value, scale: Value) -> Stretch:
    if (known := scale.fact.value) is not None:
        return Stretch(axis, before, scaled_length(before, known.item()), scale)
    after = b.Floor(before.to(np.float32) * scale).to(np.int64)
    return Stretch(axis, before, after, _apart_from_sizes(scale))


def _to_size(b: Builder, axis: int, sizes: Value, index: int) -> Stretch:
    before, after = b.size(b.input(0), axis), entry(b, sizes, index)
    if is_length_of(b, sizes, index, b.input(0), axis):
        return Stretch(axis, before, before, b.constant([1], np.float32))
    if known_size(before) and known_size(after):
        return Stretch(axis, before, after, after.to(np.float32) / before.to(np.float32))
    # The cast rounds correctly, which a GPU's float division need not.
    units = after * (4 * _UNITS) / b.at_least(before, 1)
    return Stretch(axis, before, after, units.to(np.float32) * (0.25 / _UNITS))


def _keep_aspect_ratio(b: Builder, found: list[Stretch]) -> list[Stretch]:
    policy = b.attribute("keep_aspect_ratio_policy", "stretch")
    if policy == "stretch":
        return found
    scale = b.emit("Min" if policy == "not_larger" else "Max", *(s.scale for s in found))
    # Doubling is exact, and leaves no sum that could be fused with the product.
    sizes = [((s.before.to(np.float32) * (scale * 2)).to(np.int64) + 1) / 2 for s in found]
    scale = _apart_from_sizes(scale)
    return [replace(s, after=size, scale=scale) for s, size in zip(found, sizes, strict=True)]


def _apart_from_sizes(scale: Value) -> Value:
    """Pass a scale through an integer: the builder fails on a float that also sets a size."""
    if scale.fact.value is not None:
        return scale
    return (scale * float(_UNITS)).to(np.int64).to(np.float32) * (1 / _UNITS)


def coordinates(b: Builder, stretch: Stretch, exact: bool = False) -> Value:
    """Return each output's place in the input, as ONNX Runtime does. Use `exact` to round it."""
    mode, steps = transformation(b), b.arange(stretch.after)
    if mode in ("align_corners", "tf_crop_and_resize"):
        return _between_corners(b, stretch, steps.to(np.float32), exact)
    halves = steps * 2 if mode == "asymmetric" else steps * 2 + 1
    if exact:
        units = (stretch.scale * float(_UNITS)).to(np.int64)
        coarse, fine = _quotient(halves * (_UNITS // 2), units)
    else:
        coarse, fine = halves.to(np.float32) * 0.5 / stretch.scale, b.constant(0, np.float32)
    if mode == "half_pixel_symmetric":  # ONNX Runtime rounds this formula only once.
        middle = (stretch.before * 2).to(np.float32) * 0.25
        kept = stretch.after.to(np.float32) / (stretch.scale * 2 * middle)
        shift = middle * (1 - kept)
        rough = b.Round(shift * 2) * 0.5
        return coarse - 0.5 + rough + (fine + (shift - rough))
    place = coarse + fine if exact else coarse
    if mode in ("asymmetric", "tf_half_pixel_for_nn"):
        return place
    if mode == "half_pixel":
        return place - 0.5
    if mode == "pytorch_half_pixel":
        return b.Where(stretch.after > 1, place - 0.5, 0)
    raise CannotLowerError(f"ONNX has no coordinate_transformation_mode {mode!r}; correct it")


def _between_corners(b: Builder, stretch: Stretch, steps: Value, exact: bool) -> Value:
    last, gaps = (stretch.before - 1).to(np.float32), b.at_least(stretch.after - 1, 1)
    if stretch.crop is None:
        spread = steps * last
        if exact:
            return b.Add(*_quotient(spread.to(np.int64), gaps))
        return spread / gaps.to(np.float32)
    start, stop = stretch.crop
    spread = start * last + steps * (stop - start) * last / gaps.to(np.float32)
    cropped = b.Where(stretch.after > 1, spread, (start + stop) * 0.5 * last)
    # ONNX Runtime does not crop an axis whose size stays the same.
    return b.Where(b.Equal(stretch.after, stretch.before), steps, cropped)


def _quotient(top: Value, bottom: Value) -> tuple[Value, Value]:
    """Divide int64s into the nearest half and a remainder, as a GPU's division can be inexact."""
    halves = (top * 4 + bottom) / (bottom * 2)
    rest = (top * 2 - halves * bottom).to(np.float32) / (bottom * 2).to(np.float32)
    return halves.to(np.float32) * 0.5, rest
