"""Store a decoder's weights in the one layout that serves both of its profiles.

    MatMul(x, v), MatMul(x, w)  ->  slices of MatMul(x, Transpose([v', w']))

TensorRT-RTX multiplies a single row by transposed weights, and many rows by the weights as they are
stored. So at batch 1 a plan would hold each matrix twice. Products of one input are joined here,
because the builder would join them in a layout of its own.
"""

from itertools import accumulate, pairwise

import numpy as np

from trtgraft.graph.builder import Builder
from trtgraft.graph.formulas.constants import weights
from trtgraft.graph.formulas.products import weight_shape
from trtgraft.graph.opsets.retry import edit
from trtgraft.graph.surgery import Node, Surgery, Tensor
from trtgraft.rewrites.context import Outcome
from trtgraft.rewrites.program import Program, Settings
from trtgraft.rewrites.respell import respelled

_WHY = "transposed weights, which both profiles share"
_SPARE_COLUMNS = 16


def transpose_decoder_weights(program: Program, settings: Settings) -> Program | None:
    """Stores the matrices of a --kv-cache engine transposed, so that its plan holds them once."""
    if not (settings.recipe.kv_cache and program.target.updates_in_place) or program.cpu_nodes:
        return None

    def change(surgery: Surgery) -> Program | None:
        results: dict[str, Tensor] = {}

        def turn(b: Builder) -> Outcome:
            if b.enclosing or not _takes_weights(surgery, b.node):
                return None, ""
            if b.node.name not in results:
                results.update(_products(b))
            return b.Identity(b.value(results[b.node.name])), _WHY

        return respelled(program, surgery, "kv-cache", {"MatMul", "Gemm"}, turn)

    return edit(program.model, program.source.folder, change)


def _takes_weights(surgery: Surgery, node: Node) -> bool:
    return bool(weight_shape(surgery, node)) and not node.attrs.get("transB")


def _products(b: Builder) -> dict[str, Tensor]:
    """Compute this node's product, and those of the MatMuls beside it. Return them by node."""
    x, nodes = b.node.inputs[0], [b.node]
    if b.node.op == "MatMul" and b.input(0).fact.shape:
        beside = (n for n in b.surgery.graph.nodes if n.op == "MatMul" and n.inputs)
        nodes = [n for n in beside if n.inputs[0] is x and _takes_weights(b.surgery, n)]
    matrices = [b.needs_constant(b.value(node.inputs[1]), "matrix").T for node in nodes]
    # The builder turns the slices back into separate products, unless some columns are left over
    # and an axis comes in between.
    spare = [np.zeros_like(matrices[0][:_SPARE_COLUMNS])] if len(nodes) > 1 else []
    stored = weights(b, np.ascontiguousarray(np.concatenate([*matrices, *spare])))
    whole = b.repeat(b.input(0), b.Transpose(stored), b.optional(2))
    if len(nodes) == 1:
        return {b.node.name: whole.tensor}
    whole = b.unsqueeze(whole, axis := b.rank(whole) - 1)
    spans = pairwise(accumulate(map(len, matrices), initial=0))
    parts = (b.squeeze(b.slice(whole, axis + 1, *span), axis) for span in spans)
    return {node.name: part.tensor for node, part in zip(nodes, parts, strict=True)}
