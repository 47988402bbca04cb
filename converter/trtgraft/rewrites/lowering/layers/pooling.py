"""Pools that TensorRT's layer lacks or gets wrong, computed one axis at a time.

    MaxPool<dilations>(x)  ->  ReduceMax(Gather(x, taps)), for each axis
    its Indices            ->  the least position among the taps that hold the maximum
    MaxUnpool(x, indices)  ->  ScatterElements(zeros, indices, x)

With `ceil_mode` the layer keeps a last window that starts past the input, which ONNX drops.
"""

from collections.abc import Iterator

import numpy as np
import onnx

from trtgraft.graph.builder import Builder, Value
from trtgraft.graph.formulas.axes import along, full, lowest, product, take, take_or, within
from trtgraft.graph.formulas.storage_types import is_integer, widened
from trtgraft.rewrites.context import Outcome
from trtgraft.rewrites.lowering.layers.sliding import Slide, paddings, slides, steps
from trtgraft.rewrites.rule import Rule

_WHY = "gathers and a reduction, one axis at a time"
_DISPUTED_DIVISOR = (
    "ONNX leaves open the divisor of an AveragePool window that `ceil_mode` carries past the "
    "padding, under `count_include_pad`. The engine does not count the part outside, like PyTorch "
    "and ONNX Runtime; onnx.reference and ONNX's own test do."
)


def _slides(b: Builder) -> list[Slide]:
    return slides(b, b.input(0), b.attribute("kernel_shape"))


def _windows(b: Builder, x: Value, slide: Slide, fill: float) -> Value:
    taps = slide.taps(b)
    return take_or(b, x, slide.axis, taps, within(taps, slide.size), fill)


def _max_pool(b: Builder) -> Outcome:
    x = b.input(0)
    if len(b.node.outputs) > 1 and not b.is_used(1):
        return b.repeat(x), "without the indices, which nothing reads"
    b.rank(x)  # This raises if the input's type is unknown.
    y = x.to(np.int32) if is_integer(x.dtype) else b.Where(b.IsNaN(x), -np.inf, x)
    positions = _positions(b, x) if b.is_used(1) else None
    for slide in _slides(b):
        windows = _windows(b, y, slide, lowest(y.dtype))
        y = b.reduce("ReduceMax", windows, [slide.axis + 1])
        if positions:
            nowhere = np.iinfo(np.int32).max
            beaten = windows < b.unsqueeze(y, slide.axis + 1)
            holders = b.Where(beaten, nowhere, _windows(b, positions, slide, nowhere))
            positions = b.reduce("ReduceMin", holders, [slide.axis + 1])
    if not is_integer(x.dtype) and (positions or _is_dilated(b)):
        # ONNX Runtime scans such a window from its first element, and nothing beats a NaN there.
        first = _first_in_each_window(b, x)
        y = b.Where(b.IsNaN(first), first, y)
        if positions:
            start = _first_in_each_window(b, _positions(b, x))
            positions = b.Where(b.IsNaN(first), start, positions)
    return [y.to(x.dtype), positions and _indices(b, x, positions.to(np.int64))], _WHY


def _first_in_each_window(b: Builder, x: Value) -> Value:
    for slide in _slides(b):
        starts = b.arange(slide.count) * slide.stride - slide.before
        x = take(b, x, slide.axis, b.Where(starts < 0, starts % slide.dilation, starts))
    return x


def _positions(b: Builder, x: Value) -> Value:
    """Return each element's row-major position in its plane. The lowest wins a tie."""
    spatial = range(2, b.rank(x))
    places = b.arange(product(b, x, spatial)).to(np.int32)
    return b.reshape(places, [1, 1, b.shape(x, spatial)])


def _indices(b: Builder, x: Value, positions: Value) -> Value:
    rank = b.rank(x)
    if b.attribute("storage_order", 0):
        rows, positions = positions, positions * 0
        for axis in range(2, rank):
            coordinate = rows / product(b, x, range(axis + 1, rank)) % b.size(x, axis)
            positions = positions + coordinate * product(b, x, range(2, axis))
    planes = b.arange(product(b, x, range(2))) * product(b, x, range(2, rank))
    return positions + b.reshape(planes, [b.shape(x, range(2)), *[1] * (rank - 2)])


def _sums(b: Builder, x: Value, slide: Slide) -> Value:
    return b.reduce("ReduceSum", _windows(b, x, slide, 0), [slide.axis + 1])


def _average_pool(b: Builder) -> Outcome:
    y = widened(b.input(0))
    for slide in _slides(b):
        counted = within(slide.taps(b), slide.size)
        if b.attribute("count_include_pad", 0):  # What `ceil_mode` adds is still not counted.
            counted = slide.taps(b) < slide.size + slide.after
        counts = b.at_least(b.reduce("ReduceSum", counted.to(y.dtype), [1]), 1)
        y = _sums(b, y, slide) / along(b, counts, slide.axis, y)
    return y.to(b.input(0).dtype), _WHY


