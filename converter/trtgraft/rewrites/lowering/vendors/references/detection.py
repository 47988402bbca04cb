"""References for the detection plugins, which suppress one box at a time."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from trtgraft.core.arrays import Array
from trtgraft.rewrites.rule import Attributes

_EFFICIENT_CANDIDATES = 5000


def _greedy(count: int, most: int, beaten_by: Callable[[int], Array]) -> Iterator[int]:
    """Yield the boxes that are kept, among `count` that are sorted by score."""
    alive = np.ones(count, bool)
    for _ in range(most):
        if not alive.any():
            return
        yield (index := int(alive.argmax()))
        alive &= ~beaten_by(index)
        alive[index] = False


def _ranked(scores: Array, eligible: Array, most: int) -> Array:
    places = np.flatnonzero(eligible)
    return places[np.argsort(-scores[places], kind="stable")][:most]


def _sorted_corners(boxes: Array) -> Array:
    return np.sort(boxes.reshape(-1, 2, 2), axis=1).reshape(-1, 4)


def _iou(boxes: Array, index: int, area_margin: int = 0, overlap_margin: int = 0) -> Array:
    low, high = boxes[:, :2], boxes[:, 2:]
    sides = np.minimum(high, high[index]) - np.maximum(low, low[index])
    sides[(sides < 0).any(axis=1)] = 0
    shared, areas = (sides + overlap_margin).prod(axis=1), (high - low + area_margin).prod(axis=1)
    return np.where(shared > 0, shared / (areas[index] + areas - shared), 0)


def _corners(boxes: Array, anchors: Array | None, is_centred: bool) -> Array:
    if not is_centred:
        return boxes if anchors is None else _sorted_corners(boxes) + _sorted_corners(anchors)
    centres, sizes = boxes[:, :2], boxes[:, 2:]
    if anchors is not None:
        centres, sizes = centres * anchors[:, 2:] + anchors[:, :2], np.exp(sizes) * anchors[:, 2:]
    return np.hstack([centres - sizes / 2, centres + sizes / 2])


def efficient_nms(
    given: Attributes, boxes: Array, scores: Array, anchors: Array | None = None
) -> list[Array]:
    (images, count, classes), most = scores.shape[:3], given.get("max_output_boxes", 100)
    total, labels = np.zeros((images, 1), np.int32), np.zeros((images, most), np.int32)
    kept, best = np.zeros((images, most, 4), boxes.dtype), np.zeros((images, most), boxes.dtype)
    indices = np.full((images, most), -1, np.int32)
    for image in range(images):
        raw = scores[image].reshape(-1).astype(np.float32)
        values = 1 / (1 + np.exp(-raw)) if given.get("score_activation") else raw
        eligible = values >= np.float32(given.get("score_threshold", 0.5))
        eligible &= np.arange(raw.size) % classes != given.get("background_class", -1)
        pairs = _ranked(raw, eligible, _EFFICIENT_CANDIDATES)
        places, kinds = np.divmod(pairs, classes)
        table = boxes[image].reshape(count, -1, 4).astype(np.float32)
        priors = None if anchors is None else anchors[image % len(anchors), places]
        found = _corners(table[places, kinds % table.shape[1]], priors, given.get("box_coding", 0))
        chosen = _efficient_choice(given, _sorted_corners(found), kinds, most)
        total[image] = size = len(chosen)
        kept[image, :size], best[image, :size] = found[chosen], values[pairs[chosen]]
        labels[image, :size], indices[image, :size] = kinds[chosen], places[chosen]
    return [total, kept, best, labels, indices]


def _efficient_choice(given: Attributes, boxes: Array, kinds: Array, most: int) -> list[int]:
    def beaten_by(index: int) -> Any:
        rivals = (kinds == kinds[index]) | bool(given.get("class_agnostic"))
        return rivals & (_iou(boxes, index) >= np.float32(given.get("iou_threshold", 0.5)))

    return list(_greedy(len(boxes), most, beaten_by))


def _by_class(
    boxes: Array,
    scores: Array,
    limits: tuple[int, int, int, float],
    overlaps: Callable[[Array, int], Array],
) -> tuple[Array, Array, Array]:
    """Return each image's detections as rows of a box and a score, their labels and places."""
    background, candidates, most, floor = limits
    rows = np.zeros((len(boxes), most, 5), boxes.dtype)
    labels, places = np.full((2, len(boxes), most), -1, np.int32)
    for image in range(len(boxes)):
        found = []
        for label in (label for label in range(scores.shape[2]) if label != background):
            values = scores[image, :, label].reshape(-1).astype(np.float32)
            order = _ranked(values, values > np.float32(floor), candidates)
            own = boxes[image, order, label % boxes.shape[2]].astype(np.float32)
            chosen = _greedy(len(order), most, lambda index: overlaps(own, index))  # noqa: B023
            found += [([*own[i], values[order[i]]], label, order[i]) for i in chosen]
        found.sort(key=lambda detection: -detection[0][4])
        for rank, detection in enumerate(found[:most]):
            rows[image, rank], labels[image, rank], places[image, rank] = detection
    return rows, labels, places


def batched_nms(given: Attributes, boxes: Array, scores: Array) -> list[Array]:
    margin = 0 if given.get("isNormalized", 1) else 1
    margins = margin, margin if given.get("caffeSemantics", 1) else 0
    overlap = np.float32(given.get("iouThreshold", 0))
    limits = given.get("backgroundLabelId", -1), given["topK"], given["keepTopK"]
    rows, labels, _ = _by_class(
        *(boxes, scores, (*limits, given.get("scoreThreshold", 0))),
        lambda own, index: _iou(_sorted_corners(own), index, *margins) > overlap,
    )
    kept = rows[..., :4].clip(0, 1) if given.get("clipBoxes", 1) else rows[..., :4]
    return [
        (labels >= 0).sum(axis=1, dtype=np.int32),
        kept,
        rows[..., 4],
        labels.astype(rows.dtype),
    ]


def batched_nms_dynamic(given: Attributes, boxes: Array, scores: Array) -> list[Array]:
    total, *rest = batched_nms(given, boxes, scores)
    return [total[:, None], *rest]


def mmdeploy_nms(given: Attributes, boxes: Array, scores: Array) -> list[Array]:
    count, overlap = boxes.shape[1], np.float32(given.get("iou_threshold", 0))
    candidates = given["topk"] if given.get("topk", 0) > 0 else count
    limits = given.get("background_label_id", 0), candidates, given["keep_topk"]
    rows, labels, places = _by_class(
        *(boxes, scores, (*limits, given.get("score_threshold", 0))),
        lambda own, index: _iou(own, index) > overlap,
    )
    if given.get("clip_boxes", 1):
        rows[..., :4] = rows[..., :4].clip(0, 1)
    return [rows, labels, places + labels.clip(0) * count if boxes.shape[2] > 1 else places]
