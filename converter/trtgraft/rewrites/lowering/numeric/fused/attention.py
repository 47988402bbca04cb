"""ONNX Runtime's attention operators, as the pattern of plain layers that TensorRT fuses.

Attention(x, w, bias, mask)  ->  Softmax(Q @ K' * scale + mask) @ V, of Split(x @ w + bias)
"""

import numpy as np

from trtgraft.graph.builder import END, Builder, CannotLowerError, Value
from trtgraft.graph.formulas.storage_types import finfo
from trtgraft.rewrites.context import Outcome
from trtgraft.rewrites.lowering.numeric.products import transposed
from trtgraft.rewrites.lowering.numeric.quantised.codes import IN_FLOAT, centred
from trtgraft.rewrites.rule import Rule, always

_WHY = "taken apart into products and a softmax"
UNFUSED = "convert the model as it was before ONNX Runtime's optimiser"


def split_heads(b: Builder, x: Value, heads: Value | int) -> Value:
    """Rearrange [batch, length, heads * size] into [batch, heads, length, size]."""
    parts = [b.size(x, 0), b.size(x, 1), heads, b.size(x, 2) / heads]
    return b.Transpose(b.reshape(x, parts), perm=[0, 2, 1, 3])


def joined_heads(b: Builder, x: Value) -> Value:
    parts = [b.size(x, 0), b.size(x, 2), b.size(x, 1) * b.size(x, 3)]
    return b.reshape(b.Transpose(x, perm=[0, 2, 1, 3]), parts)


def scaled_scores(b: Builder, q: Value, k: Value) -> Value:
    scale = b.attribute("scale") or (1 / b.Sqrt(b.scalar(b.size(q, 3)).to(np.float32))).to(q.dtype)
    return b.MatMul(q, transposed(b, k)) * scale


def _allowed(b: Builder, mask: Value, q: Value, k: Value) -> Value:
    """Return which keys each query may see, shaped to broadcast over the scores."""
    rank, batch = b.rank(mask), b.size(q, 0)
    if rank == 4:
        raise CannotLowerError(f"ONNX Runtime has no CPU form of its 4-D mask; {UNFUSED}")
    if rank > 1:
        allowed = b.unsqueeze(mask > 0, 1)
        return b.unsqueeze(allowed, 1) if rank == 2 else allowed
    # The mask holds each row's end, and then its start if it is twice as long as the batch.
    padded = b.Concat(mask, mask * 0, axis=0).to(np.int64)
    starts = b.slice(padded, 0, batch, batch * 2) * b.Equal(b.size(mask, 0), batch * 2).to(np.int64)
    start, stop = (b.reshape(x, [-1, 1, 1, 1]) for x in (starts, b.slice(padded, 0, 0, batch)))
    keys = b.arange(b.size(k, 2))
    return (keys >= start) & (keys < stop)


def _attend(
    b: Builder, qkv: list[Value], past: Value | int, mask: Value | None, bias: Value | None
) -> Value:
    """Compute masked attention, where the first `past` keys came from the cache."""
    q, k, v = qkv
    scores = scaled_scores(b, q, k)
    scores = scores + bias if bias else scores
    least = float(finfo(q.dtype).min)
    if mask:
        penalty = b.constant(max(b.attribute("mask_filter_value", -1e4), least), q.dtype)
        scores = scores + b.Where(_allowed(b, mask, q, k), 0, penalty)
    if b.attribute("unidirectional"):
        queries, keys = b.arange(b.size(q, 2)), b.size(k, 2)
        # The last query sees every key, even where the keys outnumber the queries.
        last = b.Where(queries < b.size(q, 2) - 1, queries + past, keys)
        scores = b.Where(b.arange(keys) > b.unsqueeze(last, 1), least, scores)
    return joined_heads(b, b.MatMul(b.Softmax(scores, axis=-1), v))


def _self_attention(b: Builder, projected: Value, operands: list[Value | None]) -> list[Value]:
    mask, past, bias = operands
    for option in ("do_rotary", "past_present_share_buffer"):
        if b.attribute(option):
            raise CannotLowerError(f"ONNX Runtime has no CPU form of its `{option}`; {UNFUSED}")
    sizes = b.attribute("qkv_hidden_sizes")
    width = sizes[0] if sizes else b.size(projected, 2) / 3
    q, k, v = (
        split_heads(b, b.slice(projected, 2, start, stop), b.attribute("num_heads"))
        for start, stop in ((0, width), (width, width * 2), (width * 2, END))
    )
    if past:
        k, v = (
            b.Concat(b.Gather(past, b.constant(index, np.int64)), new, axis=2)
            for index, new in enumerate((k, v))
        )
    y = _attend(b, [q, k, v], b.size(past, 3) if past else 0, mask, bias)
    return [y, b.Concat(b.unsqueeze(k, 0), b.unsqueeze(v, 0), axis=0)] if b.is_used(1) else [y]


def _attention(b: Builder) -> Outcome:
    projected = b.MatMul(b.input(0), b.input(1))
    projected = projected + bias if (bias := b.optional(2)) else projected
    return _self_attention(b, projected, [b.optional(index) for index in (3, 4, 5)]), _WHY


def _quantised_attention(b: Builder) -> Outcome:
    x, w = (centred(b, b.input(index), b.optional(index + 6)) for index in (0, 1))
    bias = b.input(2)
    projected = (b.MatMul(x, w) * (b.input(3) * b.input(4)).to(np.float32)).to(bias.dtype) + bias
    outputs = _self_attention(b, projected, [b.optional(5), b.optional(8), None])
    return outputs, f"{_WHY}, and {IN_FLOAT}"


def _unpacked(b: Builder) -> list[Value]:
    """Return Q, K and V as separate tensors, unpacking them if they share one input."""
    k = b.optional(1)
    packed = k or b.input(0)
    if b.rank(packed) < 5:
        return [b.input(index) for index in range(3)]
    shape = [b.size(packed, 0), b.size(packed, 1), b.size(packed, 2) * b.size(packed, 4)]
    parts = [b.reshape(b.slice(packed, 3, n, n + 1), shape) for n in range(2 if k else 3)]
    return [b.input(0), *parts] if k else parts


def _multi_head(b: Builder) -> Outcome:
    if b.optional(8) or b.optional(9) or b.is_used(3):
        raise CannotLowerError(f"it shares a cache or returns its scores; {UNFUSED}")
    parts = _unpacked(b)
    if bias := b.optional(3):
        width = b.size(parts[0], 2)
        spans: list[tuple[Value | int, Value | int]]
        spans = [(0, width), (width, width * 2), (width * 2, END)]
        parts = [
            x + b.slice(bias, 0, *span) if b.rank(x) == 3 else x
            for x, span in zip(parts, spans, strict=True)
        ]
    q, k, v = (split_heads(b, x, b.attribute("num_heads")) if b.rank(x) == 3 else x for x in parts)
    if past := b.optional(6):
        k, v = b.Concat(past, k, axis=2), b.Concat(b.input(7), v, axis=2)
    y = _attend(b, [q, k, v], b.size(past, 2) if past else 0, b.optional(4), b.optional(5))
    return [y, k, v], _WHY


_SUMMARY = "Projections, products and a softmax, with its masks and its cache."
RULES = (
    Rule("fused-attention", {"com.microsoft.Attention"}, _SUMMARY, _attention, always),
    Rule("quantised-attention", {"com.microsoft.QAttention"}, _SUMMARY, _quantised_attention),
    Rule("multi-head", {"com.microsoft.MultiHeadAttention"}, _SUMMARY, _multi_head),
)
