"""References for the plugins that pool boxes, one box at a time."""

import math

import numpy as np

from trtgraft.core.arrays import Array
from trtgraft.rewrites.lowering.vendors.references.sampling import interpolate
from trtgraft.rewrites.rule import Attributes


def _shape(given: Attributes) -> tuple[int, int]:
    return given.get("output_height", 1), given.get("output_width", 1)


def _pooled(given: Attributes, image: Array, box: Array, is_centred: bool) -> Array:
    """Average the samples in each bin of a box that is already scaled to the image."""
    (start, stop), bins = (box - np.float32(0.5 * is_centred)).reshape(2, 2)[:, ::-1], _shape(given)
    extent = stop - start if is_centred else np.maximum(stop - start, 1)
    counts = [given.get("sampling_ratio") or math.ceil(extent[a] / bins[a]) for a in (0, 1)]
    if min(counts) < 1:
        return np.zeros((len(image), *bins))
    steps = [bins[a] * counts[a] for a in (0, 1)]
    lines = [start[a] + (np.arange(steps[a]) + 0.5) * extent[a] / steps[a] for a in (0, 1)]
    axes = list(zip(np.ix_(*lines), image.shape[1:], strict=True))
    samples = interpolate(image, [line.clip(0, size - 1) for line, size in axes])
    for line, size in axes:
        samples *= (line >= -1) & (line <= size)
    return np.asarray(samples.reshape(-1, bins[0], counts[0], bins[1], counts[1]).mean(axis=(2, 4)))


def roi_align(
    given: Attributes, x: Array, boxes: Array, images: Array | None = None
) -> list[Array]:
    images, boxes = (boxes[:, 0], boxes[:, 1:]) if images is None else (images, boxes)
    is_centred = given.get("aligned", given.get("coordinate_transformation_mode", 1))
    y = np.zeros((len(boxes), x.shape[1], *_shape(given)), x.dtype)
    for index, box in enumerate(boxes * np.float32(given.get("spatial_scale", 1))):
        y[index] = _pooled(given, x[int(images[index])], box, is_centred)
    return [y]


def pyramid_roi_align(given: Attributes, rois: Array, *maps: Array) -> list[Array]:
    y = np.zeros((len(rois), maps[0].shape[1], *_shape(given)), maps[0].dtype)
    for index, roi in enumerate(rois.astype(np.float32)):
        low, high = roi[1:3], roi[3:]
        size = np.sqrt(max((high - low).prod(), 0)) / given.get("finest_scale", 56)
        level = int(np.clip(np.floor(np.log2(size + 1e-6)), 0, len(maps) - 1))
        if (factor := given.get("roi_scale_factor", -1)) > 0:
            middle, reach = (low + high) / 2, (high - low + 1) * factor / 2 - 0.5
            low, high = middle - reach, middle + reach
        box = np.hstack([low, np.maximum(low, high)]) / np.float32(given["featmap_strides"][level])
        y[index] = _pooled(given, maps[level][int(roi[0])], box, given.get("aligned", 1))
    return [y]
