"""Layer normalisations that were fused with what comes before them.

SkipLayerNormalization(x, skip, gamma, beta)  ->  LayerNormalization(x + skip, gamma, beta)
"""

import numpy as np

from trtgraft.graph.builder import Builder, CannotLowerError, Value
from trtgraft.graph.formulas.storage_types import widened
from trtgraft.rewrites.context import Outcome
from trtgraft.rewrites.lowering.numeric.quantised.codes import IN_FLOAT, centred
from trtgraft.rewrites.rule import Rule, always

_WHY = "taken apart into standard operators"
_EPSILON = 1e-12


def _root_mean_square_norm(b: Builder, x: Value, gamma: Value, epsilon: float) -> list[Value]:
    wide, axis = widened(x), b.attribute("axis", -1)
    axes = [-1] if axis == -1 else list(range(axis % b.rank(x), b.rank(x)))
    inverse = 1 / b.Sqrt(b.reduce("ReduceMean", wide * wide, axes, keep=True) + epsilon)
    return [(wide * inverse * gamma.to(wide.dtype)).to(gamma.dtype), inverse]


def _simplified(b: Builder) -> Outcome:
    return _root_mean_square_norm(b, b.input(0), b.input(1), b.attribute("epsilon", 1e-5)), _WHY


def _skip(b: Builder) -> Outcome:
    if b.is_used(1) or b.is_used(2):
        raise CannotLowerError("its statistics are for training; export the model for inference")
    simplified, epsilon = "Simplified" in b.node.op, b.attribute("epsilon", _EPSILON)
    total = b.input(0) + b.input(1)
    total = total + bias if (bias := b.optional(3 if simplified else 4)) else total
    if simplified:
        y = _root_mean_square_norm(b, total, b.input(2), epsilon)[0]
    else:
        y = b.LayerNormalization(total, b.input(2), b.optional(3), epsilon=epsilon)
    return [y, None, None, total], _WHY


def _embedded(b: Builder, parts: list[Value | None], positions: Value | None) -> list[Value]:
    """Sum and normalise the embeddings. `parts` holds the three tables, gamma and beta."""
    words, places, segments, gamma, beta = parts
    ids = b.input(0)
    total = b.Gather(words, ids) + b.Gather(places, positions or b.arange(b.size(ids, 1)))
    total = total + b.Gather(segments, b.input(1)) if segments and b.optional(1) else total
    y = b.LayerNormalization(total, gamma, beta, epsilon=b.attribute("epsilon", _EPSILON))
    present = b.Equal(mask, 1).to(np.int32) if (mask := b.optional(7)) else ids * 0
    return [y, b.reduce("ReduceSum", present, [1]), total]


def _embed(b: Builder) -> Outcome:
    return _embedded(b, [b.optional(index) for index in range(2, 7)], b.optional(8)), _WHY


def _quantised_embed(b: Builder) -> Outcome:
    parts = [
        codes and centred(b, codes, b.optional(index + 11)) * b.input(index + 6)
        for index in range(2, 7)
        for codes in [b.optional(index)]
    ]
    return _embedded(b, parts, None), f"dequantised, and {IN_FLOAT}"


RULES = (
    Rule(
        "simplified-norm",
        {"SimplifiedLayerNormalization"},
        "The root-mean-square formula, in FP32.",
        _simplified,
        always,
    ),
    Rule(
        "skip-norm",
        {"com.microsoft.SkipLayerNormalization", "com.microsoft.SkipSimplifiedLayerNormalization"},
        "Adds, then normalises.",
        _skip,
        always,
    ),
    Rule(
        "embed-norm",
        {"com.microsoft.EmbedLayerNormalization"},
        "Gathers, adds and normalises.",
        _embed,
    ),
    Rule(
        "quantised-embed-norm",
        {"com.microsoft.QEmbedLayerNormalization"},
        "Dequantises, gathers, adds and normalises.",
        _quantised_embed,
    ),
)
