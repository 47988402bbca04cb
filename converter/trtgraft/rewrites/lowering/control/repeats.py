"""Lower PyTorch's `repeat_interleave` with a count for each slice, which it exports as a loop.

for i: append(Expand(x[i], counts[i]))  ->  Gather(x, the owner of each place)
"""

import numpy as np

from trtgraft.graph.builder import END, Builder, Value
from trtgraft.graph.pattern import either, match, op
from trtgraft.graph.surgery import Tensor, producer
from trtgraft.rewrites.context import Context, Outcome
from trtgraft.rewrites.lowering.indexing.compaction import scattered, select
from trtgraft.rewrites.lowering.indexing.scatters import filled
from trtgraft.rewrites.lowering.layers.fills import fill_value

_LOOP = op("Loop", None, None, op("SequenceEmpty"), name="loop")
_SLICE = op("SequenceAt", op("SplitToSequence", "whole", "lengths", name="split"), "iteration")
_CONCAT = op("Concat", ..., name="sizes")
# The exporter passes the sizes through Where(sizes == -1, 1, sizes).
_SIZES = either(op("Where", None, None, _CONCAT), _CONCAT)
_COPIES = op("Expand", op("Unsqueeze", "slice", ...), _SIZES)
_STEP = op("SequenceInsert", "sequence", op("Reshape", _COPIES, ...))


def lower_repeats(context: Context) -> None:
    """Turns the loop that PyTorch exports for `repeat_interleave` into one gather."""

    def lower(b: Builder) -> Outcome:
        if (found := _match(b)) is None:
            return None, ""
        return _repeated(b, *found), "one gather, since its loop only repeats each slice"

    context.apply("repeat", {"ConcatFromSequence"}, lower)


def _sliced(b: Builder, tensor: Tensor, iteration: Tensor, axis: int) -> Value | None:
    """Return the tensor from which each iteration takes this slice, of length 1 along `axis`."""
    found = match(_SLICE, tensor, iteration=iteration)
    if found is None or found["split"].attrs.get("axis", 0) != axis:
        return None
    fill = producer(found["lengths"], "ConstantOfShape")
    sizes = fill_value(Builder(b.surgery, fill, ())) if fill else b.known(b.value(found["lengths"]))
    return b.value(found["whole"]) if sizes is not None and (sizes == 1).all() else None


def _match(b: Builder) -> tuple[Value, Value, int] | None:
    """Return the tensor that is repeated, the count for each slice, and the axis."""
    found, axis = match(_LOOP, b.node.inputs[0]), b.attribute("axis")
    if not found or b.attribute("new_axis") or axis < 0:
        return None
    body = found["loop"].attrs["body"]
    if not (step := match(_STEP, body.outputs[1], sequence=body.inputs[2])):
        return None
    x, sizes = _sliced(b, step["slice"], body.inputs[0], axis), step["sizes"]
    if x is None or len(sizes.inputs) != b.rank(x) + 1:
        return None
    counts = _sliced(b, sizes.inputs[axis + 1], body.inputs[0], 0)
    own = [*(x.fact.shape or ())]
    own[axis : axis + 1] = [1, None]
    given = (b.surgery.fact(tensor).value for tensor in sizes.inputs)
    if any(v is not None and v.item() not in (1, size) for v, size in zip(given, own, strict=True)):
        return None
    return None if counts is None else (x, counts, axis)


def _repeated(b: Builder, x: Value, counts: Value, axis: int) -> Value:
    counts, first = counts.to(np.int64), b.constant(0, np.int64)
    ends = b.CumSum(counts, first)
    total = b.reshape(b.slice(b.vector([0, ends]), 0, -1, END), [1])
    blank = filled(b, [total], 0, np.int32)
    spare = b.size(blank, 0)
    starts = b.unsqueeze(b.Where(counts > 0, b.at_most(ends - counts, spare), spare), 1)
    opened = scattered(b, blank, starts, filled(b, [b.size(counts, 0)], 1, np.int32))
    owners = b.CumSum(opened, first) - 1
    return b.Gather(x, b.Gather(select(b, counts > 0).order, owners), axis=axis)
