"""Integer, quantised and fused operators, and those that ONNX defines by a function."""

from trtgraft.rewrites.numeric import (
    bits,
    functions,
    fused,
    integers,
    pointwise,
    products,
    quantised,
)
from trtgraft.rewrites.rule import Rule

RULES: tuple[Rule, ...] = (
    *integers.RULES,
    *bits.RULES,
    *products.RULES,
    *pointwise.RULES,
    *quantised.RULES,
    *fused.RULES,
    *functions.RULES,
)
