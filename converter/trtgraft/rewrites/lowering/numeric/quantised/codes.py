"""Arithmetic on quantised codes, in FP32 and in ONNX Runtime's order of operations."""

from typing import Any

import numpy as np

from trtgraft.core.arrays import is_float
from trtgraft.graph.builder import Builder, CannotLowerError, Value
from trtgraft.graph.formulas.constants import weights
from trtgraft.graph.formulas.storage_types import exact_cast, is_exact_cast, limits

IN_FLOAT = "computed in float"  # A warning counts the decisions that end with these words.


def code_type(x: Value) -> Any:
    if x.dtype is None:
        raise CannotLowerError(f"the type of {x.tensor.name!r} is unknown; run shape inference")
    return x.dtype


def is_always(b: Builder, x: Value | None, number: int) -> bool:
    """Is `x` a constant that holds only this number? A missing zero point counts as 0."""
    values = np.zeros(1) if x is None else b.known(x)
    return values is not None and bool(np.all(values.astype(np.float32) == number))


def is_symmetric(b: Builder, dtype: Any, zero: Value | None) -> bool:
    """Do the codes, less their zero point, have exactly the range of int8?"""
    return dtype in (np.int8, np.uint8) and is_always(b, zero, 128 if dtype == np.uint8 else 0)


def along(b: Builder, parameter: Value, axis: int, x: Value) -> Value:
    """Return a scale or zero point in FP32, shaped to broadcast along one axis of `x`."""
    parameter = as_float(b, parameter)
    if parameter.fact.shape in ((), (1,)):
        return b.scalar(parameter)
    later_axes = -1 - axis if axis < 0 else b.rank(x) - 1 - axis
    if b.rank(parameter) > 1 or not later_axes:
        return parameter
    return b.reshape(parameter, [-1, *[1] * later_axes])


def as_float(b: Builder, x: Value) -> Value:
    for cast in x.tensor.inputs:
        if is_exact_cast(b.surgery, cast) and b.value(cast.inputs[0]).dtype == np.float32:
            return b.value(cast.inputs[0])
    values = None if x.dtype == np.float32 else b.known(x)
    return x.to(np.float32) if values is None else weights(b, values.astype(np.float32))


def centred(b: Builder, codes: Value, zero: Value | None) -> Value:
    """Return the codes less their zero point, in FP32. Constant codes give one constant."""
    if zero is None or is_always(b, zero, 0):
        return as_float(b, codes)
    if (offset := b.known(zero)) is not None and (values := b.known(codes)) is not None:
        return weights(b, values.astype(np.float32) - offset.astype(np.float32))
    return as_float(b, codes) - as_float(b, zero)


def dequantised(b: Builder, first: int) -> Value:
    """Dequantise the node's input `first` by the scale and zero point that follow it."""
    scale, zero = b.input(first + 1), b.optional(first + 2)
    return centred(b, b.input(first), zero and b.scalar(zero)) * b.scalar(scale)


def in_steps(b: Builder, x: Value, scale: Value) -> Value:
    """Return x / scale. A computed scale is spread over all elements, since TensorRT would else
    multiply by its reciprocal, and so round a value near a tie the wrong way."""
    return x / (b.Where(b.Equal(x, 0), 1, scale) if b.known(scale) is None else scale)


def to_codes(b: Builder, steps: Value, zero: Value | None, dtype: Any) -> Value:
    """Turn FP32 multiples of the scale into codes. Ties go to even before `zero` is added."""
    if not is_float(dtype):
        steps = b.Round(steps)
    if zero is not None and not is_always(b, zero, 0):
        steps = steps + as_float(b, zero)
    if is_float(dtype):
        return steps
    return exact_cast(b.Clip(steps, *limits(dtype)), dtype)


def quantised(b: Builder, x: Value, first: int, dtype: Any) -> Value:
    """Quantise `x` by the scale in the node's input `first` and the zero point after it."""
    zero = b.optional(first + 1)
    return to_codes(b, in_steps(b, x, b.scalar(b.input(first))), zero and b.scalar(zero), dtype)
