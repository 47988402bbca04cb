"""Lower NonMaxSuppression to a Loop that settles a block of boxes at a time.

With the boxes sorted by score, take the best few that are still in play. One that no better box of
the block overlaps is sure to be kept, and suppresses what it overlaps; the others wait for the next
round. This gives the greedy result, never holds all pairs, and stops when nothing is in play.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from trtgraft.graph.builder import Builder, Operand, Value
from trtgraft.graph.formulas.axes import flatten, sizes_of
from trtgraft.graph.formulas.control_flow import repeat_until_done
from trtgraft.rewrites.context import Outcome
from trtgraft.rewrites.lowering.indexing.compaction import Selection, select
from trtgraft.rewrites.lowering.indexing.scatters import filled
from trtgraft.rewrites.lowering.indexing.sorting import argsort
from trtgraft.rewrites.rule import Rule

_DROPPED, _IN_PLAY, _KEPT = 0, 1, 2
_PAIRS_PER_ROUND = 2**23

# It tells which boxes overlap too much, given two lists of their traits that broadcast to pairs.
Overlaps = Callable[[Sequence[Value], Sequence[Value]], Value]


class _Boxes(NamedTuple):
    """The edges and areas of boxes, as tensors of one shape."""

    top: Value
    left: Value
    bottom: Value
    right: Value
    area: Value

    def map(self, change: Callable[[Value], Value]) -> "_Boxes":
        return _Boxes(*map(change, self))


def _corners(b: Builder, boxes: Value, centred: bool) -> _Boxes:
    p, q, r, s = (b.Gather(boxes, b.constant(index, np.int64), axis=2) for index in range(4))
    if centred:
        return _Boxes(q - s / 2, p - r / 2, q + s / 2, p + r / 2, r * s)
    top, left, bottom, right = b.Min(p, r), b.Min(q, s), b.Max(p, r), b.Max(q, s)
    # A GPU's Min may drop a NaN. The area keeps it, so that such a box overlaps nothing.
    return _Boxes(top, left, bottom, right, b.Abs((r - p) * (s - q)))


def _overlaps(
    b: Builder, threshold: Value, some: Sequence[Value], others: Sequence[Value]
) -> Value:
    one, two = _Boxes(*some), _Boxes(*others)
    height = b.Relu(b.Min(one.bottom, two.bottom) - b.Max(one.top, two.top))
    shared = height * b.Relu(b.Min(one.right, two.right) - b.Max(one.left, two.left))
    return (shared > 0) & (shared / (one.area + two.area - shared) > threshold)


def _any(b: Builder, x: Value, axes: list[int]) -> Value:
    return b.reduce("ReduceMax", x.to(np.int32), axes) > 0


def _count_along_rows(b: Builder, mask: Value) -> Value:
    return b.CumSum(mask.to(np.int32), b.constant(1, np.int64))


def occupants(b: Builder, slot: Value, block: int) -> Value:
    """Return the position of the box in each slot, or -1. Boxes with no slot have `block`."""
    rows, length = sizes_of(b, slot)
    positions = b.arange(length).to(np.int32)
    if slot.fact.static_shape is None:  # see `scattered` for why not a scatter
        here = b.Equal(b.unsqueeze(slot, 1), b.constant(np.arange(block)[:, None], np.int32))
        return b.reduce("ReduceMax", b.Where(here, positions, -1), [2])
    firsts = b.unsqueeze(b.arange(rows) * (block + 1), 1)
    places = b.unsqueeze(flatten(b, slot.to(np.int64) + firsts), 1)
    vacant = filled(b, [rows * (block + 1)], -1, np.int32)
    slots = b.ScatterND(vacant, places, flatten(b, b.Expand(positions, b.shape(slot))))
    return b.slice(b.reshape(slots, [rows, block + 1]), 1, 0, block)


def suppress(
    b: Builder, boxes: Sequence[Value], status: Value, most: Operand, overlaps: Overlaps
) -> Value:
    """Return the mask of kept boxes. Each row is suppressed on its own, best box first.

    `boxes` holds whatever `overlaps` needs to know of them, and `status` is 1 for those in play.
    """

    def pairs(some: Sequence[Value], others: Sequence[Value]) -> Value:
        return overlaps([b.unsqueeze(x, 2) for x in some], [b.unsqueeze(x, 1) for x in others])

    rows, length = sizes_of(b, status)
    shape = status.fact.static_shape
    block = int(np.clip(_PAIRS_PER_ROUND // max(shape[0] * shape[1], 1), 8, 64)) if shape else 16
    better = b.constant(np.triu(np.ones((block, block), bool), 1))

    def settle(status: Value) -> list[Value]:
        in_play = b.Equal(status, _IN_PLAY)
        slot = b.Where(in_play, b.at_most(_count_along_rows(b, in_play) - 1, block), block)
        picks = occupants(b, slot, block)
        picked = [b.GatherElements(x, b.at_least(picks, 0), axis=1) for x in boxes]
        sure = (picks > -1) & ~_any(b, pairs(picked, picked) & better, [1])
        beaten = _any(b, pairs(picked, boxes) & b.unsqueeze(sure, 2), [1])
        by_slot = b.Concat(sure.to(np.int32), filled(b, [rows, 1], 0, np.int32), axis=1)
        kept = (b.GatherElements(by_slot, slot, axis=1) > 0) | b.Equal(status, _KEPT)
        in_play = in_play & ~kept & ~beaten & (_count_along_rows(b, kept) < most)
        return [_any(b, in_play, [0, 1]), kept.to(np.int32) * _KEPT + in_play.to(np.int32)]

    kept = b.Equal(repeat_until_done(b, length, [status], settle)[0], _KEPT)
    return kept & ~(_count_along_rows(b, kept) > most)


def non_max_suppression(
    b: Builder,
    boxes: Value,
    scores: Value,
    limits: Sequence[Value | None],
    centred: bool,
    take: Callable[[Selection, Value], Value],
    real: Value | None = None,
) -> Value:
    """Return the rows of ONNX's result. `limits` are its three optional inputs.

    `take` gives the places to return, from the kept ones and the most that there can be. Only the
    first `real` boxes count, if that is given.
    """
    scores, (wanted, overlap, floor) = scores.to(np.float32), limits
    images, classes, count = sizes_of(b, scores)
    rows = images * classes
    scores = b.reshape(scores, [rows, count])
    order = argsort(b, scores, descending=True)
    scores = b.GatherElements(scores, order, axis=1)
    in_play = scores > b.scalar(floor).to(np.float32) if floor else b.Equal(order, order)
    in_play = in_play & (order < real) if real else in_play

    def padded(x: Value, dtype: type) -> Value:
        """Append a box that is already dropped, so that no row is empty."""
        return b.Concat(x.to(dtype), filled(b, [rows, 1], _DROPPED, dtype), axis=1)

    def for_each_class(x: Value) -> Value:
        spread = b.Expand(b.unsqueeze(x, 1), b.vector([images, classes, count]))
        return padded(b.GatherElements(b.reshape(spread, [rows, count]), order, axis=1), np.float32)

    edges = _corners(b, boxes.to(np.float32), centred).map(for_each_class)
    asked = b.reshape(wanted or b.constant(0, np.int64), [1])
    most = b.Min(b.at_least(asked, 0), count)
    threshold = b.scalar(overlap or b.constant(0, np.float32)).to(np.float32)
    overlaps = partial(_overlaps, b, threshold)
    kept = suppress(b, edges, padded(in_play, np.int32), most.to(np.int32), overlaps)

    places = take(select(b, flatten(b, kept)), rows * (count if asked.fact.value is None else most))
    row, classes = places / (count + 1), b.at_least(classes, 1)
    columns = (row / classes, row % classes, b.Gather(flatten(b, padded(order, np.int64)), places))
    return b.Concat(*(b.unsqueeze(column, 1) for column in columns), axis=1)


def _non_max_suppression(b: Builder) -> Outcome:
    def take(chosen: Selection, most: Value) -> Value:
        return chosen.first(chosen.order, most)

    limits, centred = [b.optional(i) for i in (2, 3, 4)], b.attribute("center_point_box", 0)
    result = non_max_suppression(b, b.input(0), b.input(1), limits, centred, take)
    return result, "a sort, and a loop that settles a block of boxes at a time"


_SUMMARY = "A sort, then a loop that settles up to 64 boxes of each class a round."
RULES = (Rule("nms", {"NonMaxSuppression"}, _SUMMARY, _non_max_suppression),)
