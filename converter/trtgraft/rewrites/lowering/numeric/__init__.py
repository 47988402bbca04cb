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

_MODULES = (integers, bits, products, experts, pointwise, quantised, fused, recent, functions)
RULES: tuple[Rule, ...] = tuple(rule for module in _MODULES for rule in module.RULES)
