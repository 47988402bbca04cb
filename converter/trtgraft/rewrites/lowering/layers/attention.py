"""ONNX's Attention, as the pattern of plain layers that TensorRT fuses where it can.

    Attention(q, k, v, ...)  ->  Softmax(q * scale @ k' + bias) @ v

The bias holds the mask, the causal frontier, the window and the cache's padding. The parser ignores
windows and `nonpad_kv_seqlen`, and its layer builds only where it has a fused kernel.
"""

from functools import reduce

import numpy as np

from trtgraft.graph.builder import Builder, Value
from trtgraft.graph.formulas.attention import FUSED_HEAD_SIZES, attends_nothing
from trtgraft.graph.formulas.axes import along, column, full, known_size
from trtgraft.graph.formulas.storage_types import is_half
from trtgraft.graph.protos import numpy_type
from trtgraft.rewrites.context import Outcome
from trtgraft.rewrites.rule import Rule

_MASK, _PAST_KEY, _PAST_VALUE, _LENGTHS = 3, 4, 5, 6
_MASK_MAY_BE_SHORT = 24  # From this opset, a mask may be shorter than the keys.


def _lower(b: Builder) -> Outcome:
    if _suits_the_layer(b) and (mask := b.optional(_MASK)) and b.rank(b.input(0)) == 4:
        y = b.Where(attends_nothing(b, _additive(b, mask)), 0, b.repeat(*b.inputs()))
        return y, "the fused layer, with zeros for a row that is wholly masked"
    return spelled_out(b), "matrix products and a softmax"


def spelled_out(b: Builder) -> list[Value]:
    """Return all four outputs of the builder's Attention node, computed by plain layers."""
    q = _by_head(b, b.input(0), "q_num_heads")
    k, v = (_by_head(b, b.input(index), "kv_num_heads") for index in (1, 2))
    if (past_key := b.optional(_PAST_KEY)) and (past_value := b.optional(_PAST_VALUE)):
        k, v = b.Concat(past_key, k, axis=2), b.Concat(past_value, v, axis=2)
    bias = _bias(b, q, k)
    stages = _stages(b, q, _for_each_head(b, k, q), bias)
    y = b.MatMul(stages[-1].to(v.dtype), _for_each_head(b, v, q))
    if bias and (b.optional(_MASK) or b.optional(_LENGTHS) or _window(b)[0] >= 0):
        empty = attends_nothing(b, bias)
        y, stages[-1] = b.Where(empty, 0, y), b.Where(empty, 0, stages[-1])
    if b.rank(b.input(0)) == 3:
        width = b.size(q, 1) * b.size(v, 3)
        y = b.reshape(b.Transpose(y, perm=[0, 2, 1, 3]), [b.shape(q, (0, 2)), width])
    shown = stages[b.attribute("qk_matmul_output_mode", 0)]
    return [y.to(q.dtype), k, v, shown.to(q.dtype)]


def _stages(b: Builder, q: Value, k: Value, bias: Value | None) -> list[Value]:
    """Return the scores at each stage: scaled, capped, with the bias added, and after softmax."""
    if (scale := b.attribute("scale")) is None:
        q = q * (1 / b.Sqrt(b.size(q, 3).to(np.float32))).to(q.dtype)
    elif scale != 1:
        q = q * scale
    scores = b.MatMul(q, b.Transpose(k, perm=[0, 1, 3, 2]))
    cap = b.attribute("softcap", 0.0)
    capped = b.Tanh(scores / cap) * cap if cap > 0 else scores
    biased = capped + bias if bias else capped
    precision = b.attribute("softmax_precision")
    weights = b.Softmax(biased.to(numpy_type(precision)) if precision else biased, axis=-1)
    return [scores, capped, biased, weights]


def _by_head(b: Builder, x: Value, count: str) -> Value:
    if b.rank(x) == 4:
        return x
    heads = b.attribute(count, 1)
    split = b.reshape(x, [b.shape(x, range(2)), heads, b.size(x, 2) / heads])
    return b.Transpose(split, perm=[0, 2, 1, 3])


def _for_each_head(b: Builder, x: Value, q: Value) -> Value:
    """Repeat each key or value head for the neighbouring query heads that share it."""
    copies = b.size(q, 1) / b.size(x, 1)
    if known_size(copies) == 1:
        return x
    repeated = b.Expand(b.unsqueeze(x, 2), b.vector([1, 1, copies, 1, 1]))
    return b.reshape(repeated, [b.shape(q, range(2)), b.shape(x, (2, 3))])


