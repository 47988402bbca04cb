"""Give a square product a shape of its own, where TensorRT-RTX would run it on another's kernel.

    MatMul(x, w[K, K])  ->  Slice(MatMul(x, w with more columns of zeros))

When a product with K x K weights and one with K x N weights both have N rows, the first can get
the second's kernel. A transformer has that pair in its attention's output and its first MLP layer.
"""

import math

from trtgraft.core.target import MIXES_UP_PRODUCTS
from trtgraft.graph.builder import Builder
from trtgraft.graph.formulas.products import weight_shape, with_more_columns
from trtgraft.graph.surgery import Node, walk
from trtgraft.rewrites.context import Context, Outcome


def separate_twin_products(context: Context) -> None:
    """Widens a square product that TensorRT would mistake for another with as many rows."""
    if not context.settings.target.has_fault(MIXES_UP_PRODUCTS):
        return
    surgery = context.surgery
    shapes = [
        (node, shape) for node in walk(surgery.graph) if (shape := weight_shape(surgery, node))
    ]
    square = {inner for _, (inner, columns) in shapes if inner == columns}
    others = [(node, k, n) for node, (k, n) in shapes if k in square and k != n]
    context.estimate(node.inputs[0] for node, _, _ in others)
    twins = {(k, n) for node, k, n in others if _may_have_rows(context, node, n)}

    def lower(b: Builder) -> Outcome:
        inner, columns = weight_shape(surgery, b.node) or (0, 1)
        rows = (n for k, n in twins if k == inner == columns)
        if not any(_may_have_rows(context, b.node, count) for count in rows):
            return None, ""
        return with_more_columns(b), "more columns, or it would get another product's kernel"

    if twins:
        context.apply("twin-products", {"MatMul", "Gemm"}, lower)


def _may_have_rows(context: Context, product: Node, count: int) -> bool:
    rows = [math.prod(shape[:-1]) for shape in context.shapes_of(product.inputs[0])]
    return not rows or min(rows) <= count <= max(rows)
