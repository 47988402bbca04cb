"""Turn spelled-out attention in half precision into ONNX's Attention operator.

    MatMul(Softmax(q @ k' * scale + bias), v)  ->  Attention<scale = 1>(q * scale, k, v, bias)

TensorRT has the operator's kernel only for half types, so this follows the cast.
"""

from dataclasses import replace

from trtgraft.core.errors import ConversionError
from trtgraft.core.report import Decision
from trtgraft.graph.builder import Builder, Value
from trtgraft.graph.formulas.attention import FUSED_HEAD_SIZES, attends_nothing
from trtgraft.graph.formulas.storage_types import is_half
from trtgraft.graph.opsets.retry import edit
from trtgraft.graph.opsets.versions import OpsetTooOldError
from trtgraft.graph.replace import replace_nodes
from trtgraft.graph.surgery import Surgery
from trtgraft.rewrites.optimise.spelled_attention import SWAP_LAST, attention_at
from trtgraft.rewrites.program import Program, Settings

_ATTENTION_OPSET = 23


def fuse_attention(program: Program, settings: Settings) -> Program | None:
    """Turns spelled-out attention in half precision into the Attention operator."""

    def change(surgery: Surgery) -> Program | None:
        decisions = []

        def fuse(b: Builder) -> Value | None:
            if result := _fused(b):
                node = program.origins.get(b.node.name, b.node.name)
                decisions.append(
                    Decision(node, "MatMul", "speed", "rewritten", "the Attention operator")
                )
            return result

        if not replace_nodes(surgery, fuse, ops={"MatMul"}):
            return None
        return replace(program, model=surgery.export(), decisions=(*program.decisions, *decisions))

    try:
        return edit(program.model, program.source.folder, change)
    except ConversionError:  # The graph cannot be raised to the operator's opset.
        return None


def _fused(b: Builder) -> Value | None:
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
    if b.surgery.opset < _ATTENTION_OPSET:
        raise OpsetTooOldError(_ATTENTION_OPSET)
    if bias:  # The operator broadcasts a mask along every axis but the last.
        bias = b.Expand(bias.to(q.dtype), b.vector([1, 1, 1, b.size(v, 2)]))
    y = b.Attention(found.scaled(b, q), b.Transpose(k, perm=SWAP_LAST), v, bias, scale=1.0)
    return b.Where(attends_nothing(b, bias), 0, y) if bias and found.zeroes_nan else y
