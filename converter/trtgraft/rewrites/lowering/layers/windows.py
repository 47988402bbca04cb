"""The cosine windows, and the mel filter bank.

    HannWindow(n)  ->  0.5 - 0.5 * Cos(2 pi * Range(n) / n), or that as a constant

The parser knows only HammingWindow's older coefficients, and computes only in float32.
"""

import math

import numpy as np

from trtgraft.graph.builder import Builder, CannotLowerError
from trtgraft.graph.formulas.axes import as_size
from trtgraft.graph.opsets.versions import is_redefined
from trtgraft.graph.ort import evaluate
from trtgraft.graph.protos import numpy_type
from trtgraft.rewrites.context import Outcome
from trtgraft.rewrites.rule import Rule, always

_LONGEST_CONSTANT = 2**16


def _coefficients(b: Builder) -> tuple[float, ...]:
    if b.node.op == "HannWindow":
        return 0.5, -0.5
    if b.node.op == "BlackmanWindow":
        return 0.42, -0.5, 0.08
    if not is_redefined(b.node.op, b.surgery.opset):
        return 25 / 46, -21 / 46
    return b.attribute("alpha", 0.54), -b.attribute("beta", 0.46)


def _window(b: Builder) -> Outcome:
    size, dtype = as_size(b, b.input(0)), numpy_type(b.attribute("output_datatype", 1))
    shorter, (mean, *waves) = 1 - b.attribute("periodic", 1), _coefficients(b)
    known = b.known(b.input(0))
    if known is not None and 1 < (n := int(known.item())) <= _LONGEST_CONSTANT:
        angles = np.arange(n) * (2 * np.pi / (n - shorter))
        values = mean + sum(c * np.cos(k * angles) for k, c in enumerate(waves, start=1))
        return b.constant(np.asarray(values).astype(dtype)), "a constant"
    angle = b.arange(size).to(np.float32) * (2 * math.pi / (size - shorter).to(np.float32))
    terms = [b.Cos(angle * k) * c for k, c in enumerate(waves, start=1)]
    return (sum(terms[1:], start=terms[0]) + mean).to(dtype), "a sum of cosines"


def _mel_weights(b: Builder) -> Outcome:
    values = [b.needs_constant(b.input(index), "filter bank") for index in range(5)]
    results = evaluate(b.surgery.proto_of(b.node), values, 17)
    if results is None:
        raise CannotLowerError("ONNX Runtime cannot compute it; check its edges against its rate")
    return b.constant(results[0]), "a constant"


RULES = (
    Rule(
        "window",
        {"HannWindow", "HammingWindow", "BlackmanWindow"},
        "A constant, or a sum of cosines for a dynamic length.",
        _window,
        always,
    ),
    Rule("mel-weights", {"MelWeightMatrix"}, "A constant.", _mel_weights),
)
