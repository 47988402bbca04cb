"""Lower NonMaxSuppression: suppress each class of each image as a row, and list what is kept."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from trtgraft.graph.builder import Builder, Value
from trtgraft.graph.formulas.axes import flatten, sizes_of
from trtgraft.rewrites.context import Outcome
from trtgraft.rewrites.lowering.indexing.compaction import Selection, select
from trtgraft.rewrites.lowering.indexing.suppression import OUT_OF_PLAY, block_for, suppress
from trtgraft.rewrites.rule import Rule

_LEAST_SCORE = float(np.finfo(np.float32).min)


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


def _block(b: Builder, scores: Value) -> int:
    """Size the block by the profile's largest corner, or else by the sizes that are fixed."""
    corners = (facts.get(scores.tensor.name) for facts in b.surgery.estimates)
    shapes = [scores.fact.shape, *(fact.shape for fact in corners if fact)]
    images, classes, count = (
        max((n for s in shapes if s and isinstance(n := s[axis], int)), default=0)
        for axis in range(3)
    )
    return block_for(images * classes, count)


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
    block, (wanted, overlap, floor) = _block(b, scores), limits
    images, classes, count = sizes_of(b, scores)
    rows = images * classes
    scores = b.reshape(scores.to(np.float32), [rows, count])
    # NaN and -inf are ranked as their neighbours are. An infinity loses the tie that this makes.
    keys = b.Where(b.IsNaN(scores), np.inf, b.at_least(scores, _LEAST_SCORE))
    is_infinite = b.Abs(scores) > -_LEAST_SCORE
    keys = b.Where(scores > b.scalar(floor).to(np.float32), keys, OUT_OF_PLAY) if floor else keys
    keys = b.Where(b.arange(count) < real, keys, OUT_OF_PLAY) if real else keys

    def for_each_class(x: Value) -> Value:
        spread = b.Expand(b.unsqueeze(x, 1), b.vector([images, classes, count]))
        return b.reshape(spread, [rows, count])

    edges = _corners(b, boxes.to(np.float32), centred).map(for_each_class)
    asked = b.reshape(wanted or b.constant(0, np.int64), [1])
    most = b.Min(b.at_least(asked, 0), count)
    room = count if asked.fact.value is None else most
    threshold = b.scalar(overlap or b.constant(0, np.float32)).to(np.float32)
    overlaps, width = partial(_overlaps, b, threshold), room + 1  # No row is empty.
    chosen = suppress(b, edges, keys, overlaps, most.to(np.int32), width, block, is_infinite)

    chosen = flatten(b, chosen)
    places = take(select(b, chosen > -1), rows * room)
    row, classes = places / width, b.at_least(classes, 1)
    columns = (row / classes, row % classes, b.Gather(chosen, places).to(np.int64))
    return b.Concat(*(b.unsqueeze(column, 1) for column in columns), axis=1)


def _non_max_suppression(b: Builder) -> Outcome:
    def take(chosen: Selection, most: Value) -> Value:
        return chosen.first(chosen.order, most)

    limits, centred = [b.optional(i) for i in (2, 3, 4)], b.attribute("center_point_box", 0)
    result = non_max_suppression(b, b.input(0), b.input(1), limits, centred, take)
    return result, "a loop that settles a block of boxes at a time"


_SUMMARY = "A loop that settles up to 512 of each class's best boxes a round."
RULES = (Rule("nms", {"NonMaxSuppression"}, _SUMMARY, _non_max_suppression),)
