"""Store a decoder's weights in the one layout that serves both of its profiles.

    MatMul(x, v), MatMul(x, w)  ->  slices of MatMul(x, Transpose([v', w']))

TensorRT-RTX multiplies a single row by transposed weights, and many rows by the weights as they are
stored. So at batch 1 a plan would hold each matrix twice. Products of one input are joined here,
because the builder would join them in a layout of its own.
"""

from itertools import accumulate, pairwise

import numpy as np

from trtgraft.core.arrays import Array
from trtgraft.graph.builder import Builder, Value
from trtgraft.graph.formulas.constants import weights
from trtgraft.graph.formulas.products import weight_shape
from trtgraft.graph.formulas.storage_types import is_half
from trtgraft.graph.opsets.retry import edit
from trtgraft.graph.surgery import Node, Surgery, Tensor
from trtgraft.rewrites.context import Outcome
from trtgraft.rewrites.program import Program, Settings
from trtgraft.rewrites.respell import respelled

_WHY = "transposed weights, which both profiles share"
_SPARE_COLUMNS = 16
_PARTS = 4
_MOST_NARROW_COLUMNS = 1024
_LENGTHS_TO_CUT = range(512, 2**16, 8 * _PARTS)  # Each part must stay aligned.


def transpose_decoder_weights(program: Program, settings: Settings) -> Program | None:
    """Stores the matrices of a --kv-cache engine transposed, so that its plan holds them once."""
    if not (settings.recipe.kv_cache and program.target.updates_in_place) or program.cpu_nodes:
        return None

    # The kernel for a single row gains nothing from shorter sums.
    fixed = (spec.static_shape or () for spec in program.source.inputs)
    largest = (fact.shape or () for example in settings.examples[-1:] for fact in example.values())
    is_batched = any(
        shape[2:3] == (settings.recipe.kv_cache,) and shape[0] != 1 for shape in (*fixed, *largest)
    )

    def change(surgery: Surgery) -> Program | None:
        results: dict[str, Tensor] = {}

        def turn(b: Builder) -> Outcome:
            if b.enclosing or not _takes_weights(surgery, b.node):
                return None, ""
            if b.node.name not in results:
                results.update(_products(b, is_batched))
            return b.Identity(b.value(results[b.node.name])), _WHY

        return respelled(program, surgery, "kv-cache", {"MatMul", "Gemm"}, turn)

    return edit(program.model, program.source.folder, change)


def _takes_weights(surgery: Surgery, node: Node) -> bool:
    return bool(weight_shape(surgery, node)) and not node.attrs.get("transB")


def _product(b: Builder, transposed: Array, is_batched: bool) -> Value:
    """A narrow result gives the GPU few tiles to work on, so its sums are cut into parts."""
    x, (columns, length) = b.input(0), transposed.shape
    is_narrow = columns <= min(length, _MOST_NARROW_COLUMNS) and length in _LENGTHS_TO_CUT
    is_plain = b.node.op == "MatMul" and x.fact.shape and is_half(x.dtype)
    if not (is_batched and is_narrow and is_plain):
        stored = weights(b, np.ascontiguousarray(transposed))
        return b.repeat(x, b.Transpose(stored), b.optional(2))
    stored = weights(b, np.stack(np.split(transposed, _PARTS, axis=1)))
    rows = b.Transpose(b.reshape(x, [-1, _PARTS, length // _PARTS]), perm=(1, 0, 2))
    stack = b.MatMul(rows, b.Transpose(stored, perm=(0, 2, 1)))
    # A ReduceSum would slow the kernel of the norm that follows.
    shape = [b.shape(x, range(b.rank(x) - 1)), columns]
    parts = [b.reshape(b.slice(stack, 0, n, n + 1), shape) for n in range(_PARTS)]
    return (parts[0] + parts[1]) + (parts[2] + parts[3])


def _products(b: Builder, is_batched: bool) -> dict[str, Tensor]:
    """Compute this node's product, and those of the MatMuls beside it. Return them by node."""
    x, nodes = b.node.inputs[0], [b.node]
    if b.node.op == "MatMul" and b.input(0).fact.shape:
        beside = (n for n in b.surgery.graph.nodes if n.op == "MatMul" and n.inputs)
        nodes = [n for n in beside if n.inputs[0] is x and _takes_weights(b.surgery, n)]
    matrices = [b.needs_constant(b.value(node.inputs[1]), "matrix").T for node in nodes]
    # The builder turns the slices back into separate products, unless some columns are left over
    # and an axis comes in between.
    spare = [np.zeros_like(matrices[0][:_SPARE_COLUMNS])] if len(nodes) > 1 else []
    whole = _product(b, np.concatenate([*matrices, *spare]), is_batched)
    if len(nodes) == 1:
        return {b.node.name: whole.tensor}
    whole = b.unsqueeze(whole, axis := b.rank(whole) - 1)
    spans = pairwise(accumulate(map(len, matrices), initial=0))
    parts = (b.squeeze(b.slice(whole, axis + 1, *span), axis) for span in spans)
    return {node.name: part.tensor for node, part in zip(nodes, parts, strict=True)}
