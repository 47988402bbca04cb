"""A step that changes no value, and that TensorRT fuses nothing across."""

import numpy as np

from trtgraft.core.arrays import is_float
from trtgraft.graph.builder import Builder, Value
from trtgraft.graph.formulas.constants import is_constant


def fence(b: Builder, x: Value) -> Value:
    """A running sum over an axis of length one, which TensorRT runs as a kernel of its own."""
    if x.dtype is None or not is_float(x.dtype) or is_constant(x.tensor):
        return x
    return b.squeeze(b.CumSum(b.unsqueeze(x, 0), b.constant(0, np.int64)), 0)
