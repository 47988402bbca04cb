"""Turn spelled-out attention in half precision into ONNX's Attention operator.

    MatMul(Softmax(q @ k' * scale + bias), v)  ->  Attention<scale = 1>(q * scale, k, v, bias)

TensorRT has the operator's kernel only for half types, so this follows the cast.
"""

from trtgraft.core.errors import ConversionError
from trtgraft.graph.builder import Builder, Value
from trtgraft.graph.formulas.attention import FUSED_HEAD_SIZES, attends_nothing
from trtgraft.graph.formulas.storage_types import is_half
from trtgraft.graph.opsets.retry import edit
from trtgraft.graph.opsets.versions import OpsetTooOldError
from trtgraft.graph.surgery import Surgery, past
from trtgraft.rewrites.context import Context, Outcome
from trtgraft.rewrites.optimise.spelled_attention import (
    AS_IT_IS,
    SWAP_LAST,
    ShapesOf,
    SpelledAttention,
    attention_at,
    repeated,
    unrepeated,
    untransposed,
)
from trtgraft.rewrites.program import Program, Settings
from trtgraft.rewrites.respell import respelled

_ATTENTION_OPSET = 23


def fuse_attention(program: Program, settings: Settings) -> Program | None:
    """Turns spelled-out attention in half precision into the Attention operator."""

    def change(surgery: Surgery) -> Program | None:
        context = Context(surgery, settings)
        context.estimate_all()

        def fuse(b: Builder) -> Outcome:
            return _fused(b, context), "the Attention operator"

        return respelled(program, surgery, "speed", {"MatMul"}, fuse)

    try:
        return edit(program.model, program.source.folder, change)
    except ConversionError:  # The graph cannot be raised to the operator's opset.
        return None


def _fused(b: Builder, context: Context) -> Value | None:
    if b.enclosing or (found := attention_at(b)) is None or found.changes_type:
        return None
    q, k, v = map(b.value, (found.queries, found.transposed_keys, found.values))
    bias = None if found.bias is None else b.value(found.bias)
    if not is_half(q.dtype) or (bias and bias.fact.shape is None):
        return None
    # The operator broadcasts no batch and no heads, and its kernel has one width for all.
    qs, ks, vs = (x.fact.shape or () for x in (q, k, v))
    groups = [*zip(qs[:2], ks[:2], vs[:2], strict=True), (qs[3], ks[2], vs[3])]
    *_, widths = known = [{*sizes} - {None} for sizes in groups]
    if any(len(sizes) > 1 for sizes in known) or not widths <= {*FUSED_HEAD_SIZES}:
        return None
    # The builder has no kernel for one head, nor for a profile of one token in the narrowest heads.
    narrowest = FUSED_HEAD_SIZES[0] if context.settings.recipe.kv_cache else None
    if any(s[1] == 1 or s[3] == narrowest for s in context.shapes_of(found.queries)):
        return None
    if b.surgery.opset < _ATTENTION_OPSET:
        raise OpsetTooOldError(_ATTENTION_OPSET)
    k, v = _keys_and_values(b, found, context.shapes_of)
    if bias:  # The operator broadcasts a mask along every axis but the last.
        bias = b.Expand(bias.to(q.dtype), b.vector([1, 1, 1, b.size(v, 2)]))
    y = b.Attention(found.scaled(b, q), k, v, bias, scale=1.0)
    return b.Where(attends_nothing(b, bias), 0, y) if bias and found.zeroes_nan else y


def _keys_and_values(b: Builder, found: SpelledAttention, shapes_of: ShapesOf) -> list[Value]:
    """The operator shares heads by itself, which saves a copy of the whole cache."""
    operands = (found.transposed_keys, SWAP_LAST), (found.values, AS_IT_IS)
    sources = (untransposed(past(x, "Cast"), perm, shapes_of) for x, perm in operands)
    (keys, copies), (values, same) = (repeated(source, shapes_of) for source in sources)
    if copies == same > 1:
        dtype = b.value(found.values).dtype
        return [unrepeated(b, heads, shapes_of).to(dtype) for heads in (keys, values)]
    return [b.Transpose(b.value(found.transposed_keys), perm=SWAP_LAST), b.value(found.values)]
