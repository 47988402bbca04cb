"""References for the plugins that are simple layers."""

import ml_dtypes
import numpy as np

from trtgraft.core.arrays import Array
from trtgraft.rewrites.rule import Attributes


def gather_topk(given: Attributes, x: Array, indices: Array) -> list[Array]:
    rows = np.indices(indices.shape)[:-1]
    return [x[(*rows, indices)]]


def grid_priors(given: Attributes, anchors: Array, tall: Array, wide: Array) -> list[Array]:
    down, across = np.indices((len(tall), len(wide))).reshape(2, -1, 1)
    shifts = np.tile(np.hstack([across * given["stride_w"], down * given["stride_h"]]), 2)
    return [(shifts[:, None] + anchors).reshape(-1, 4).astype(anchors.dtype)]


def grouped_norm(x: Array, groups: int, epsilon: float, scale: Array, bias: Array) -> Array:
    """Standardise groups of channels, which are on axis 1, and then scale and shift each one."""
    rows = x.reshape(len(x), groups, -1).astype(float)
    rows = (rows - rows.mean(2, keepdims=True)) / np.sqrt(rows.var(2, keepdims=True) + epsilon)
    y = rows.reshape(*x.shape[:2], -1) * np.reshape(scale, (-1, 1)) + np.reshape(bias, (-1, 1))
    return np.asarray(y.reshape(x.shape))


def instance_norm(given: Attributes, x: Array, *weights: Array) -> list[Array]:
    scale, bias = weights or (given["scales"], given["bias"])
    y = grouped_norm(x, x.shape[1], given.get("epsilon", 1e-5), scale, bias)
    y = np.where(y < 0, y * given.get("alpha", 0), y) if given.get("relu") else y
    return [y.astype(x.dtype)]


def group_norm(given: Attributes, x: Array, scale: Array, bias: Array) -> list[Array]:
    y = grouped_norm(x, given.get("num_groups", 1), given.get("eps", 1e-5), scale, bias)
    return [y.astype(x.dtype)]


def softmax(scores: Array) -> Array:
    powers = np.exp(scores - scores.max(-1, keepdims=True))
    return np.asarray(powers / powers.sum(-1, keepdims=True))


def attention(given: Attributes, q: Array, k: Array, v: Array, *mask: Array) -> list[Array]:
    shares = softmax(q.astype(float) @ k.swapaxes(-1, -2) / np.sqrt(q.shape[-1]) + sum(mask))
    return [(shares @ v).astype(q.dtype), shares.astype(q.dtype)]


def _spread(given: Attributes, scale: Array, x: Array) -> Array:
    later = x.ndim - 1 - given.get("axis", 1) % x.ndim
    return scale.reshape(-1, *[1] * later) if scale.size > 1 else scale.reshape(())


def quantise_fp8(given: Attributes, x: Array, scale: Array) -> list[Array]:
    """Return the codes as floats, since ONNX Runtime takes no FP8 array from NumPy."""
    steps = (x.astype(np.float32) / _spread(given, scale, x)).clip(-448, 448)
    return [steps.astype(ml_dtypes.float8_e4m3fn).astype(np.float32)]


def dequantise_fp8(given: Attributes, codes: Array, scale: Array) -> list[Array]:
    return [(codes.astype(np.float32) * _spread(given, scale, codes)).astype(scale.dtype)]
