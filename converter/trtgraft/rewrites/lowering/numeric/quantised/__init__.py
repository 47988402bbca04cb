"""Quantised operators. They stay in INT8 where TensorRT can use it, and else compute in float."""

from trtgraft.rewrites.lowering.numeric.quantised import (
    blocks,
    linear,
    pointwise,
    products,
    recurrent,
)

RULES = (*linear.RULES, *products.RULES, *pointwise.RULES, *blocks.RULES, *recurrent.RULES)
