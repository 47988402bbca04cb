"""Integer, quantised and fused operators, and those that ONNX defines by a function."""

from trtgraft.rewrites.rule import Rule

RULES: tuple[Rule, ...] = ()
