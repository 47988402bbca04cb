"""References for the operators that ONNX Runtime has only on a GPU."""

import math

import numpy as np
import onnx

from trtgraft.core.arrays import Array
from trtgraft.graph.ort import evaluate
from trtgraft.rewrites.lowering.vendors.references.layers import grouped_norm
from trtgraft.rewrites.rule import Attributes


def _in_onnx_runtime(op: str, *inputs: Array, **attributes: object) -> Array:
    names = [f"x{index}" for index in range(len(inputs))]
    node = onnx.helper.make_node(op, names, ["y"], **attributes)  # type: ignore[arg-type]
    if (results := evaluate(node, [x.astype(np.float32) for x in inputs], 20)) is None:
        raise ValueError(f"its inputs do not suit a {op}")
    return results[0]


def group_norm(
    given: Attributes, x: Array, gamma: Array, beta: Array, *addends: Array | None
) -> list[Array]:
    axis = -1 if given.get("channels_last", 1) else 1
    total = np.moveaxis(x.astype(float), axis, 1)
    for addend in (addend for addend in addends if addend is not None):
        total = total + (
            np.moveaxis(addend, axis, 1) if addend.ndim == 4 else addend[..., None, None]
        )
    y = grouped_norm(total, given["groups"], given.get("epsilon", 1e-5), gamma, beta)
    y = y / (1 + np.exp(-y)) if given.get("activation") else y
    return [np.moveaxis(result, 1, axis).astype(x.dtype) for result in (y, total)]


def conv(given: Attributes, x: Array, w: Array, *bias: Array) -> list[Array]:
    y = _in_onnx_runtime("Conv", np.moveaxis(x, -1, 1), np.moveaxis(w, -1, 1), *bias, **given)
    return [np.moveaxis(y, 1, -1).astype(x.dtype)]


def bias_add(given: Attributes, x: Array, bias: Array, skip: Array) -> list[Array]:
    return [x + bias + skip]


def split_gelu(given: Attributes, x: Array, bias: Array) -> list[Array]:
    left, right = np.split(x + bias, 2, axis=-1)
    return [(left * _in_onnx_runtime("Gelu", right)).astype(x.dtype)]


def gemm_gelu(given: Attributes, x: Array, w: Array, *bias: Array) -> list[Array]:
    product = x.astype(np.float32) @ w + sum(bias)
    return [_in_onnx_runtime("Gelu", product, approximate="tanh").astype(x.dtype)]


def position_bias(given: Attributes, table: Array, queries: Array, keys: Array) -> list[Array]:
    offsets, count = np.arange(keys.item()) - np.arange(queries.item())[:, None], len(table)
    if given.get("is_bidirectional"):
        count //= 2
        first, distance = (offsets > 0) * count, np.abs(offsets)
    else:
        first, distance = offsets * 0, np.maximum(-offsets, 0)
    near = count // 2
    ratio = np.maximum(distance, near).astype(np.float32) / near
    far = near + (np.log(ratio) / math.log(given["max_distance"] / near) * (count - near)).astype(
        int
    )
    buckets = first + np.where(distance < near, distance, np.minimum(far, count - 1))
    return [table.reshape(1, -1, len(table))[:, :, buckets]]


def _complex(x: Array) -> Array:
    return np.asarray(x[..., 0].astype(float) + 1j * x[..., 1].astype(float))


def _parts(z: Array, like: Array) -> list[Array]:
    return [np.stack([z.real, z.imag], axis=-1).astype(like.dtype)]


def rfft(given: Attributes, x: Array) -> list[Array]:
    return _parts(np.fft.rfftn(x.astype(float), axes=range(-given.get("signal_ndim", 1), 0)), x)


def irfft(given: Attributes, x: Array) -> list[Array]:
    return [np.fft.irfftn(_complex(x), axes=range(-given.get("signal_ndim", 1), 0)).astype(x.dtype)]


def complex_product(given: Attributes, x: Array, y: Array) -> list[Array]:
    return _parts(_complex(x) * _complex(y), x)


def conjugate_product(given: Attributes, x: Array, y: Array) -> list[Array]:
    return _parts(_complex(x) * _complex(y).conj(), x)
