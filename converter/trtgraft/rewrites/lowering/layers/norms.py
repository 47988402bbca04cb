"""Normalisations with outputs or attributes that TensorRT's layers lack.

y, mean, inverse = LayerNormalization(x)  ->  the layer for y, and reductions for the rest
MeanVarianceNormalization<epsilon>(x)     ->  (x - mean) / (deviation + epsilon)
"""

from collections.abc import Sequence

import numpy as np

from trtgraft.graph.builder import Builder, Value
from trtgraft.graph.formulas.axes import along, column, take_or, within
from trtgraft.graph.formulas.storage_types import is_half, widened
from trtgraft.graph.protos import numpy_type
from trtgraft.rewrites.context import Outcome
from trtgraft.rewrites.rule import Rule

_PARSERS_EPSILON = float(np.float32(1e-9))


def _moments(b: Builder, x: Value, axes: Sequence[int]) -> tuple[Value, Value]:
    """Return the mean and the variance over `axes`, which stay with length 1."""
    mean = b.reduce("ReduceMean", x, axes, keep=True)
    centred = x - mean
    return mean, b.reduce("ReduceMean", centred * centred, axes, keep=True)


def _layer_norm(b: Builder) -> Outcome:
    if len(b.node.outputs) == 1:
        return None, ""
    x, y = b.input(0), b.repeat(*b.inputs())
    axes = range(b.attribute("axis", -1) % b.rank(x), b.rank(x))
    mean, variance = _moments(b, widened(x), axes)
    inverse = 1 / b.Sqrt(variance + b.attribute("epsilon", 1e-5))
    stashed = numpy_type(b.attribute("stash_type", 1))
    why = "the layer, and reductions for its statistics"
    return [y, mean.to(stashed), inverse.to(stashed)], why


def _batch_norm(b: Builder) -> Outcome:
    if not b.attribute("training_mode", 0):
        return None, ""
    x, momentum = widened(b.input(0)), b.attribute("momentum", 0.9)
    scale, bias = (along(b, b.input(index).to(x.dtype), 1, x) for index in (1, 2))
    mean, variance = _moments(b, x, [0, *range(2, b.rank(x))])
    y = (x - mean) / b.Sqrt(variance + b.attribute("epsilon", 1e-5)) * scale + bias
    running = [
        old * momentum + b.reshape(new, [-1]).to(old.dtype) * (1 - momentum)
        for old, new in ((b.input(3), mean), (b.input(4), variance))
    ]
    return [y.to(b.input(0).dtype), *running], "the batch's own statistics, by reductions"


def _mean_variance(b: Builder) -> Outcome:
    x = widened(b.input(0))
    mean, variance = _moments(b, x, b.attribute("axes", [0, 2, 3]))
    y = (x - mean) / (b.Sqrt(variance) + b.attribute("epsilon", _PARSERS_EPSILON))
    return y.to(b.input(0).dtype), "reductions and a division"


def _mean_variance_mishandled(b: Builder) -> bool:
    return is_half(b.input(0).dtype) or b.attribute("epsilon", _PARSERS_EPSILON) != _PARSERS_EPSILON


def _local_response(b: Builder) -> Outcome:
    x, size = widened(b.input(0)), b.attribute("size")
    taps = column(b, b.arange(b.size(x, 1)) - (size - 1) // 2) + b.arange(size)
    total = b.reduce("ReduceSum", take_or(b, x * x, 1, taps, within(taps, b.size(x, 1)), 0), [2])
    base = total * (b.attribute("alpha", 1e-4) / size) + b.attribute("bias", 1.0)
    y = x / b.Pow(base, b.attribute("beta", 0.75))
    return y.to(b.input(0).dtype), "a gather and a sum across the channels"


RULES = (
    Rule("layer-norm", {"LayerNormalization"}, "Its mean and inverse deviation.", _layer_norm),
    Rule("batch-norm", {"BatchNormalization"}, "`training_mode`, and its outputs.", _batch_norm),
    Rule(
        "mean-variance",
        {"MeanVarianceNormalization"},
        "`epsilon`, which the parser ignores, and half types, whose squares overflow.",
        _mean_variance,
        _mean_variance_mishandled,
    ),
    Rule("local-response", {"LRN"}, "Any size and rank.", _local_response),
)
