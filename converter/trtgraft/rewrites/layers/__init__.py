"""Operators on tensors that TensorRT lacks, or builds wrongly, in layers that it has."""

from trtgraft.rewrites.layers import resize
from trtgraft.rewrites.rule import Rule

RULES: tuple[Rule, ...] = (*resize.RULES,)
