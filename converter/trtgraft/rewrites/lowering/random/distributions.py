"""Each random operator as a formula over a source of uniform or normal noise."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from trtgraft.graph.builder import Builder, Replacement, Value
from trtgraft.graph.protos import numpy_type
from trtgraft.graph.surgery import Node, Surgery, op_of, operand
from trtgraft.rewrites.lowering.random.squares import WORD, Squares
from trtgraft_plugins.fill.values import QUANTILE


class Noise(Protocol):
    """A source of random FP32 tensors of a given shape."""

    def uniform(self, shape: Value) -> Value: ...

    def normal(self, shape: Value) -> Value: ...


class SeededNoise:
    """Noise that native layers compute from the bits of the Squares generator."""

    def __init__(self, generator: Squares) -> None:
        self._generator = generator

    def uniform(self, shape: Value) -> Value:
        """Draw from [0, 1). Using 24 bits keeps every value exact and below 1."""
        return (self._generator.bits(shape) / 256).to(np.float32) * 2.0**-24

    def normal(self, shape: Value) -> Value:
        """Draw by the normal quantile function, which is half the integer work of Box-Muller."""
        b, bits = self._generator.b, self._generator.bits(shape)
        negative = bits < WORD // 2
        tail = (b.Where(negative, bits, (WORD - 1) - bits).to(np.float32) + 0.5) * 2.0**-31
        t = b.Sqrt(2.0 - b.Log(tail * (2.0 - tail))) - 3.25
        ratio = t * QUANTILE[0] + QUANTILE[1]
        for coefficient in QUANTILE[2:]:
            ratio = ratio * t + coefficient
        return ratio * b.Where(negative, tail - 1.0, 1.0 - tail)


def draws(node: Node, surgery: Surgery) -> bool:
    """Is this a random node? Dropout is one only if it may be in training mode."""
    if op_of(node) != "Dropout":
        return op_of(node) in _FORMULAS
    training = operand(node, 2)
    return training is not None and bool(np.all(surgery.fact(training).value != np.False_))


def draw(b: Builder, noise: Noise) -> Replacement:
    """Compute the outputs of the builder's random node from `noise`."""
    return _FORMULAS[b.node.op](b, noise)


def _shape_of(b: Builder) -> Value:
    if b.node.inputs:
        return b.Shape(b.input(0))
    return b.constant(b.node.attrs["shape"], np.int64)


def _typed(b: Builder, y: Value) -> Value:
    dtype = _dtype(b)
    return b.CastLike(y, b.input(0)) if dtype is None else y.to(dtype)


def _dtype(b: Builder) -> Any:
    if "dtype" in b.node.attrs:
        return numpy_type(b.node.attrs["dtype"])
    return b.input(0).dtype if b.node.inputs else np.dtype(np.float32)


def _uniform(b: Builder, noise: Noise) -> Value:
    low, high = b.node.attrs.get("low", 0.0), b.node.attrs.get("high", 1.0)
    dtype = _dtype(b)
    held = np.dtype(np.float32) if dtype is None or dtype.itemsize > 2 else dtype
    y = noise.uniform(_shape_of(b))
    if high - low > float(np.finfo(np.float32).max):
        y = y * high + (1.0 - y) * low
    elif (low, high) != (0, 1):
        y = y * (high - low) + low
    if low < high and ((low, high) != (0, 1) or held != np.float32):
        # Rounding, here or in the cast, could reach `high` or fall below `low`.
        least, most = np.array([low, high]).astype(held)
        least = least if float(least) >= low else np.nextafter(least, held.type(np.inf))
        most = most if float(most) < high else np.nextafter(most, held.type(-np.inf))
        y = b.Min(b.Max(y, float(least)), float(most))
    return _typed(b, y)


def _normal(b: Builder, noise: Noise) -> Value:
    mean, scale = b.node.attrs.get("mean", 0.0), b.node.attrs.get("scale", 1.0)
    y = noise.normal(_shape_of(b))
    return _typed(b, y if (mean, scale) == (0, 1) else y * scale + mean)


def _bernoulli(b: Builder, noise: Noise) -> Value:
    return _typed(b, noise.uniform(_shape_of(b)) < b.input(0).to(np.float32))


def _multinomial(b: Builder, noise: Noise) -> Value:
    """Sample by the Gumbel-max trick, which has no long running total to round."""
    logits, samples = b.input(0).to(np.float32), b.node.attrs.get("sample_size", 1)
    u = noise.uniform(b.vector([b.size(logits, 0), samples, b.size(logits, 1)]))
    scores = b.unsqueeze(logits, 1) - b.Log(-b.Log(b.Max(u, 2.0**-25)))
    dtype = numpy_type(b.node.attrs["dtype"]) if "dtype" in b.node.attrs else np.int32
    return b.ArgMax(scores, axis=2, keepdims=0).to(dtype)


def _dropout(b: Builder, noise: Noise) -> list[Value]:
    x, training = b.input(0), b.input(2)
    ratio = b.input(1).to(np.float32) if operand(b.node, 1) else b.constant(0.5, np.float32)
    ratio = b.Where(training, ratio, 0.0)
    keep = b.Not(noise.uniform(_shape_of(b)) < ratio)
    scale = b.constant(1, np.float32) / (1.0 - ratio)
    # The specification multiplies by the mask, so a dropped NaN stays NaN.
    return [_typed(b, x.to(np.float32) * (keep.to(np.float32) * scale)), keep]


_FORMULAS: dict[str, Callable[[Builder, Noise], Replacement]] = {
    "RandomUniform": _uniform,
    "RandomUniformLike": _uniform,
    "RandomNormal": _normal,
    "RandomNormalLike": _normal,
    "Bernoulli": _bernoulli,
    "Multinomial": _multinomial,
    "Dropout": _dropout,
}
