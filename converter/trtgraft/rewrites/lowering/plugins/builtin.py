"""With `--lower plugin`, LeakyRelu, CumSum, ConstantOfShape and Range become plugins.

    CumSum<reverse=1>(x, 1)  ->  TrtgraftCumulative<axis=1, reverse=1>(x)

CumProd always does, since TensorRT has no layer for it. Random nodes are in `random`.
"""

from collections.abc import Callable

import numpy as np
import onnx

from trtgraft.graph.builder import Builder, Value
from trtgraft.rewrites.context import Context, Outcome
from trtgraft.rewrites.lowering.cumsum.scans import on_each_axis
from trtgraft.rewrites.lowering.layers.fills import fill_value
from trtgraft.rewrites.lowering.plugins.call import (
    MOST_FILLED_AXES,
    call_plugin,
    dims_of,
    kernel_type,
    widened,
)
from trtgraft_plugins import Cumulative, Fill, LeakyRelu


def lower_to_plugins(context: Context) -> None:
    """Lowers nodes to plugins, where `--lower` asks or nothing else works."""

    def lower(b: Builder) -> Outcome:
        is_scan = _LOWERINGS[b.node.op] is _cumulative
        if not context.wants_plugin(b, b.node.op == "CumProd", has_workspace=is_scan):
            return None, ""
        result = None if b.input(0).dtype is None else _LOWERINGS[b.node.op](b)
        if result is None:
            return None, "no plugin, since its input's type or rank is unknown"
        return result, "plugin"

    context.apply("plugin", _LOWERINGS, lower)


def _leaky_relu(b: Builder) -> Value:
    x, alpha = b.input(0), b.node.attrs.get("alpha", 0.01)

    def reference(r: Builder, x: Value) -> Value:
        return r.LeakyRelu(widened(x), alpha=alpha).to(x.dtype)

    return call_plugin(b, LeakyRelu(alpha), [x.to(kernel_type(x.dtype))], reference).to(x.dtype)


def _cumulative(b: Builder) -> Value | None:
    x, known = b.input(0), b.input(1).fact.value
    exclusive, reverse = (bool(b.node.attrs.get(flag, 0)) for flag in ("exclusive", "reverse"))
    operand = x.to(kernel_type(x.dtype))

    def scan(axis: int) -> Value:
        def reference(r: Builder, x: Value) -> Value:
            return r.repeat(widened(x), r.constant(axis, np.int64)).to(x.dtype)

        plugin = Cumulative(axis, "sum" if b.node.op == "CumSum" else "prod", exclusive, reverse)
        return call_plugin(b, plugin, [operand], reference)

    if known is not None:
        return scan(int(known.flat[0])).to(x.dtype)
    return on_each_axis(b, len(x.fact.shape), scan).to(x.dtype) if x.fact.shape else None


def _constant_of_shape(b: Builder) -> Value | None:
    shape, value = b.input(0), fill_value(b)
    if shape.fact.static_shape is None or not 0 < shape.fact.static_shape[0] <= MOST_FILLED_AXES:
        return None
    dtype = kernel_type(value.dtype)
    held = value.astype(dtype)
    dims, inputs = dims_of(shape)

    def reference(r: Builder, *given: Value) -> Value:
        plain = held.astype(np.float32) if held.dtype.kind == "V" else held
        sizes = given[0] if given else r.constant(dims, np.int64)
        return r.ConstantOfShape(sizes, value=onnx.numpy_helper.from_array(plain)).to(held.dtype)

    plugin = Fill("constant", dtype.name, dims, alpha=held.item())
    return call_plugin(b, plugin, inputs, reference).to(value.dtype)


def _range(b: Builder) -> Value:
    start, limit, step = map(b.input, range(3))
    dtype = kernel_type(start.dtype)
    # Only the native Range's shape is used, so TensorRT never computes its values.
    dims, inputs = dims_of(b.Shape(b.Range(start, limit, step)))
    first, stride = start.to(dtype), b.Reshape(step.to(dtype), [1])
    if first.fact.value is None or stride.fact.value is None:
        plugin = Fill("linspace", dtype.name, dims, parameter_inputs=True)
        inputs = [first, stride, *inputs]
    else:
        steps = (stride.fact.value.item(),)
        plugin = Fill("linspace", dtype.name, dims, first.fact.value.item(), steps)

    def reference(r: Builder, *given: Value) -> Value:
        fixed = (r.constant(number, dtype) for number in (plugin.alpha, plugin.beta))
        alpha, beta = map(widened, given[:2] if plugin.parameter_inputs else fixed)
        count = r.Gather(given[-1], r.constant(0, np.int64)) if dims is None else dims[0]
        return (r.Range(r.constant(0, np.int64), count, 1).to(beta.dtype) * beta + alpha).to(dtype)

    return call_plugin(b, plugin, inputs, reference).to(start.dtype)


_LOWERINGS: dict[str, Callable[[Builder], Value | None]] = {
    "LeakyRelu": _leaky_relu,
    "CumSum": _cumulative,
    "CumProd": _cumulative,
    "ConstantOfShape": _constant_of_shape,
    "Range": _range,
}
