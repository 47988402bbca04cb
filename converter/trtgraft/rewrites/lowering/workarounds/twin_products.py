"""Give a product another shape, where TensorRT-RTX may compute only a part of its result.

    MatMul(x[N, K], w[K, N])  ->  Slice(MatMul(x, w with more columns of zeros))

That happens in MaxViT, to a widening product with a square result. Transformers have such products
too, and are right. What sets MaxViT apart is a pointwise convolution from the same K to the same N.
"""

import math

from trtgraft.core.target import MIXES_UP_PRODUCTS
from trtgraft.graph.builder import Builder
from trtgraft.graph.formulas.products import weight_shape, with_more_columns
from trtgraft.graph.surgery import op_of, walk
from trtgraft.rewrites.context import Context, Outcome


def separate_twin_products(context: Context) -> None:
    """Pads a widening product whose result may be square, if a convolution has the same weights."""
    if not context.settings.target.has_fault(MIXES_UP_PRODUCTS):
        return
    surgery, nodes = context.surgery, list(walk(context.surgery.graph))
    kernels = (surgery.fact(n.inputs[1]).static_shape for n in nodes if op_of(n) == "Conv")
    widening = {(k[1], k[0]) for k in kernels if k and k[0] > k[1] and math.prod(k[2:]) == 1}

    def lower(b: Builder) -> Outcome:
        if not (shape := weight_shape(surgery, b.node)) or shape not in widening:
            return None, ""
        rows = [math.prod(each) // shape[0] for each in context.shapes_of(b.node.inputs[0])]
        if rows and not min(rows) <= shape[1] <= max(rows):
            return None, ""
        return with_more_columns(b), "more columns, as TensorRT may get a square result wrong"

    if twins := [node for node in nodes if weight_shape(surgery, node) in widening]:
        context.estimate(node.inputs[0] for node in twins)
        context.apply("twin-products", {"MatMul", "Gemm"}, lower)
