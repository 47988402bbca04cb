"""Forms of attention that copy less on the way into TensorRT's fused kernel.

scale_queries      (q * a) @ (k * b)'           ->  (q * a * b) @ k'
group_query_heads  q @ repeat(k, G)'            ->  reshape(q, G times the rows) @ k'
pack_projections   x @ wq, x @ wk, x @ wv       ->  Split(x @ [wq, wk, wv])
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from trtgraft.core.arrays import Array
from trtgraft.graph.builder import Builder, Value
from trtgraft.graph.formulas.constants import weights
from trtgraft.graph.pattern import either, match, op
from trtgraft.graph.surgery import Tensor, op_of, past_identities, producer, walk
from trtgraft.rewrites.context import Context, Outcome
from trtgraft.rewrites.optimise.spelled_attention import (
    AS_IT_IS,
    SWAP_LAST,
    ShapesOf,
    Source,
    SpelledAttention,
    attention_at,
    repeated,
    unrepeated,
    untransposed,
)

_HEADS_FIRST = (0, 2, 1, 3)
_PRODUCT = op("MatMul", "x", "matrix")
_PROJECTION = op("Reshape", either(op("Add", _PRODUCT, "bias"), _PRODUCT), None)

Respell = Callable[[Builder, SpelledAttention, list[Source], ShapesOf], Value | None]


def scale_queries(context: Context) -> None:
    """Moves attention's scale from the keys, which may be a whole cache, onto the queries."""
    _respell(context, _scaled, "attention, with only its queries scaled")


def group_query_heads(context: Context) -> None:
    """Stacks the query heads that share keys and values, so that those are not copied."""
    _respell(context, _grouped, "attention, with the heads that share keys stacked")


def pack_projections(context: Context) -> None:
    """Computes self-attention's queries, keys and values in one product, with their biases."""
    _respell(context, _packed, "attention, with one product for its three projections")


def _respell(context: Context, form: Respell, why: str) -> None:
    def lower(b: Builder) -> Outcome:
        if (found := attention_at(b)) is None or found.changes_type:
            return None, ""
        operands = (found.queries, AS_IT_IS), (found.transposed_keys, SWAP_LAST)
        sources = [
            untransposed(*each, context.shapes_of) for each in (*operands, (found.values, AS_IT_IS))
        ]
        result = form(b, found, sources, context.shapes_of)
        return result, why if result else ""

    if any(op_of(node) == "Softmax" for node in walk(context.surgery.graph)):
        context.estimate_all()
        context.apply("speed", {"MatMul"}, lower)


def _arranged(b: Builder, source: Source) -> Value:
    x = b.value(source[0])
    return x if source[1] == AS_IT_IS else b.Transpose(x, perm=source[1])


def _bias(b: Builder, found: SpelledAttention) -> Value | None:
    return None if found.bias is None else b.value(found.bias)


def _scaled(
    b: Builder, found: SpelledAttention, sources: list[Source], _: ShapesOf
) -> Value | None:
    if not any(op_of(reader) in ("Mul", "Div") for reader in found.transposed_keys.outputs):
        return None
    q, k, v = (_arranged(b, source) for source in sources)
    return found.spell(b, q, k, v, _bias(b, found))


