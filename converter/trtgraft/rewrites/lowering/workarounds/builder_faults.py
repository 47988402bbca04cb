"""Rewrite graphs that TensorRT's parser accepts and its builder then fails on.

Add(x, ConstantOfShape<0>(Shape(x)))  ->  x          after a Conv it fails with `nbdims_bias`
Resize(... LSTM(x)), dynamic          ->  Gathers    it fails with `insert_point is not in bb`
LSTM(... Elu(LSTM(x)))                ->  Selu       it fails with `CHECK(false)`
Slice(x, starts, ends)                ->  with axes  the parser wants a start for every axis
"""

from trtgraft.core.target import ELU_BETWEEN_LOOPS, RESIZE_AFTER_LOOP
from trtgraft.graph.builder import Builder
from trtgraft.graph.surgery import op_of, producer, walk
from trtgraft.rewrites.context import Context, Outcome
from trtgraft.rewrites.lowering.layers.fills import fill_value
from trtgraft.rewrites.lowering.layers.resize import resize_by_gathers

_LOOPS = ("LSTM", "GRU", "RNN", "Loop", "Scan")


def drop_zero_adds(context: Context) -> None:
    """Drops the addition of a ConstantOfShape of zeros, on which the builder fails."""

    def lower(b: Builder) -> Outcome:
        for x, other in ((b.input(0), b.input(1)), (b.input(1), b.input(0))):
            fill = producer(other.tensor, "ConstantOfShape")
            if fill is None or fill_value(Builder(b.surgery, fill, ())).any():
                continue
            shape = producer(fill.inputs[0], "Shape")
            if shape is not None and shape.inputs[0] is x.tensor and not shape.attrs:
                return x, "it adds zeros"
            if producer(x.tensor, "Conv", "ConvTranspose") and other.fact.static_shape is None:
                return b.Expand(x, b.value(fill.inputs[0])), "it adds zeros"
        return None, ""

    context.apply("zero-add", {"Add"}, lower)


def unfuse_resizes(context: Context) -> None:
    """Turns a dynamic Resize after a loop or an LSTM into gathers, for the builder."""
    if not context.settings.target.has_fault(RESIZE_AFTER_LOOP):
        return
    downstream: set[str] = set()
    for node in context.surgery.graph.nodes:
        if op_of(node) in _LOOPS or any(tensor.name in downstream for tensor in node.inputs):
            downstream.update(tensor.name for tensor in node.outputs if tensor.name)

    def lower(b: Builder) -> Outcome:
        x = b.input(0)
        if x.tensor.name not in downstream or x.fact.static_shape is not None:
            return None, ""
        return resize_by_gathers(b), "gathers, since the builder fails on it after a loop"

    if downstream:
        context.apply("resize-after-loop", {"Resize"}, lower)


def respell_elus(context: Context) -> None:
    """Writes Elu as Selu in a model with several loops or LSTMs, for the builder."""
    loops = sum(op_of(node) in _LOOPS for node in walk(context.surgery.graph))

    def lower(b: Builder) -> Outcome:
        same = b.Selu(b.input(0), alpha=b.attribute("alpha", 1.0), gamma=1.0)
        return same, "a Selu, since the builder fails on an Elu between two loops"

    if loops > 1 and context.settings.target.has_fault(ELU_BETWEEN_LOOPS):
        context.apply("elu-between-loops", {"Elu"}, lower)


def _lacks_axes(b: Builder) -> bool:
    x, starts = b.input(0), b.optional(1)
    if starts is None or b.optional(3) or x.fact.shape is None:
        return False
    return starts.fact.static_shape not in (None, (), (len(x.fact.shape),))


def name_slice_axes(context: Context) -> None:
    """Gives a Slice the axes that the parser needs if it has fewer starts than axes."""

    def lower(b: Builder) -> Outcome:
        if not _lacks_axes(b):
            return None, ""
        starts = b.input(1)
        axes = b.arange(b.size(starts, 0)).to(starts.dtype)
        return b.repeat(b.input(0), starts, b.input(2), axes, b.optional(4)), "given its axes"

    context.apply("slice-axes", {"Slice"}, lower)
