"""The plugins that end a detector: they suppress boxes, and return a fixed number of them.

    EfficientNMS_TRT(boxes, scores)  ->  the best candidates of all classes, suppressed together
    BatchedNMS_TRT(boxes, scores)    ->  the best of each class suppressed, then the best of those

They use the loop of the NonMaxSuppression rule, and need no size from the data.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from trtgraft.graph.builder import Builder, CannotLowerError, Value
from trtgraft.graph.formulas.axes import known_size, move_axis
from trtgraft.rewrites.context import Outcome
from trtgraft.rewrites.lowering.indexing.suppression import Overlaps, block_for, suppress
from trtgraft.rewrites.lowering.vendors import boxes as box
from trtgraft.rewrites.lowering.vendors.names import in_any_domain
from trtgraft.rewrites.lowering.vendors.references import detection as references
from trtgraft.rewrites.rule import Rule

_WHY = "a TopK, and a loop that suppresses boxes"
_CANDIDATES = 5000  # EfficientNMS_TRT looks at no more of an image's scores than this.


def _count(b: Builder, name: str, default: int | None = None) -> int:
    if (count := b.attribute(name, default)) is None or count < 1:
        raise CannotLowerError(f"its `{name}` is missing or not positive", "export it with one")
    return int(count)


def _scores(b: Builder) -> Value:
    """Return the scores as [image, box, class], in FP32."""
    scores = b.input(1).to(np.float32)
    return b.squeeze(scores, 3) if b.rank(scores) == 4 else scores


def _eligible(b: Builder, scores: Value, passes: Value, background: int) -> Value:
    if background >= 0:
        passes = passes & ~b.Equal(b.arange(b.size(scores, 2)), background)
    return b.Where(passes, scores, -np.inf)


def _boxes_of(b: Builder, places: Value, labels: Value) -> Value:
    """Gather boxes by [image, count], where the classes may share one box or have one each."""
    boxes = b.input(0).to(np.float32)
    kinds = b.size(boxes, 2) if b.rank(boxes) == 4 else b.constant([1], np.int64)
    table = b.reshape(boxes, [b.size(boxes, 0), b.size(boxes, 1) * kinds, 4])
    return box.rows_of(
        b, table, places if known_size(kinds) == 1 else places * kinds + labels % kinds
    )


def _decoded(b: Builder, places: Value, labels: Value) -> list[Value]:
    """Return the candidates' edges, having applied any anchors and the centre-and-size coding."""
    edges, is_centred = box.columns(b, _boxes_of(b, places, labels)), b.attribute("box_coding", 0)
    if given := b.optional(2):
        anchors = box.columns(b, box.rows_of(b, given.to(np.float32), places))
        if is_centred:
            centres = [edges[a] * anchors[a + 2] + anchors[a] for a in (0, 1)]
            edges = [*centres, *(b.Exp(edges[a]) * anchors[a] for a in (2, 3))]
        else:
            edges = list(map(b.Add, box.in_order(b, edges), box.in_order(b, anchors)))
    if is_centred:
        return [edges[a] + edges[a + 2] * side for side in (-0.5, 0.5) for a in (0, 1)]
    return edges


def _kept(b: Builder, boxes: list[Value], scores: Value, overlaps: Overlaps, most: int) -> Value:
    block = block_for(*(known_size(b.size(scores, axis)) for axis in (0, 1)))
    return suppress(b, boxes, scores, overlaps, most, most, block)


def _efficient(b: Builder) -> Outcome:
    scores, most = _scores(b), _count(b, "max_output_boxes", 100)
    images, count, classes = (b.size(scores, axis) for axis in range(3))
    floor, has_logits = b.attribute("score_threshold", 0.5), b.attribute("score_activation", 0)
    if has_logits:
        floor = -(2.0**15) if floor <= 0 else math.inf if floor >= 1 else -math.log(1 / floor - 1)
    scores = _eligible(b, scores, scores >= floor, b.attribute("background_class", -1))
    scores = b.reshape(scores, [images, count * classes])
    scores, pairs = box.best(b, scores, box.at_most_all(_CANDIDATES, count * classes))
    places, labels = pairs / classes, pairs % classes
    edges = _decoded(b, places, labels)
    ordered = box.in_order(b, edges)
    area = (ordered[2] - ordered[0]) * (ordered[3] - ordered[1])
    labels, traits = labels.to(np.int32), [*ordered, area]
    traits += [] if b.attribute("class_agnostic", 0) else [labels]

    def overlaps(one: Sequence[Value], two: Sequence[Value]) -> Value:
        shared = b.Mul(*map(b.Relu, box.shared_sides(b, one, two)))
        ratio = b.Where(shared > 0, shared / (one[4] + two[4] - shared), 0)
        is_near = ratio >= float(b.attribute("iou_threshold", 0.5))
        return is_near & b.Equal(one[5], two[5]) if one[5:] else is_near

    chosen = _kept(b, traits, scores, overlaps, most)

    def output(x: Value, vacant: int = 0) -> Value:
        return b.Where(chosen > -1, b.GatherElements(x, b.at_least(chosen, 0), axis=1), vacant)

    dtype, total = b.input(0).dtype, b.reduce("ReduceSum", (chosen > -1).to(np.int32), [1], True)
    boxes = box.stacked(b, list(map(output, edges))).to(dtype)
    scores = output(b.Sigmoid(scores) if has_logits else scores).to(dtype)
    results = [total, boxes, scores, output(labels), output(places.to(np.int32), -1)]
    return box.as_declared(b, results), _WHY


