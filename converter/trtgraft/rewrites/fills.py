"""ConstantOfShape and Range stay layers, however large: a broadcast and a LINSPACE fill.

Small constant ones were folded before this. What is rewritten here:

    ConstantOfShape<v>([])          ->  v
    ConstantOfShape<bfloat16 v>(s)  ->  Cast(ConstantOfShape<float v>(s))
    Range(0.5, 1e6, 0.25)           ->  Cast(Range(0, 3999998, 1)) * 0.25 + 0.5
"""

import math

import numpy as np
import onnx

from trtgraft.core.arrays import Array, is_float
from trtgraft.graph.builder import Builder
from trtgraft.graph.surgery import tensor_proto
from trtgraft.rewrites.context import Context, Outcome


def lower_fills(context: Context) -> None:
    context.apply("constant-of-shape", {"ConstantOfShape"}, _constant_of_shape)
    context.apply("range", {"Range"}, _range)


def fill_value(b: Builder) -> Array:
    """The value of the builder's ConstantOfShape node."""
    if "value" not in b.node.attrs:
        return np.zeros(1, np.float32)
    return onnx.numpy_helper.to_array(tensor_proto(b.node.attrs["value"]))


def _constant_of_shape(b: Builder) -> Outcome:
    shape, value = b.input(0), fill_value(b)
    if is_float(value.dtype) and value.dtype.itemsize == 2 and value.dtype != np.float16:
        # ONNX Runtime has no BF16 kernel, and would leave the rewritten graph unchecked.
        wide = onnx.numpy_helper.from_array(value.astype(np.float32))
        return b.ConstantOfShape(shape, value=wide).to(value.dtype), "broadcast of one FP32 value"
    if shape.fact.shape == (0,):
        return b.constant(value.reshape(())), "a scalar constant"
    return None, "broadcast of one value, never stored as a weight"


def _range(b: Builder) -> Outcome:
    operands = [b.input(index) for index in range(3)]
    dtype = operands[0].dtype
    if dtype is None or not is_float(dtype):
        return None, "fill layer"
    known = [float(x.fact.value.item()) for x in operands if x.fact.value is not None]
    if len(known) == 3 and known[2] and all(map(math.isfinite, known)):
        # TensorRT would count in FP32, and be one out on a long range.
        start, limit, step = known
        count = max(math.ceil((limit - start) / step), 0)
        steps = b.Range(b.constant(0, np.int64), count, 1).to(np.float32)
        return (steps * step + start).to(dtype), "integer fill, scaled, so the length is exact"
    if dtype.itemsize < 4:
        return b.Range(*(x.to(np.float32) for x in operands)).to(dtype), "fill layer, in FP32"
    return None, "fill layer"
