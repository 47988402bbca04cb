"""The plugins that pool boxes from feature maps, as the standard RoiAlign.

MMCVMultiLevelRoiAlign(boxes, *maps)  ->  RoiAlign on each map, and the one that suits each box
"""

import numpy as np

from trtgraft.graph.builder import Builder, CannotLowerError, Value
from trtgraft.graph.formulas.axes import along
from trtgraft.rewrites.context import Outcome
from trtgraft.rewrites.lowering.vendors.boxes import columns, stacked
from trtgraft.rewrites.lowering.vendors.names import in_any_domain
from trtgraft.rewrites.lowering.vendors.references import regions as references
from trtgraft.rewrites.rule import Rule

_WHY = "the standard RoiAlign"


def _align(b: Builder, x: Value, boxes: Value, images: Value, scale: float, centred: int) -> Value:
    if b.attribute("mode", b.attribute("pool_mode", 1)) not in ("avg", 1):
        raise CannotLowerError("its maximum is not the standard RoiAlign's", "pool by the average")
    return b.RoiAlign(
        *(x, boxes.to(x.dtype), images.to(np.int64)),
        coordinate_transformation_mode="half_pixel" if centred else "output_half_pixel",
        output_height=b.attribute("output_height", 1),
        output_width=b.attribute("output_width", 1),
        sampling_ratio=b.attribute("sampling_ratio", 0),
        spatial_scale=scale,
    )


def _split(b: Builder, rois: Value) -> tuple[Value, Value]:
    """Return the boxes, and the image number that comes before each."""
    return b.slice(rois, 1, 1, 5), b.Gather(rois, b.constant(0, np.int64), axis=1)


def _one_map(b: Builder) -> Outcome:
    boxes, images = (b.input(1), b.input(2)) if b.optional(2) else _split(b, b.input(1))
    centred = b.attribute("aligned", b.attribute("coordinate_transformation_mode", 1))
    return _align(b, b.input(0), boxes, images, b.attribute("spatial_scale", 1.0), centred), _WHY


def _pyramid(b: Builder) -> Outcome:
    boxes, images = _split(b, b.input(0).to(np.float32))
    edges, centred = columns(b, boxes), b.attribute("aligned", 1)
    sides = [edges[a + 2] - edges[a] for a in (0, 1)]
    size = b.Sqrt(sides[0] * sides[1]) / float(b.attribute("finest_scale", 56)) + 1e-6
    if (factor := b.attribute("roi_scale_factor", -1.0)) > 0:
        reach = [(side + 1) * (factor / 2) - 0.5 for side in sides]
        middles = [(edges[a] + edges[a + 2]) * 0.5 for a in (0, 1)]
        edges = [middles[a] + reach[a] * side for side in (-1, 1) for a in (0, 1)]
    boxes = stacked(b, [*edges[:2], *map(b.Max, edges[:2], edges[2:])])
    y, *coarser = (
        _align(b, b.input(level + 1), boxes, images, 1 / stride, centred)
        for level, stride in enumerate(b.attribute("featmap_strides"))
    )
    for level, pooled in enumerate(coarser, start=1):
        y = b.Where(along(b, size >= 2.0**level, 0, y), pooled, y)
    return y, f"{_WHY} on each level"


RULES = (
    Rule(
        "plugin-roi-align",
        in_any_domain("MMCVRoiAlign", "ROIAlign_TRT", "ROIAlignX_TRT"),
        "The standard RoiAlign.",
        _one_map,
        reference=references.roi_align,
    ),
    Rule(
        "pyramid-roi-align",
        in_any_domain("MMCVMultiLevelRoiAlign"),
        "The standard RoiAlign on each level, and a choice by the box's size.",
        _pyramid,
        reference=references.pyramid_roi_align,
    ),
)