def _window(b: Builder) -> tuple[int, int]:
    """Return how many keys a query sees before and after itself, where -1 means all."""
    after = 0 if b.attribute("is_causal", 0) else b.attribute("right_window_size", -1)
    return b.attribute("left_window_size", -1), after


def _bias(b: Builder, q: Value, k: Value) -> Value | None:
    keys, queries = b.arange(b.size(k, 2)), column(b, b.arange(b.size(q, 2)))
    limits = []
    if past := b.optional(_PAST_KEY):
        queries = queries + b.size(past, 2)
    if lengths := b.optional(_LENGTHS):
        lengths = along(b, lengths, 0, q)
        queries = queries + (lengths - b.size(q, 2))
        limits.append(keys < lengths)
    before, after = _window(b)
    if before >= 0:
        limits.append(keys >= queries - before)
    if after >= 0:
        limits.append(keys <= queries + _keys_ahead(b, after))
    bias = (mask := b.optional(_MASK)) and _lengthened(b, _additive(b, mask), b.size(k, 2))
    if limits:
        return b.Where(reduce(b.And, limits), bias or b.constant(0, q.dtype), -np.inf)
    return bias


def _keys_ahead(b: Builder, usual: int) -> Value | int:
    """In ONNX Runtime, a lone causal query after a cache sees all the new keys, however many."""
    q, k, past = b.input(0), b.input(1), b.optional(_PAST_KEY)
    if not (past and b.attribute("is_causal", 0)) or q.fact.dims[-2] == k.fact.dims[-2]:
        return usual
    return b.Where((b.size(q, -2) < 2) & (b.size(past, 2) > 0), b.size(k, -2), 0)


def _additive(b: Builder, mask: Value) -> Value:
    dtype = b.input(0).dtype
    if mask.dtype == np.bool_:
        return b.Where(mask, b.constant(0, dtype), -np.inf)
    return mask.to(dtype)


def _lengthened(b: Builder, bias: Value, keys: Value) -> Value:
    """Pad a mask that is shorter than the keys, so that the keys past its end are hidden."""
    missing = keys - b.size(bias, -1)
    if known_size(missing) == 0 or b.surgery.opset < _MASK_MAY_BE_SHORT:
        return bias
    shape = b.vector([b.shape(bias, range(b.rank(bias) - 1)), missing + 1])
    padded = b.Concat(bias, full(b, shape, -np.inf, bias.dtype), axis=-1)
    return b.reshape(b.slice(padded, -1, 0, keys), [b.shape(bias, range(b.rank(bias) - 1)), keys])


def _head_size(b: Builder, index: int, count: str) -> int | None:
    shape = b.input(index).fact.shape
    if not shape or not shape[-1]:
        return None
    return shape[-1] // (b.attribute(count, 1) if len(shape) == 3 else 1)


def _shares_an_input(b: Builder) -> bool:
    """Is Q also K or V, or does another Attention node read one of them? TensorRT-RTX 1.7's
    builder crashes on a fused layer in both cases."""
    query, *others = b.node.inputs[:_MASK]
    if any(other is query for other in others):
        return True
    readers = (reader for tensor in (query, *others) for reader in tensor.outputs)
    return any(reader.op == "Attention" and reader is not b.node for reader in readers)


def _suits_the_layer(b: Builder) -> bool:
    q, k, mask = b.input(0), b.input(1), b.optional(_MASK)
    sizes = {_head_size(b, 0, "q_num_heads"), _head_size(b, 2, "kv_num_heads")}
    extras = (
        any(b.inputs()[_PAST_KEY:])
        or len(b.node.outputs) > 1
        or _shares_an_input(b)
        or b.attribute("softcap", 0.0)
        or b.attribute("softmax_precision")
        or max(b.attribute(f"{side}_window_size", -1) for side in ("left", "right")) >= 0
    )
    if mask and (b.attribute("is_causal", 0) or known_size(b.size(k, -2) - b.size(mask, -1))):
        return False
    return is_half(q.dtype) and not extras and len(sizes) == 1 and sizes.pop() in FUSED_HEAD_SIZES


def _mishandled(b: Builder) -> bool:
    return b.optional(_MASK) is not None or not _suits_the_layer(b)


RULES = (
    Rule(
        "attention",
        {"Attention"},
        "Float32, caches, windows, softcap and the extra outputs, as products and a softmax.",
        _lower,
        _mishandled,
    ),
)
