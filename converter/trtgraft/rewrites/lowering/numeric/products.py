"""Exact integer matrix products, from the float ones that TensorRT has.

MatMul(int64, int64)  ->  the sum over pairs of bytes of MatMul(float, float) * 256^n

A byte is exact even in TF32, and FP32 adds whole numbers exactly up to 2^24, so a long sum is cut
into blocks that are added as integers.
"""

import math
from typing import Any

import numpy as np

from trtgraft.graph.builder import Builder, Value
from trtgraft.graph.formulas.axes import sizes_of
from trtgraft.graph.formulas.storage_types import carried, is_integer
from trtgraft.rewrites.context import Outcome
from trtgraft.rewrites.lowering.numeric.bits import digits, wrapped
from trtgraft.rewrites.rule import Rule

EXACT_TERMS = 256  # This many products of two bytes sum to less than 2^24.
_SMALL_BROADCAST = 1 << 16


def exact_product(b: Builder, x: Value, y: Value) -> Value:
    """Return x @ y as int32, for FP32 operands that hold whole numbers from -255 to 255."""
    terms = (x.fact.shape or (None,))[-1]
    if terms is not None and terms <= EXACT_TERMS:
        return b.MatMul(x, y).to(np.int32)
    rows, columns = _as_matrices(b, x, y)
    rows = _swapped(b, _in_blocks(b, rows, -1), -3, -2)
    blocks = b.MatMul(rows, _in_blocks(b, columns, -2)).to(np.int32)
    return _without_unit_axes(b, b.reduce("ReduceSum", blocks, [-3]), x, y)


def _as_matrices(b: Builder, x: Value, y: Value) -> tuple[Value, Value]:
    return b.unsqueeze(x, 0) if b.rank(x) == 1 else x, b.unsqueeze(y, 1) if b.rank(y) == 1 else y


def _without_unit_axes(b: Builder, product: Value, x: Value, y: Value) -> Value:
    product = b.squeeze(product, -2) if b.rank(x) == 1 else product
    return b.squeeze(product, -1) if b.rank(y) == 1 else product


def _in_blocks(b: Builder, x: Value, axis: int) -> Value:
    """Split one axis into blocks of EXACT_TERMS elements, padding the last with zeros."""
    rank = b.rank(x)
    axis, length = axis % rank, b.size(x, axis % rank)
    count = (length + (EXACT_TERMS - 1)) / EXACT_TERMS
    pads: list[Value | int]
    pads = [*[0] * (rank + axis), count * EXACT_TERMS - length, *[0] * (rank - axis - 1)]
    sizes = sizes_of(b, x)
    parts: list[Value | int] = [*sizes[:axis], count, EXACT_TERMS, *sizes[axis + 1 :]]
    return b.reshape(b.Pad(x, b.vector(pads)), parts)


def _swapped(b: Builder, x: Value, one: int, other: int) -> Value:
    order = list(range(b.rank(x)))
    order[one], order[other] = order[other], order[one]
    return b.Transpose(x, perm=order)


def transposed(b: Builder, x: Value, wanted: Any = True) -> Value:
    return _swapped(b, x, -1, -2) if wanted else x


def _integer_product(b: Builder, x: Value, y: Value) -> Value:
    size, x, y = x.dtype.itemsize, carried(x), carried(y)
    shapes = x.fact.static_shape, y.fact.static_shape
    if shapes[0] and shapes[1] and math.prod(shapes[0]) * math.prod(shapes[1]) <= _SMALL_BROADCAST:
        rows, columns = _as_matrices(b, x, y)
        terms = b.unsqueeze(rows, -1) * b.unsqueeze(columns, -3)
        return _without_unit_axes(b, _wrapping_sum(b, terms), x, y)
    left, right = ([byte.to(np.float32) for byte in digits(z, 256, size)] for z in (x, y))
    parts: list[Value] = [
        exact_product(b, left[i], right[j]).to(x.dtype) * wrapped(256 ** (i + j), x.dtype)
        for i in range(size)
        for j in range(size - i)
    ]
    return sum(parts[1:], parts[0])


def _wrapping_sum(b: Builder, terms: Value) -> Value:
    """Sum high and low halves apart, since ONNX Runtime's ReduceSum loses bits of an int64."""
    unit = 1 << (4 * terms.dtype.itemsize)
    low = terms % unit
    high = (terms - low) / unit
    low, high = (b.reduce("ReduceSum", part.to(np.int64), [-2]) for part in (low, high))
    total: Value = high * unit + low
    return total.to(terms.dtype)


def _has_integers(b: Builder) -> bool:
    return is_integer(b.input(0).dtype)


def _lower(b: Builder) -> Outcome:
    if not _has_integers(b):
        return None, ""
    x, y = (transposed(b, b.input(i), b.attribute(f"trans{n}")) for i, n in enumerate("AB"))
    parts = [(_integer_product(b, x, y), b.attribute("alpha", 1.0))]
    if bias := b.optional(2):
        parts.append((carried(bias), b.attribute("beta", 1.0)))
    if all(factor.is_integer() for _, factor in parts):
        terms = [part if factor == 1 else part * int(factor) for part, factor in parts]
    else:
        terms = [part.to(np.float32) * factor for part, factor in parts]
    return sum(terms[1:], terms[0]).to(x.dtype), "an exact integer product"


RULES = (
    Rule(
        "integer-product",
        {"MatMul", "Gemm"},
        "Multiplies integers exactly: directly if small, else byte by byte in float products.",
        _lower,
        _has_integers,
    ),
)
