"""LeakyRelu stays TensorRT's activation layer, unless its slope breaks that layer.

    LeakyRelu<alpha=0>(x)  ->  Where(x < 0, x * 0, x)

With a slope of zero the layer turns +inf into NaN in FP32, and lets -inf through in half types.
"""

import numpy as np

from trtgraft.core.arrays import is_float
from trtgraft.graph.builder import Builder
from trtgraft.rewrites.context import Context, Outcome


def lower_leaky_relu(context: Context) -> None:
    """Keeps the activation layer, unless the slope is one that it mishandles."""
    context.apply("leaky-relu", {"LeakyRelu"}, _lower)


def _lower(b: Builder) -> Outcome:
    x, alpha = b.input(0), b.node.attrs.get("alpha", 0.01)
    if x.dtype is None or not is_float(x.dtype) or _survives(alpha, x.dtype):
        return None, "activation layer"
    wide = x.to(np.float32) if x.dtype.itemsize < 4 else x
    why = "a select, since the activation layer mishandles infinities at this slope"
    return b.Where(wide < 0, wide * alpha, wide).to(x.dtype), why


def _survives(alpha: float, dtype: np.dtype[np.floating]) -> bool:
    """Does the slope keep its value in the tensor's type, in which the layer stores it?"""
    with np.errstate(all="ignore"):
        held = float(np.array(alpha).astype(dtype))
    return abs(held - alpha) < abs(alpha) / 128
