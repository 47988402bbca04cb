"""Small formulas along one axis, which several families share."""

from typing import Any

import numpy as np

from trtgraft.core.arrays import is_float
from trtgraft.graph.builder import Builder, Operand, Value


def known_size(size: Value) -> int | None:
    return None if size.fact.value is None else int(size.fact.value.item())


def as_size(b: Builder, count: Value) -> Value:
    """Turn a scalar of any integer type into an int64 vector of one element."""
    return b.reshape(count.to(np.int64), [1])


def element(b: Builder, vector: Value, index: int) -> Value:
    """Return one entry of a vector, as a vector of one element."""
    return b.Gather(vector, [index])


def ceil_div(count: Value, step: Value | int) -> Value:
    return (count + (step - 1)) / step


def column(b: Builder, vector: Value) -> Value:
    return b.unsqueeze(vector, 1)


def along(b: Builder, values: Value, axis: int, x: Value) -> Value:
    """Shape `values` to broadcast against `x`, with its last axis on `axis`."""
    for _ in range(b.rank(x) - 1 - axis):
        values = b.unsqueeze(values, -1)
    return values


def clamp(b: Builder, x: Value, low: Operand, high: Operand) -> Value:
    return b.at_most(b.at_least(x, low), high)


def take(b: Builder, x: Value, axis: int, index: Value) -> Value:
    """Gather, where an index past either end reads that end."""
    return b.Gather(x, clamp(b, index, 0, b.size(x, axis) - 1), axis=axis)


def take_or(b: Builder, x: Value, axis: int, index: Value, valid: Value, fill: Any) -> Value:
    """Gather where `valid`, and `fill` elsewhere."""
    if valid.fact.value is not None and valid.fact.value.all():
        return b.Gather(x, index, axis=axis)
    taken = b.Gather(x, b.Where(valid, index, 0), axis=axis)
    return b.Where(along(b, valid, axis + b.rank(index) - 1, taken), taken, fill)


def from_start(index: Value, size: Value | int) -> Value:
    """Resolve negative indices, which count from the end."""
    return index.builder.Where(index < 0, index + size, index)


def within(index: Value, size: Value | int) -> Value:
    return (index > -1) & (index < size)


def move_axis(
    b: Builder, x: Value, source: int, destination: int, rank: int | None = None
) -> Value:
    """Move one axis to another place. Pass `rank` where inference does not know it."""
    rank = rank or b.rank(x)
    order = [axis for axis in range(rank) if axis != source % rank]
    order.insert(destination % rank, source % rank)
    return x if order == sorted(order) else b.Transpose(x, perm=order)


def volume(b: Builder, sizes: list[Value]) -> Value:
    total = b.constant([1], np.int64)
    for size in sizes:
        total = total * size
    return total


def sizes_of(b: Builder, x: Value) -> list[Value]:
    return [b.size(x, axis) for axis in range(b.rank(x))]


def flatten(b: Builder, x: Value) -> Value:
    return x if b.rank(x) == 1 else b.reshape(x, [volume(b, sizes_of(b, x))])


def product(b: Builder, x: Value, axes: range) -> Value:
    """Return the number of elements that these axes span, as a vector of one element."""
    return volume(b, [b.size(x, axis) for axis in axes])


def full(b: Builder, shape: Value, fill: Any, dtype: Any) -> Value:
    return b.Expand(b.constant(fill, dtype), shape)


def lowest(dtype: Any) -> Any:
    return -np.inf if is_float(dtype) else np.iinfo(dtype).min
