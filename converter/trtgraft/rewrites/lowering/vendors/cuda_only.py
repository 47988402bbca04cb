"""ONNX Runtime's operators that run only on its GPU providers, as its optimisers write them.

GroupNorm<activation=1>(x, gamma, beta)  ->  SiLU of a group normalisation, with channels last
Rfft(x)                                  ->  the matrix products of a one-sided DFT
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from trtgraft.graph.builder import END, Builder, CannotLowerError, Value
from trtgraft.graph.formulas.axes import along, as_size, column, move_axis
from trtgraft.graph.formulas.constants import weights
from trtgraft.graph.formulas.normalise import group_norm
from trtgraft.rewrites.context import Outcome
from trtgraft.rewrites.lowering.layers.fourier import dft
from trtgraft.rewrites.lowering.numeric.fused.activations import gelu, tanh_gelu
from trtgraft.rewrites.lowering.numeric.quantised.products import convolve
from trtgraft.rewrites.lowering.vendors.references import cuda_only as references
from trtgraft.rewrites.rule import Reference, Rule, always

Lower = Callable[[Builder], Outcome]
_WHY = "taken apart into standard operators"


def _group_norm(b: Builder) -> Outcome:
    total, is_last = b.input(0), b.attribute("channels_last", 1)
    axis = b.rank(total) - 1 if is_last else 1
    if skip := b.optional(3):
        if b.rank(skip) == 2:
            skip = b.unsqueeze(b.unsqueeze(skip, 1), 1) if is_last else along(b, skip, 1, total)
        total = total + skip
    if bias := b.optional(4):
        total = total + along(b, bias, axis, total)
    x = move_axis(b, total, axis, 1)
    gamma, beta = (along(b, b.input(index).to(x.dtype), 1, x) for index in (1, 2))
    y = group_norm(b, x, b.attribute("groups"), b.attribute("epsilon", 1e-5)) * gamma + beta
    y = y * b.Sigmoid(y) if b.attribute("activation") else y
    return [move_axis(b, y, 1, axis), total], _WHY


def _conv(b: Builder) -> Outcome:
    w, values = b.input(1), b.known(b.input(1))
    w = move_axis(b, w, -1, 1) if values is None else weights(b, np.moveaxis(values, -1, 1))
    return move_axis(b, convolve(b, move_axis(b, b.input(0), -1, 1), w, b.optional(2)), 1, -1), _WHY


def _bias_add(b: Builder) -> Outcome:
    return b.input(0) + b.input(1) + b.input(2), _WHY


def _split_gelu(b: Builder) -> Outcome:
    x = b.input(0) + b.input(1)
    half = b.size(b.input(1), 0) / 2
    return b.slice(x, -1, 0, half) * gelu(b.slice(x, -1, half, END)), _WHY


def _gemm_gelu(b: Builder) -> Outcome:
    y = b.MatMul(b.input(0), b.input(1))
    return tanh_gelu(y + bias if (bias := b.optional(2)) else y), _WHY


def _position_bias(b: Builder) -> Outcome:
    """Look up T5's bias by distance: near ones have a bucket each, and far ones share."""
    table, far = b.input(0), b.attribute("max_distance")
    if table.fact.static_shape is None:
        raise CannotLowerError("its table's shape is dynamic", "export the table as a constant")
    buckets, heads = table.fact.static_shape
    each_way = buckets // 2 if b.attribute("is_bidirectional") else buckets
    near = each_way // 2
    growth = np.log(np.arange(near, far + 1, dtype=np.float32) / near) / math.log(far / near)
    shared = np.minimum(near + (growth * (each_way - near)).astype(np.int64), each_way - 1)
    behind = np.concatenate([np.arange(near), shared])
    ahead = behind[1:] + each_way if each_way < buckets else behind[1:] * 0
    queries, keys = (b.arange(as_size(b, b.input(index))) for index in (1, 2))
    offsets = b.at_least(b.at_most(keys - column(b, queries), far), -far) + far
    chosen = b.Gather(b.constant(np.concatenate([behind[::-1], ahead]), np.int64), offsets)
    # The table's data is stored head by head, though its shape says otherwise.
    return b.Gather(b.reshape(table, [1, heads, buckets]), chosen, axis=2), "a look-up by distance"


def _signal_axes(b: Builder, x: Value) -> range:
    """Return the axes to transform, of a tensor whose last axis holds the parts of a number."""
    if b.attribute("normalized") or not b.attribute("onesided", 1):
        raise CannotLowerError(
            "ONNX Runtime defines it only one-sided and unscaled", "export a DFT"
        )
    return range(b.rank(x) - 1 - b.attribute("signal_ndim", 1), b.rank(x) - 1)


def _rfft(b: Builder) -> Outcome:
    y = b.unsqueeze(b.input(0), -1)
    for number, axis in enumerate(reversed(_signal_axes(b, y))):
        y = dft(b, y, axis, inverse=False, onesided=number == 0)
    return y, "matrix products"


def _irfft(b: Builder) -> Outcome:
    y = b.input(0)
    for axis in (axes := _signal_axes(b, y)):
        y = dft(b, y, axis, inverse=True, onesided=axis == axes[-1])
    return b.squeeze(y, -1), "matrix products"


def _complex_product(b: Builder, sign: int) -> Outcome:
    p, q, r, s = (b.slice(b.input(i), -1, part, part + 1) for i in (0, 1) for part in (0, 1))
    return b.Concat(p * r - q * s * sign, q * r + p * s * sign, axis=-1), _WHY


_OPERATORS: dict[str, tuple[Lower, Reference]] = {
    "GroupNorm": (_group_norm, references.group_norm),
    "SkipGroupNorm": (_group_norm, references.group_norm),
    "NhwcConv": (_conv, references.conv),
    "BiasAdd": (_bias_add, references.bias_add),
    "BiasSplitGelu": (_split_gelu, references.split_gelu),
    "GemmFastGelu": (_gemm_gelu, references.gemm_gelu),
    "RelativePositionBias": (_position_bias, references.position_bias),
    "Rfft": (_rfft, references.rfft),
    "Irfft": (_irfft, references.irfft),
    "ComplexMul": (partial(_complex_product, sign=1), references.complex_product),
    "ComplexMulConj": (partial(_complex_product, sign=-1), references.conjugate_product),
}
RULES = tuple(
    Rule(
        "cuda-only", {f"com.microsoft.{op}"}, "Standard operators.", lower, always, reference=check
    )
    for op, (lower, check) in _OPERATORS.items()
)
