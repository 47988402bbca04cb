"""References for the plugins that interpolate an image."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from trtgraft.core.arrays import Array
from trtgraft.rewrites.rule import Attributes

Fold = Callable[[Array, int], Array]  # It moves indices beyond an axis of this length onto it.


def _tent(distance: Array) -> Any:
    return 1 - distance


def _cubic(d: Array) -> Any:
    return np.where(d <= 1, 1.25 * d**3 - 2.25 * d**2 + 1, -0.75 * (d**3 - 5 * d**2 + 8 * d - 4))


def interpolate(
    image: Array, places: Sequence[Array], is_cubic: bool = False, fold: Fold | None = None
) -> Array:
    """Sample [channel, *axes] at one array of places for each axis. Outside it is zero."""
    kernel, taps = (_cubic, (-1, 0, 1, 2)) if is_cubic else (_tent, (0, 1))
    total = np.zeros((len(image), *np.broadcast(*places).shape))
    for steps in itertools.product(taps, repeat=len(places)):
        weight, indices = np.ones(()), []
        for place, step, size in zip(places, steps, image.shape[1:], strict=True):
            index = np.floor(place) + step
            weight = weight * kernel(np.abs(place - index))
            index = fold(index, size) if fold else index
            weight = np.where((index >= 0) & (index < size), weight, 0)
            indices.append(np.nan_to_num(index).clip(0, size - 1).astype(int))
        total += image[(slice(None), *indices)] * weight
    return total


def _clamp(place: Array, size: int) -> Array:
    return place.clip(0, size - 1)


def grid_sampler(given: Attributes, x: Array, grid: Array) -> list[Array]:
    mode, padding = given.get("interpolation_mode", 0), given.get("padding_mode", 0)
    margin = 0 if given.get("align_corners") else 0.5

    def fold(place: Array, size: int) -> Array:
        if padding == 2 and (span := size - 1 + 2 * margin):
            place = span - np.abs((place + margin) % (2 * span) - span) - margin
        return _clamp(place, size) if padding else place

    def sample(image: Array, points: Array) -> Array:
        axes = list(zip(np.moveaxis(points, -1, 0)[::-1], image.shape[1:], strict=True))
        places = [(unit + 1) / 2 * (size - 1 + 2 * margin) - margin for unit, size in axes]
        if mode == 2:
            return interpolate(image, places, is_cubic=True, fold=fold)
        places = list(map(fold, places, image.shape[1:]))
        return interpolate(image, list(map(np.rint, places)) if mode == 1 else places)

    return [np.array(list(map(sample, x, grid.astype(float))), x.dtype)]


def bicubic(given: Attributes, x: Array) -> list[Array]:
    lines = []
    for size, factor in zip(x.shape[2:], np.broadcast_to(given["scale_factor"], 2), strict=True):
        count = int(size * factor)
        centres = (np.arange(count) + 0.5) / factor - 0.5
        lines.append(np.linspace(0, size - 1, count) if given.get("align_corners") else centres)
    places = np.meshgrid(*lines, indexing="ij")
    return [np.array([interpolate(image, places, True, _clamp) for image in x], x.dtype)]


def modulated_deform_conv(
    given: Attributes, x: Array, offsets: Array, mask: Array, w: Array, bias: Array | None = None
) -> list[Array]:
    stride, pad, gap = (
        np.ravel(given.get(name, default))[[0, -1]]
        for name, default in (("stride", 1), ("padding", 0), ("dilation", 1))
    )
    groups = given.get("groups", given.get("group", 1))
    sets = given.get("deform_groups", given.get("deformable_group", 1))
    kernel, size = w.shape[2:], offsets.shape[2:]
    offsets = offsets.reshape(len(x), sets, *kernel, 2, *size)
    mask = mask.reshape(len(x), sets, *kernel, *size)
    y = np.zeros((len(x), groups, len(w) // groups, np.prod(size)))
    for n, *tap in np.ndindex(len(x), *kernel):
        origin = np.indices(size) * stride[:, None, None] + (tap * gap - pad)[:, None, None]
        samples = [
            interpolate(part, [*(origin + offsets[(n, s, *tap)])]) * mask[(n, s, *tap)]
            for s, part in enumerate(np.split(x[n], sets))
        ]
        filters = w[(..., *tap)].reshape(groups, -1, w.shape[1])
        y[n] += filters @ np.reshape(samples, (groups, w.shape[1], -1))
    result = y.reshape(len(x), len(w), *size) + (0 if bias is None else bias[:, None, None])
    return [result.astype(x.dtype)]


def deform_conv(given: Attributes, x: Array, offsets: Array, *weights: Array) -> list[Array]:
    return modulated_deform_conv(given, x, offsets, np.ones_like(offsets[:, ::2]), *weights)


def deformable_attention(
    given: Attributes, values: Array, sizes: Array, starts: Array, points: Array, weights: Array
) -> list[Array]:
    y = np.zeros((*points.shape[:3], values.shape[3]))
    for n, head, level in np.ndindex(len(values), values.shape[2], len(sizes)):
        (height, width), start = sizes[level], starts[level]
        image = values[n, start : start + height * width, head].T.reshape(-1, height, width)
        across, down = np.moveaxis(points[n, :, head, level].astype(float), -1, 0)
        samples = interpolate(image, [down * height - 0.5, across * width - 0.5])
        y[n, :, head] += (samples * weights[n, :, head, level]).sum(axis=-1).T
    return [y.astype(values.dtype)]


def joined_deformable_attention(given: Attributes, *inputs: Array) -> list[Array]:
    (y,) = deformable_attention(given, *inputs)
    return [y.reshape(*y.shape[:2], y.shape[2] * y.shape[3])]
