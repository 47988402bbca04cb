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
from trtgraft.graph.builder import Builder, Value
from trtgraft.graph.formulas.exact_sizes import is_power_of_two, steps_in
from trtgraft.graph.formulas.storage_types import widened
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
    dtype = b.input(0).dtype
    if dtype is None or not is_float(dtype):
        return None, "fill layer"
    if (counted := counted_range(b))[0] is not None:
        return counted
    if dtype.itemsize < 4:
        operands = (b.input(index).to(np.float32) for index in range(3))
        return b.Range(*operands).to(dtype), "fill layer, in FP32"
    return None, "fill layer"


def counted_range(b: Builder) -> Outcome:
    """Count a float Range as ONNX Runtime does: the span in its own type, the quotient exactly.

    TensorRT divides in FP32, and so finds three steps of 0.1 below 0.3 where there are four.
    """
    dtype = b.input(0).dtype
    start, limit, step = (b.scalar(widened(b.input(index))) for index in range(3))
    first, last, stride = (x.fact.value for x in (start, limit, step))
    count: Value | int
    if first is not None and last is not None and stride is not None:
        if not (stride and np.isfinite([first, last, stride]).all()):
            return None, ""
        count = max(math.ceil(float(last - first) / float(stride)), 0)
        if count >= 2**63:
            raise InputError(f"Range {b.node.name!r} has {count:.1e} values.", "Check its step.")
    elif stride is not None and is_power_of_two(float(stride)):
        return None, ""
    elif dtype == np.float64:
        count = b.at_least(b.Ceil((limit - start) / step).to(np.int64), 0)
    else:
        count = steps_in(limit - start, step)
    if isinstance(count, Value) and (first is None or stride is None):
        # The builder fails on a float that sets a size and is also data, unless the layer reads it.
        safe_limit = start + b.at_least(count.to(start.dtype) - 0.5, 0) * step
        return b.Range(start, safe_limit, step).to(dtype), "fill layer, with its length made exact"
    values = b.arange(count).to(start.dtype) * step + start
    return values.to(dtype), "integer fill, scaled, so the length is exact"
