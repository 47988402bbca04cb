"""ConstantOfShape and Range stay layers, however large: a broadcast and a LINSPACE fill.

Small constant ones were folded before this. What is rewritten here:

    ConstantOfShape<v>([])          ->  v
    ConstantOfShape<bfloat16 v>(s)  ->  Cast(ConstantOfShape<float v>(s))
    Range(0.5, 1e6, 0.25)           ->  Cast(Range(0, 3999998, 1)) * 0.25 + 0.5
"""

import math

import numpy as np
import onnx

from trtgraft.core.arrays import BFLOAT16, Array, is_float
from trtgraft.core.errors import InputError
from trtgraft.graph.builder import Builder
from trtgraft.graph.surgery import op_of
from trtgraft.rewrites.context import Context, Outcome


def lower_fills(context: Context) -> None:
    """Keeps ConstantOfShape and Range as layers, however large, and counts a Range exactly."""
    context.apply("constant-of-shape", {"ConstantOfShape"}, _constant_of_shape)
    context.apply("range", {"Range"}, _range)


def fill_value(b: Builder) -> Array:
    """Return the value with which the builder's ConstantOfShape node fills its output."""
    return np.asarray(b.attribute("value", np.zeros(1, np.float32)))


def _constant_of_shape(b: Builder) -> Outcome:
    shape, value = b.input(0), fill_value(b)
    if value.dtype.isbuiltin == 2:  # BF16, FP8 and the like: FP32 holds all their values
        wide = onnx.numpy_helper.from_array(value.astype(np.float32))
        if value.dtype != BFLOAT16 and all(op_of(n) == "Cast" for n in b.node.outputs[0].outputs):
            # TensorRT has such types only for quantisation, so the casts read FP32 instead.
            name = b.node.outputs[0].name
            if all(name != output.name for output in b.surgery.graph.outputs):
                b.surgery.retype(name, np.dtype(np.float32))
                return b.ConstantOfShape(shape, value=wide), "broadcast of one FP32 value"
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
        if count >= 2**63:
            raise InputError(f"Range {b.node.name!r} has {count:.1e} values. Check its step.")
        steps = b.Range(b.constant(0, np.int64), count, 1).to(np.float32)
        return (steps * step + start).to(dtype), "integer fill, scaled, so the length is exact"
    if dtype.itemsize < 4:
        return b.Range(*(x.to(np.float32) for x in operands)).to(dtype), "fill layer, in FP32"
    return None, "fill layer"
