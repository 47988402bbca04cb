"""ONNX Runtime's mixture of experts. Every expert runs on every token, so no size is data.

MoE(x, logits, w1, w2)  ->  ReduceSum(activation(x @ w1') @ w2' * the share of each chosen expert)
"""

import numpy as np

from trtgraft.graph.builder import END, Builder, CannotLowerError, Value
from trtgraft.graph.formulas.axes import product
from trtgraft.graph.formulas.storage_types import widened
from trtgraft.rewrites.context import Outcome
from trtgraft.rewrites.lowering.numeric.fused.activations import tanh_gelu
from trtgraft.rewrites.lowering.numeric.products import transposed
from trtgraft.rewrites.rule import Rule

_FIRST, _SECOND, _THIRD = 2, 4, 6  # Each layer's weights, which its bias follows.


def _shares(b: Builder) -> Value:
    """Return each expert's share of each token, as [expert, token, 1]."""
    logits = widened(b.input(1))
    _, chosen = b.emit_all("TopK", 2, logits, [b.attribute("k", 1)], axis=1)
    is_chosen = b.Equal(b.unsqueeze(chosen, 2), b.arange(b.size(logits, 1))).to(logits.dtype)
    shares = b.Softmax(logits, axis=1) * b.reduce("ReduceMax", is_chosen, [1])
    if b.attribute("normalize_routing_weights"):
        shares = shares / b.reduce("ReduceSum", shares, [1], keep=True)
    return b.unsqueeze(transposed(b, shares), 2)


def _layer(b: Builder, x: Value, index: int) -> Value:
    y = b.MatMul(x, transposed(b, b.input(index)))
    return y + b.unsqueeze(bias, 1) if (bias := b.optional(index + 1)) else y


def _activated(b: Builder, x: Value) -> Value:
    gate, kind = _layer(b, x, _FIRST), b.attribute("activation_type", "relu")
    linear = _layer(b, x, _THIRD) if b.optional(_THIRD) else None
    if kind in ("swiglu", "geglu") and not linear:
        half = b.size(gate, 2) / 2
        if b.attribute("swiglu_fusion") == 2:
            gate, linear = b.slice(gate, 2, 0, half), b.slice(gate, 2, half, END)
        else:
            gate, linear = (b.Slice(gate, [first], [END], [2], [2]) for first in (0, 1))
    if kind == "swiglu" and linear:
        return _swiglu(b, gate, linear)
    if kind in ("gelu", "geglu"):
        gate = tanh_gelu(gate)
    elif kind in ("relu", "relu2"):
        gate = b.Relu(gate) * gate if kind == "relu2" else b.Relu(gate)
    elif kind == "silu":
        gate = gate * b.Sigmoid(gate)
    elif kind != "identity":
        raise CannotLowerError(f"its activation {kind!r} is unknown", "export its experts unfused")
    return gate * linear if linear else gate


def _swiglu(b: Builder, gate: Value, linear: Value) -> Value:
    limit, is_late = (
        b.attribute("swiglu_limit", np.inf),
        b.attribute("swiglu_limit_after_activation"),
    )
    if limit < np.inf:
        linear = b.Clip(linear, -limit, limit)
        gate = gate if is_late else b.Min(gate, limit)
    gate = gate * b.Sigmoid(gate * b.attribute("activation_alpha", 1.0))
    return (b.Min(gate, limit) if is_late else gate) * (
        linear + float(b.attribute("activation_beta", 0.0))
    )


def _lower(b: Builder) -> Outcome:
    if b.attribute("use_sparse_mixer"):
        raise CannotLowerError("its sparse mixer has no CPU form", "export its experts unfused")
    x = b.input(0)
    tokens = b.reshape(x, [1, product(b, x, range(b.rank(x) - 1)), b.size(x, -1)])
    every = _layer(b, _activated(b, tokens), _SECOND) * _shares(b).to(x.dtype)
    y = b.reshape(b.reduce("ReduceSum", every, [0]), [b.shape(x)])
    return y, "products with every expert, and a weighted sum"


_SUMMARY = "Runs every expert, and sums the chosen ones."
RULES = (Rule("mixture-of-experts", {"com.microsoft.MoE"}, _SUMMARY, _lower),)