def _grouped(
    b: Builder, found: SpelledAttention, sources: list[Source], shapes_of: ShapesOf
) -> Value | None:
    (keys, copies), (values, same) = (repeated(each, shapes_of) for each in sources[1:])
    bias, bias_shapes = _bias(b, found), [] if found.bias is None else shapes_of(found.bias)
    pairs = list(zip(bias_shapes, shapes_of(found.queries), strict=False))
    is_for_all_heads = pairs and all(len(s) == 4 and s[1] == 1 and s[2] <= q[2] for s, q in pairs)
    leading = [[shape[:2] for shape in shapes_of(x)] for x in (found.queries, found.values)]
    is_one_size = all(leading) and len({*leading[0], *leading[1]}) == 1  # Buffers have one shape.
    is_alike = is_one_size or leading[0] == leading[1]
    if copies < 2 or copies != same or (bias and not is_for_all_heads) or not is_alike:
        return None
    q, (k, v) = _arranged(b, sources[0]), (unrepeated(b, x, shapes_of) for x in (keys, values))
    stacked = b.reshape(q, [b.size(q, 0), b.size(k, 1), b.size(q, 2) * copies, b.size(q, 3)])
    if bias and any(shape[2] != 1 for shape in bias_shapes):
        bias = b.Tile(b.Expand(bias, b.vector([b.size(q, 2), 1])), [1, 1, copies, 1])
    return b.reshape(found.spell(b, stacked, k, v, bias), [b.shape(q, range(3)), b.size(v, 3)])


@dataclass(frozen=True)
class _Projection:
    """`x @ matrix + bias`, cut into heads."""

    x: Tensor
    matrix: Array
    bias: Array


def _projection(b: Builder, heads: Tensor, shapes_of: ShapesOf) -> _Projection | None:
    if not (found := match(_PROJECTION, heads)):
        return None
    if (matrix := b.surgery.values_of(past_identities(found["matrix"]))) is None:
        return None
    bias = np.zeros(matrix.shape[-1:], matrix.dtype)
    given = b.surgery.values_of(past_identities(found["bias"])) if "bias" in found else bias
    rows, cut = shapes_of(found["x"]), shapes_of(heads)
    if given is None or given.shape != bias.shape or matrix.ndim != 2:
        return None
    fits = cut == [(*shape[:-1], *cut[0][2:]) for shape in rows]
    return _Projection(past_identities(found["x"]), matrix, given) if fits else None


def _packed(
    b: Builder, found: SpelledAttention, sources: list[Source], shapes_of: ShapesOf
) -> Value | None:
    shapes = [shapes_of(tensor) for tensor, perm in sources if perm == _HEADS_FIRST]
    if len(shapes) < 3 or not all(shapes) or len({s[2:] for each in shapes for s in each}) > 1:
        return None
    heads, width = shapes[0][0][2:]
    cut = [tensor for tensor, _ in sources]
    if not (packed := _before_split(b, cut, shapes_of) or _one_product(b, cut, shapes_of)):
        return None
    by_head = b.Transpose(
        b.reshape(packed, [b.shape(packed, (0, 1)), 3 * heads, width]), perm=_HEADS_FIRST
    )
    q, k, v = (b.slice(by_head, 1, n * heads, (n + 1) * heads) for n in range(3))
    return found.spell(b, q, k, v, _bias(b, found))


def _before_split(b: Builder, cut: list[Tensor], shapes_of: ShapesOf) -> Value | None:
    """The builder turns a product that is split by columns into three, and copies each result."""
    pieces = [found for tensor in cut if (found := match(op("Reshape", "x", None), tensor))]
    if len(pieces) < 3 or not (split := producer(pieces[0]["x"], "Split")):
        return None
    is_in_order = [past_identities(p["x"]).name for p in pieces] == [x.name for x in split.outputs]
    whole, is_by_columns = shapes_of(split.inputs[0]), split.attrs.get("axis", 0) in (2, -1)
    fits = all(whole == [(*s[:2], 3 * s[2] * s[3]) for s in shapes_of(x)] for x in cut)
    return b.value(split.inputs[0]) if is_in_order and fits and is_by_columns else None


def _one_product(b: Builder, cut: list[Tensor], shapes_of: ShapesOf) -> Value | None:
    parts = [part for tensor in cut if (part := _projection(b, tensor, shapes_of))]
    if len(parts) < 3 or len({id(part.x) for part in parts}) > 1:
        return None
    matrix = weights(b, np.concatenate([part.matrix for part in parts], 1))
    bias = weights(b, np.concatenate([part.bias for part in parts]))
    return b.MatMul(b.value(parts[0].x), matrix) + bias
