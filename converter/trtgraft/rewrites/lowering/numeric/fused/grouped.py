"""ONNX Runtime's GroupQueryAttention, in which each row of the batch has its own cache length.

The cache that it returns is as long as the past one or the total length, whichever is greater. So a
cache of fixed capacity keeps its size, and one that is full grows.
"""

from dataclasses import dataclass

import numpy as np

from trtgraft.graph.builder import END, Builder, CannotLowerError, Value
from trtgraft.graph.formulas.axes import as_size, known_size
from trtgraft.graph.formulas.caches import written_at
from trtgraft.graph.formulas.constants import comes_from_shapes
from trtgraft.graph.formulas.storage_types import finfo
from trtgraft.rewrites.context import Outcome
from trtgraft.rewrites.lowering.numeric.fused.attention import (
    UNFUSED,
    joined_heads,
    scaled_scores,
    split_heads,
)
from trtgraft.rewrites.lowering.numeric.fused.rotary import rotated
from trtgraft.rewrites.rule import Rule, always

_SINK = 11  # No later input is known.
_OTHER_FORMS = ("qk_output", "sliding_window_cache")


@dataclass(frozen=True)
class Buffers:
    """A cache of fixed size, in which every row's new tokens go to the same `places`."""

    keys: Value
    values: Value
    places: Value  # [1, tokens]
    mask: Value | None  # [batch, capacity], with 0 for padding


def _projections(b: Builder, heads: int, groups: int) -> list[Value]:
    if b.optional(1):
        return [split_heads(b, b.input(i), n) for i, n in enumerate((heads, groups, groups))]
    packed = split_heads(b, b.input(0), heads + 2 * groups)
    spans = (0, heads), (heads, heads + groups), (heads + groups, END)
    return [b.slice(packed, 1, *span) for span in spans]


def _cache_length(b: Builder) -> Value:
    """Return the length of the new cache. Shapes decide where they can, as data is slow to size."""
    past, total = b.input(3), b.input(6)
    capacity = b.size(past, 2)
    grown = capacity + b.size(b.input(0), 1)
    if comes_from_shapes(total.tensor):
        return b.Max(as_size(b, total), capacity)
    declared = b.surgery.declared(b.node.outputs[1]).dims[2:3] if b.is_used(1) else ()
    if declared == past.fact.dims[2:3]:
        return capacity
    is_stated = bool(declared) and isinstance(declared[0], int)
    if is_stated or not known_size(capacity) or not b.is_used(1):
        return grown
    total = b.reduce("ReduceMax", as_size(b, total), [0], keep=True)
    return b.Min(b.at_least(total, capacity), grown)


def _appended(b: Builder, past: Value, new: Value, cached: Value, length: Value) -> Value:
    """Return the new cache: each row's `cached` entries, then the new ones, then zeros."""
    places, cached = b.unsqueeze(b.arange(length), 1), b.reshape(cached, [-1, 1, 1, 1])
    filled = places < cached + b.size(new, 2)
    source = b.Where(places >= cached, places - cached + b.size(past, 2), places)
    shape = b.vector([b.shape(new, range(2)), length, b.size(new, 3)])
    source = b.Expand(b.Where(filled, source, 0), shape)
    return b.Where(filled, b.GatherElements(b.Concat(past, new, axis=2), source, axis=2), 0)


def _shared(b: Builder, x: Value, heads: int, groups: int) -> Value:
    return x if heads == groups else b.Gather(x, b.arange(heads) / (heads // groups), axis=1)


def _shares(b: Builder, scores: Value) -> Value:
    """Take the softmax. A sink is one more score for each head, whose share goes to no key."""
    sink = b.optional(_SINK)
    if not sink and b.attribute("smooth_softmax", 0) <= 0:
        return b.Softmax(scores, axis=-1)
    sink = b.reshape(sink, [-1, 1, 1]) if sink else b.constant(0, scores.dtype)
    extra = b.Expand(sink, b.vector([b.shape(scores, range(3)), 1]))
    return b.slice(b.Softmax(b.Concat(scores, extra, axis=3), axis=-1), 3, 0, -1)


def _lower(b: Builder) -> Outcome:
    return spelled_out(b), "taken apart into products and a softmax"


def spelled_out(b: Builder, buffers: Buffers | None = None) -> list[Value]:
    """Return the node's outputs. Given `buffers`, it writes new keys and values into those."""
    unusual = any(b.attribute(name, 0) > 0 for name in _OTHER_FORMS)
    if unusual or any(b.inputs()[_SINK + 1 :]):
        raise CannotLowerError("only its plain form with a whole float cache is known", UNFUSED)
    heads, groups = b.attribute("num_heads"), b.attribute("kv_num_heads")
    q, k, v = _projections(b, heads, groups)
    length, totals = b.size(q, 2), b.reshape(b.input(5).to(np.int64), [-1, 1]) + 1
    is_prompt = b.Equal(b.scalar(b.input(6)).to(np.int64), length)
    cached = b.Where(is_prompt, 0, b.at_least(totals - length, 0))
    places, numbers = cached + b.arange(length), None
    if buffers and buffers.mask:  # A token's place among its row's real ones is what counts.
        numbers = b.at_least(b.CumSum(buffers.mask.to(np.int64), b.constant(1, np.int64)) - 1, 0)
        places = b.Gather(numbers, b.reshape(buffers.places, [-1]), axis=1)
    if b.attribute("do_rotary"):
        positions = given.to(np.int64) if (given := b.optional(9)) else places
        tables, paired = [b.input(7), b.input(8)], bool(b.attribute("rotary_interleaved"))
        q, k = (rotated(b, x, positions, tables, paired) for x in (q, k))
    if buffers:
        pairs = (buffers.keys, k), (buffers.values, v)
        k, v = (written_at(b, buffer, new, buffers.places, 2) for buffer, new in pairs)
    elif b.optional(3):
        room = _cache_length(b)
        k, v = (_appended(b, b.input(i), new, cached, room) for i, new in ((3, k), (4, v)))
    scores = scaled_scores(b, q, _shared(b, k, heads, groups))
    if cap := b.attribute("softcap"):
        scores = b.Tanh(scores / cap) * cap
    scores = scores + bias if (bias := b.optional(10)) else scores
    keys = b.unsqueeze(b.unsqueeze(numbers, 1), 1) if numbers else b.arange(b.size(k, 2))
    age = b.reshape(places, [b.size(q, 0), 1, length, 1]) - keys
    hidden = age < 0
    if not b.attribute("causal", 1):
        hidden = b.arange(b.size(k, 2)) >= b.reshape(totals, [-1, 1, 1, 1])
    if (window := b.attribute("local_window_size", -1)) >= 0:
        hidden = hidden | (age >= window)
    if buffers and buffers.mask:
        hidden = hidden | ~b.unsqueeze(b.unsqueeze(buffers.mask.to(np.bool_), 1), 1)
    shares = _shares(b, b.Where(hidden, float(finfo(q.dtype).min), scores))
    y = joined_heads(b, b.MatMul(shares, _shared(b, v, heads, groups)))
    return [y, k, v]


RULES = (
    Rule(
        "grouped-attention",
        {"com.microsoft.GroupQueryAttention"},
        "Appends to each row's cache, then products and a softmax.",
        _lower,
        always,
    ),
)
