"""Other forms of a product with a matrix of weights."""

import numpy as np

from trtgraft.graph.builder import Builder, Value
from trtgraft.graph.formulas.constants import is_constant, weights
from trtgraft.graph.surgery import Node, Surgery, op_of


def weight_shape(surgery: Surgery, node: Node) -> tuple[int, int] | None:
    """Return the inner length and the columns of a MatMul or a Gemm with constant weights."""
    if op_of(node) not in ("MatMul", "Gemm") or not is_constant(node.inputs[1]):
        return None
    if len(shape := surgery.fact(node.inputs[1]).static_shape or ()) != 2:
        return None
    return (shape[1], shape[0]) if node.attrs.get("transB") else (shape[0], shape[1])


def with_more_columns(b: Builder, count: int = 8) -> Value | None:
    """Multiply by weights with more columns of zeros, and drop those. That takes another kernel."""
    if not (shape := weight_shape(b.surgery, b.node)) or (matrix := b.known(b.input(1))) is None:
        return None
    padding = [(0, 0), (0, count)][:: -1 if b.attribute("transB") else 1]
    product = b.slice(b.repeat(b.input(0), weights(b, np.pad(matrix, padding))), -1, 0, shape[1])
    bias, beta = b.optional(2), b.attribute("beta", 1.0)
    return product if bias is None or beta == 0 else product + (bias if beta == 1 else bias * beta)
