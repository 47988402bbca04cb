"""What the rule for the Attention operator shares with the pass that writes that operator."""

import numpy as np

from trtgraft.graph.builder import Builder, Value

FUSED_HEAD_SIZES = range(16, 257, 8)


def attends_nothing(b: Builder, bias: Value) -> Value:
    """Mark the rows that a bias hides wholly, for which TensorRT's kernel does not give zeros."""
    return ~(b.reduce("ReduceMax", bias, [-1], keep=True).to(np.float32) > -np.inf)
