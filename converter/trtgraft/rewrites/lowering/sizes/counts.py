"""Rewrite nodes with operands from data, so that only an element count needs a bound.

Range(a, b, s)      ->  Range(0, ceil((b - a) / s), 1) * s + a
Slice(x, a, a + 5)  ->  Gather(x, a + Range(0, count, 1))
"""

import math
from collections.abc import Collection

import numpy as np

from trtgraft.core.arrays import is_float
from trtgraft.graph.builder import Builder, Value
from trtgraft.graph.formulas.axes import from_start, sizes_of, volume
from trtgraft.graph.surgery import producer
from trtgraft.rewrites.context import Outcome
from trtgraft.rewrites.lowering.layers.resize import resize_by_gathers


def counted_mask(b: Builder) -> Value | None:
    """If the node is a ReduceSum that counts a whole boolean tensor, return that tensor."""
    cast, result = producer(b.node.inputs[0], "Cast"), b.surgery.fact(b.node.outputs[0])
    if cast is None or result.static_shape is None or math.prod(result.static_shape) != 1:
        return None
    mask = cast.inputs[0]
    while view := producer(mask, "Reshape", "Flatten"):
        mask = view.inputs[0]
    fact = b.surgery.fact(mask)
    is_count = result.dtype is not None and result.dtype.kind == "i"
    return b.value(mask) if is_count and fact.dtype == np.bool_ and fact.shape is not None else None


def limit_count(b: Builder) -> Outcome:
    if (mask := counted_mask(b)) is None:
        return None, ""
    total = b.repeat(*b.inputs())
    most = b.scalar(volume(b, sizes_of(b, mask))).to(total.dtype)
    return b.Min(total, most), "a count, which cannot pass the size of its mask"


def count_first(b: Builder, data: Collection[str]) -> Outcome:
    if b.node.op == "Resize":
        sizes = b.optional(3)
        if sizes is None or sizes.tensor.name not in data:
            return None, ""
        return resize_by_gathers(b), "gathers, since its sizes come from data"
    if b.node.op == "Range":
        start, limit, step = map(b.input, range(3))
        plain = not is_float(start.dtype) and not {start.tensor.name, step.tensor.name} & {*data}
        if plain or not any(tensor.name in data for tensor in b.node.inputs):
            return None, ""
        return _range(b, start, limit, step), "a count, and then arithmetic"
    if not any(tensor.name in data for tensor in b.node.inputs[1:3]):
        return None, ""
    return _slice(b), "a gather, since its bounds come from data"


def _range(b: Builder, start: Value, limit: Value, step: Value) -> Value:
    wide = np.float64 if start.dtype == np.float64 else np.float32
    if is_float(start.dtype):
        count = b.Ceil((limit.to(wide) - start.to(wide)) / step.to(wide)).to(np.int64)
        return (b.arange(b.at_least(count, 0)).to(wide) * step.to(wide) + start.to(wide)).to(
            start.dtype
        )
    first, stop, stride = (x.to(np.int64) for x in (start, limit, step))
    count = (stop - first + stride - b.Where(stride < 0, -1, b.constant(1, np.int64))) / stride
    return (b.arange(b.at_least(count, 0)) * stride + first).to(start.dtype)


def _slice(b: Builder) -> Value:
    x, starts, ends, axes, steps = b.input(0), b.input(1), b.input(2), b.optional(3), b.optional(4)
    count = int(b.needs_constant(b.size(starts, 0), "number of axes")[0])
    along = b.needs_constant(axes, "list of axes").tolist() if axes else list(range(count))
    strides = b.needs_constant(steps, "step").tolist() if steps else [1] * count
    for index, (axis, step) in enumerate(zip(along, strides, strict=True)):
        axis %= b.rank(x)
        length = b.size(x, axis)
        start, end = (b.Gather(bound, [index]).to(np.int64) for bound in (starts, ends))
        start, end = (from_start(bound, length) for bound in (start, end))
        last = length if step > 0 else length - 1
        start = b.at_least(b.at_most(start, last), 0)
        end = b.at_least(b.at_most(end, last), 0 if step > 0 else -1)
        taken = b.at_least((end - start + step - int(np.sign(step))) / step, 0)
        x = b.Gather(x, b.arange(b.Min(taken, length)) * step + start, axis=axis)
    return x
