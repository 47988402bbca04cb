"""Weights that are quantised in blocks and packed into bytes, as in language models.

MatMulNBits(x, packed, scales)  ->  MatMul(x, DequantizeLinear(int4 weights, scales))

With zero points, or other than four bits, the weights become a float constant.
"""

import ml_dtypes
import numpy as np

from trtgraft.core.arrays import Array
from trtgraft.graph.builder import Builder, CannotLowerError, Value
from trtgraft.graph.formulas.constants import weights
from trtgraft.graph.opsets.versions import OpsetTooOldError
from trtgraft.rewrites.context import Outcome
from trtgraft.rewrites.lowering.numeric.quantised.codes import IN_FLOAT
from trtgraft.rewrites.rule import Rule

_BLOCKS_OPSET = 21
# The values that the codes of bitsandbytes' two formats stand for.
_FP4 = [sign * size / 12 for sign in (1, -1) for size in (0, 0.0625, 8, 12, 4, 6, 2, 3)]
_NF4 = [
    *(-1, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.09105004, 0),
    *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1),
]


def _unpacked(packed: Array, bits: int) -> Array:
    """Unpack bytes into codes of `bits` bits along the last axis, lowest bits first."""
    if bits not in (2, 4, 8):
        raise CannotLowerError(f"it has {bits}-bit weights; quantise to 2, 4 or 8 bits")
    codes = (packed[..., None] >> np.arange(0, 8, bits, dtype=np.uint8)) & ((1 << bits) - 1)
    return np.asarray(codes.reshape(*packed.shape[:-1], -1))


def _constant(b: Builder, index: int, role: str) -> Array | None:
    return None if (x := b.optional(index)) is None else b.needs_constant(x, role)


def _matmul_weights(b: Builder) -> tuple[Value, str]:
    rows, columns, block = (b.attribute(name) for name in ("K", "N", "block_size"))
    bits = b.attribute("bits", 4)
    if b.attribute("weight_prepacked"):
        raise CannotLowerError("its weights are packed for one GPU; quantise without prepacking")
    codes = _unpacked(b.needs_constant(b.input(1), "weights").reshape(columns, -1), bits)[:, :rows]
    scales = b.needs_constant(b.input(2), "scales").reshape(columns, -1)
    zeros, groups = _constant(b, 3, "zero points"), _constant(b, 4, "group index")
    if zeros is None:
        zeros = np.full(scales.shape, 1 << (bits - 1))
    elif zeros.dtype == np.uint8:
        zeros = _unpacked(zeros.reshape(columns, -1), bits)[:, : scales.shape[1]]
    if bits == 4 and groups is None and np.all(zeros == 8) and not (rows % block or columns % 2):
        return _in_int4(b, codes.T, scales.T, block)
    groups = np.arange(rows) // block if groups is None else groups[:rows]
    offsets = zeros.reshape(scales.shape).astype(np.float32)[:, groups]
    values = (codes - offsets) * scales.astype(np.float32)[:, groups]
    return weights(b, values.T.astype(scales.dtype)), f"{bits}-bit weights, {IN_FLOAT}"


def _in_int4(b: Builder, codes: Array, scales: Array, block: int) -> tuple[Value, str]:
    if b.surgery.opset < _BLOCKS_OPSET:
        raise OpsetTooOldError(_BLOCKS_OPSET)
    stored = weights(b, (codes.astype(np.int8) - 8).astype(ml_dtypes.int4))
    w = b.DequantizeLinear(stored, weights(b, scales), axis=0, block_size=block)
    return w, "a product with INT4 weights"


def _matmul(b: Builder) -> Outcome:
    w, why = _matmul_weights(b)
    y = b.MatMul(b.input(0), w)
    return y + bias if (bias := b.optional(5)) else y, why


def _matmul_bnb4(b: Builder) -> Outcome:
    rows, columns = b.attribute("N"), b.attribute("K")
    packed = b.needs_constant(b.input(1), "weights").reshape(-1, 1)
    codes = _unpacked(packed, 4)[:, ::-1].reshape(-1)[: rows * columns]  # The high half is first.
    scales = b.needs_constant(b.input(2), "scales")
    factors = np.repeat(scales.astype(np.float32), b.attribute("block_size"))[: rows * columns]
    values = np.array(_NF4 if b.attribute("quant_type") else _FP4, np.float32)[codes] * factors
    w = values.reshape(rows, columns).astype(scales.dtype)
    y = b.MatMul(b.input(0), weights(b, w.T if b.attribute("transB", 1) else w))
    return y, f"4-bit weights, {IN_FLOAT}"


def _gather(b: Builder) -> Outcome:
    codes, scales = b.needs_constant(b.input(0), "table"), b.needs_constant(b.input(2), "scales")
    zeros, axis = _constant(b, 3, "zero points"), b.attribute("quantize_axis", 1)
    middle = 0
    if codes.dtype == np.uint8:
        bits = b.attribute("bits", 4)
        codes, middle = _unpacked(codes, bits), 1 << (bits - 1)
        zeros = None if zeros is None else _unpacked(zeros, bits)
    groups = np.arange(codes.shape[axis]) // b.attribute("block_size", 128)
    offsets = middle if zeros is None else zeros.astype(np.float32).take(groups, axis)
    values = (codes.astype(np.float32) - offsets) * scales.astype(np.float32).take(groups, axis)
    table = weights(b, values.astype(scales.dtype))
    return b.Gather(table, b.input(1), axis=b.attribute("gather_axis", 0)), f"a table, {IN_FLOAT}"


RULES = (
    Rule(
        "matmul-nbits",
        {"com.microsoft.MatMulNBits"},
        "Keeps symmetric 4-bit weights in INT4, and dequantises any others.",
        _matmul,
    ),
    Rule("matmul-bnb4", {"com.microsoft.MatMulBnb4"}, "Dequantises the weights.", _matmul_bnb4),
    Rule(
        "gather-blocks",
        {"com.microsoft.GatherBlockQuantized"},
        "Gathers from the dequantised table.",
        _gather,
    ),
)
