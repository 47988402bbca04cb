"""Convolutions that TensorRT lacks: a kernel of dynamic shape, or more than three spatial axes.

Conv(x, w)  ->  MatMul(w, the windows of x, gathered into its channels)
"""

from trtgraft.graph.builder import Builder
from trtgraft.graph.formulas.axes import along, move_axis, product, take_or, within
from trtgraft.rewrites.context import Outcome
from trtgraft.rewrites.lowering.layers.sliding import slides
from trtgraft.rewrites.rule import Rule

_MOST_AXES = 5  # This counts the batch and the channels.


def _lower(b: Builder) -> Outcome:
    x, w, groups = b.input(0), b.input(1), b.attribute("group", 1)
    rank = b.rank(x)
    if rank <= _MOST_AXES and w.fact.static_shape is not None:
        return None, ""
    for slide in slides(b, x, [b.size(w, axis) for axis in range(2, rank)]):
        taps = slide.taps(b)
        windows = take_or(b, x, slide.axis, taps, within(taps, slide.size), 0)
        windows = move_axis(b, windows, slide.axis + 1, 2)
        channels = b.size(x, 1) * slide.kernel
        x = b.reshape(windows, [b.size(x, 0), channels, b.shape(windows, range(3, rank + 1))])
    batch, filters, depth = b.size(x, 0), b.size(w, 0), product(b, w, range(1, rank))
    columns = b.reshape(x, [batch, groups, depth, product(b, x, range(2, rank))])
    y = b.MatMul(b.reshape(w, [groups, filters / groups, depth]), columns)
    y = b.reshape(y, [batch, filters, b.shape(x, range(2, rank))])
    if bias := b.optional(2):
        y = y + along(b, bias, 1, y)
    return y, "gathered windows and a matrix product"


RULES = (Rule("conv", {"Conv"}, "Kernels of dynamic shape, and four or more axes.", _lower),)
