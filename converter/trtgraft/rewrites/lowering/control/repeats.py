"""PyTorch's `repeat_interleave` with a count for each slice, which it exports as a loop.

for i: append(Expand(x[i], counts[i]))  ->  Gather(x, the owner of each place)
"""

import numpy as np

from trtgraft.graph.builder import END, Builder, Value
from trtgraft.graph.surgery import Node, Tensor, past_identities, producer
from trtgraft.rewrites.context import Context, Outcome
from trtgraft.rewrites.lowering.indexing.compaction import scattered, select
from trtgraft.rewrites.lowering.indexing.scatters import filled
from trtgraft.rewrites.lowering.layers.fills import fill_value


def lower_repeats(context: Context) -> None:
    """Turns the loop that PyTorch exports for `repeat_interleave` into one gather."""

    def lower(b: Builder) -> Outcome:
        if (found := _match(b)) is None:
            return None, ""
        return _repeated(b, *found), "one gather, since its loop only repeats each slice"

    context.apply("repeat", {"ConcatFromSequence"}, lower)


def _along(tensor: Tensor, *ops: str) -> list[Node] | None:
    """The nodes back from a tensor by their first inputs, if they are these."""
    nodes = []
    for op in ops:
        if (node := producer(tensor, op)) is None:
            return None
        nodes.append(node)
        tensor = node.inputs[0]
    return nodes


def _sliced(b: Builder, tensor: Tensor, iteration: Tensor, axis: int) -> Value | None:
    """The tensor of which this is the iteration's slice."""
    nodes = _along(tensor, "SequenceAt", "SplitToSequence")
    if not nodes or past_identities(nodes[0].inputs[1]) is not iteration:
        return None
    split = nodes[1]
    if len(split.inputs) < 2 or split.attrs.get("axis", 0) != axis:
        return None
    fill = producer(split.inputs[1], "ConstantOfShape")
    sizes = fill_value(Builder(b.surgery, fill, ())) if fill else b.known(b.value(split.inputs[1]))
    return b.value(split.inputs[0]) if sizes is not None and (sizes == 1).all() else None


def _match(b: Builder) -> tuple[Value, Value, int] | None:
    loop, axis = producer(b.node.inputs[0], "Loop"), b.attribute("axis")
    if not loop or len(loop.inputs) != 3 or b.attribute("new_axis") or axis < 0:
        return None
    body = loop.attrs["body"]
    insert = producer(body.outputs[1], "SequenceInsert")
    if not producer(loop.inputs[2], "SequenceEmpty") or not insert or len(insert.inputs) != 2:
        return None
    steps = _along(insert.inputs[1], "Reshape", "Expand", "Unsqueeze")
    if not steps or insert.inputs[0] is not body.inputs[2]:
        return None
    x = _sliced(b, steps[2].inputs[0], body.inputs[0], axis)
    # The exporter passes the sizes through Where(sizes == -1, 1, sizes).
    fixed = producer(steps[1].inputs[1], "Where")
    sizes = producer(fixed.inputs[2] if fixed else steps[1].inputs[1], "Concat")
    if x is None or not sizes or len(sizes.inputs) != b.rank(x) + 1:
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