@dataclass(frozen=True)
class _PerClass:
    """The settings of a plugin that suppresses each class on its own."""

    background: int
    candidates: int  # For each class; none means all.
    most: int
    floor: float
    overlap: float
    clips: bool
    orders_corners: bool = False
    area_margin: int = 0  # Boxes in pixels may count both of their edges.
    overlap_margin: int = 0


@dataclass(frozen=True)
class _Detections:
    """Each image's detections, best first. A vacant one is zeros, with a label and place of -1."""

    boxes: Value
    scores: Value
    labels: Value
    places: Value


def _overlaps(b: Builder, rule: _PerClass, one: Sequence[Value], two: Sequence[Value]) -> Value:
    height, width = box.shared_sides(b, one, two)
    shared = b.Relu(height) * b.Relu(width)
    if rule.overlap_margin:  # The plugin then finds one pixel in common even across a gap.
        shared = b.Where((height < 0) | (width < 0), 1, (height + 1) * (width + 1))
    return (shared > 0) & (shared / (one[4] + two[4] - shared) > rule.overlap)


def _by_class(b: Builder, rule: _PerClass) -> _Detections:
    scores = _scores(b)
    images, count, classes = (b.size(scores, axis) for axis in range(3))
    if not (width := rule.candidates if rule.candidates > 0 else known_size(count)):
        raise CannotLowerError("it sets no limit on a dynamic number of boxes", "give it a `topk`")
    width = box.at_most_all(width, count)
    scores = move_axis(b, _eligible(b, scores, scores > rule.floor, rule.background), 1, 2)
    scores, candidates = box.best(b, b.reshape(scores, [images * classes, count]), width)
    places, labels = (
        b.reshape(candidates, [images, classes * width]),
        b.arange(classes * width) / width,
    )
    boxes = b.reshape(_boxes_of(b, places, labels), [images * classes, width, 4])
    edges = box.in_order(b, box.columns(b, boxes)) if rule.orders_corners else box.columns(b, boxes)
    area = b.Mul(*(edges[a + 2] - edges[a] + rule.area_margin for a in (0, 1)))
    each = min(rule.most, width)
    kept = _kept(b, [*edges, area], scores, partial(_overlaps, b, rule), each)
    found, by_image = b.at_least(kept, 0), [images, classes * each]
    scores = b.Where(kept > -1, b.GatherElements(scores, found, axis=1), -np.inf)
    places = b.reshape(b.GatherElements(candidates, found, axis=1), by_image)
    scores, chosen = box.best(b, b.reshape(scores, by_image), rule.most)
    is_real, labels = scores > -np.inf, chosen / each
    places = b.GatherElements(places, chosen, axis=1)
    boxes = b.Where(b.unsqueeze(is_real, 2), _boxes_of(b, places, labels), 0)
    return _Detections(
        (b.Clip(boxes, 0, 1) if rule.clips else boxes).to(b.input(0).dtype),
        b.Where(is_real, scores, 0).to(b.input(0).dtype),
        *(b.Where(is_real, x, -1).to(np.int32) for x in (labels, places)),
    )


def _batched(b: Builder) -> Outcome:
    in_pixels = not b.attribute("isNormalized", 1)
    rule = _PerClass(
        b.attribute("backgroundLabelId", -1),
        _count(b, "topK"),
        _count(b, "keepTopK"),
        b.attribute("scoreThreshold", 0.0),
        b.attribute("iouThreshold", 0.0),
        clips=bool(b.attribute("clipBoxes", 1)),
        orders_corners=True,
        area_margin=in_pixels,
        overlap_margin=in_pixels and b.attribute("caffeSemantics", 1),
    )
    found = _by_class(b, rule)
    total = b.reduce("ReduceSum", (found.labels > -1).to(np.int32), [1], "Dynamic" in b.node.op)
    labels = found.labels.to(found.scores.dtype)
    return box.as_declared(b, [total, found.boxes, found.scores, labels]), _WHY


def _mmdeploy(b: Builder) -> Outcome:
    rule = _PerClass(
        b.attribute("background_label_id", 0),
        b.attribute("topk", 0),
        _count(b, "keep_topk"),
        b.attribute("score_threshold", 0.0),
        b.attribute("iou_threshold", 0.0),
        clips=bool(b.attribute("clip_boxes", 1)),
    )
    found, boxes = _by_class(b, rule), b.input(0)
    # Where each class has boxes of its own, the index runs over one class after another.
    index = found.places + found.labels % b.size(boxes, 2).to(np.int32) * b.size(boxes, 1).to(
        np.int32
    )
    rows = b.Concat(found.boxes, b.unsqueeze(found.scores, 2), axis=2)
    return box.as_declared(b, [rows, found.labels, b.Where(found.labels < 0, -1, index)]), _WHY


_BY_CLASS = "Suppresses the best boxes of each class, and keeps the best of all."
RULES = (
    Rule(
        "efficient-nms",
        in_any_domain("EfficientNMS_TRT", "EfficientNMSX_TRT"),
        "Decodes and suppresses each image's best candidates.",
        _efficient,
        reference=references.efficient_nms,
    ),
    *(
        Rule("batched-nms", in_any_domain(op), _BY_CLASS, lower, reference=reference)
        for op, lower, reference in (
            ("BatchedNMS_TRT", _batched, references.batched_nms),
            ("BatchedNMSDynamic_TRT", _batched, references.batched_nms_dynamic),
            ("TRTBatchedNMS", _mmdeploy, references.mmdeploy_nms),
        )
    ),
)
