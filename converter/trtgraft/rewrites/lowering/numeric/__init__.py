"""Integer, quantised and fused operators, and those that ONNX defines by a function."""

from trtgraft.rewrites.lowering.numeric import (
    bits,
    experts,
    functions,
    fused,
    integers,
    pointwise,
    products,
    quantised,
    recent,
)
from trtgraft.rewrites.rule import Rule

RULES: tuple[Rule, ...] = (
    *integers.RULES,
    *bits.RULES,
    *products.RULES,
    *experts.RULES,
    *pointwise.RULES,
    *quantised.RULES,
    *fused.RULES,
    *recent.RULES,
    *functions.RULES,
)