def _lp_pool(b: Builder) -> Outcome:
    x, p = b.input(0), float(b.attribute("p", 2))
    y = b.Abs(widened(x))
    y = y if p == 1 else y * y if p == 2 else b.Pow(y, p)
    if b.node.op == "GlobalLpPool":
        y = b.reduce("ReduceSum", y, range(2, b.rank(x)), keep=True)
    else:
        for slide in _slides(b):
            y = _sums(b, y, slide)
    y = y if p == 1 else b.Sqrt(y) if p == 2 else b.Pow(y, 1 / p)
    return y.to(x.dtype), "the root of a sum of powers of magnitudes"


def _overhangs(b: Builder) -> Iterator[tuple[int, int]]:
    """Yield, for each axis, how far the last `ceil_mode` window reaches past the padding, and how
    far past the input's last element it starts. A dynamic axis gives its worst case."""
    if not b.attribute("ceil_mode", 0) or b.attribute("auto_pad", "").startswith("SAME"):
        return
    kernels = b.attribute("kernel_shape")
    sizes = (b.input(0).fact.shape or [None] * (len(kernels) + 2))[2:]
    strides, pads = steps(b, "strides", len(kernels)), paddings(b, len(kernels))
    gaps = steps(b, "dilations", len(kernels))
    spans = [(kernel - 1) * gap + 1 for kernel, gap in zip(kernels, gaps, strict=False)]
    for size, span, stride, (before, after) in zip(sizes, spans, strides, pads, strict=False):
        overhang = stride - 1 if size is None else (span - size - before - after) % stride
        yield overhang, after + overhang - span + 1


def _keeps_an_empty_window(b: Builder) -> bool:
    return any(start > 0 for _, start in _overhangs(b))


def _counts_the_overhang(b: Builder) -> bool:
    counts_padding = b.attribute("count_include_pad", 0)
    return bool(counts_padding) and any(overhang for overhang, _ in _overhangs(b))


def is_unsettled(b: Builder) -> bool:
    """Is this a dilated AveragePool whose divisor the references dispute? PyTorch lacks it."""
    return _counts_the_overhang(b) and _is_dilated(b)


def _average_caveat(b: Builder) -> str | None:
    return _DISPUTED_DIVISOR if _counts_the_overhang(b) else None


def _average_mishandled(b: Builder) -> bool:
    return _keeps_an_empty_window(b) or _counts_the_overhang(b)


def _average(b: Builder) -> Outcome:
    padded = any(b.attribute("pads", ()))
    if _counts_the_overhang(b) and not (padded or _keeps_an_empty_window(b) or _is_dilated(b)):
        kept = [a for a in b.surgery.proto_of(b.node).attribute if a.name != "count_include_pad"]
        like = onnx.NodeProto(op_type="AveragePool", attribute=kept)
        return b.repeat(b.input(0), like=like), "the pooling layer, counting only the input"
    return _average_pool(b)


def _is_dilated(b: Builder) -> bool:
    return any(gap != 1 for gap in b.attribute("dilations", ()))


def _lp_mishandled(b: Builder) -> bool:
    """Is the layer wrong here? It scales an average by the kernel's size, and may omit Abs."""
    if b.node.op == "GlobalLpPool":
        return bool(b.attribute("p", 2) != 2)
    return _keeps_an_empty_window(b) or any(overhang for overhang, _ in _overhangs(b))


def _max_unpool(b: Builder) -> Outcome:
    x, shape, kernels = b.input(0), b.optional(2), b.attribute("kernel_shape")
    if shape is None:
        axes = zip(
            kernels, steps(b, "strides", len(kernels)), paddings(b, len(kernels)), strict=True
        )
        sizes = [
            (b.size(x, axis) - 1) * stride + (kernel - sum(pads))
            for axis, (kernel, stride, pads) in enumerate(axes, start=2)
        ]
        shape = b.vector([b.shape(x, range(2)), *sizes])
    zeros = b.reshape(full(b, shape, 0, x.dtype), [-1])
    filled = b.ScatterElements(zeros, b.reshape(b.input(1), [-1]), b.reshape(x, [-1]))
    return b.reshape(filled, [shape]), "a scatter into zeros"


RULES = (
    Rule(
        "max-pool",
        {"MaxPool"},
        "Dilations, indices, integers, and a `ceil_mode` window that starts past the input.",
        _max_pool,
        _keeps_an_empty_window,
    ),
    Rule(
        "average-pool",
        {"AveragePool"},
        "Dilations, and the size and divisor of the last `ceil_mode` window.",
        _average,
        _average_mishandled,
        _average_caveat,
    ),
    Rule(
        "lp-pool",
        {"LpPool", "GlobalLpPool"},
        "Any power, dilations and `ceil_mode`.",
        _lp_pool,
        _lp_mishandled,
    ),
    Rule("max-unpool", {"MaxUnpool"}, "A scatter into zeros.", _max_unpool),
)
