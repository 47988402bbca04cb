"""Deformable convolution and attention, which sample an image at places that are data.

MMCVModulatedDeformConv2d(x, offsets, mask, w, bias)  ->  DeformConv(x, w, offsets, bias, mask)
deformable attention  ->  ReduceSum(Gather(values, the corners around each point) * weights)
"""

import itertools
from functools import partial, reduce

import numpy as np

from trtgraft.graph.builder import Builder
from trtgraft.graph.formulas.axes import along, column
from trtgraft.graph.formulas.storage_types import widened
from trtgraft.graph.opsets.versions import OpsetTooOldError
from trtgraft.rewrites.context import Outcome
from trtgraft.rewrites.lowering.layers.sampling import neighbours
from trtgraft.rewrites.lowering.vendors.names import in_any_domain
from trtgraft.rewrites.lowering.vendors.references import sampling as references
from trtgraft.rewrites.rule import Rule

_DEFORM_CONV_OPSET = 19


def _pair(b: Builder, name: str, default: int) -> list[int]:
    """Read a height and a width. MMDeploy writes each padding twice."""
    given = np.ravel(b.attribute(name, default)).tolist()
    return [given[0], given[-1]]


def _convolution(b: Builder) -> Outcome:
    if b.surgery.opset < _DEFORM_CONV_OPSET:
        raise OpsetTooOldError(_DEFORM_CONV_OPSET)
    is_modulated = "Modulated" in b.node.op
    mask, first = (b.input(2), 3) if is_modulated else (None, 2)
    y = b.DeformConv(
        *(b.input(0), b.input(first), b.input(1), b.optional(first + 1), mask),
        strides=_pair(b, "stride", 1),
        pads=_pair(b, "padding", 0) * 2,
        dilations=_pair(b, "dilation", 1),
        group=b.attribute("groups", b.attribute("group", 1)),
        offset_group=b.attribute("deform_groups", b.attribute("deformable_group", 1)),
    )
    return y, "the standard DeformConv"


def _attention(b: Builder, joins_heads: bool) -> Outcome:
    values, points, weights = (widened(b.input(index)) for index in (0, 3, 4))
    sizes, starts = b.input(1).to(np.int64), column(b, b.input(2).to(np.int64))
    batch, pixels, heads, depth = (b.size(values, axis) for axis in range(4))
    height, width = b.slice(sizes, 1, 0, 1), b.slice(sizes, 1, 1, 2)
    across, down = (
        neighbours(
            b.Gather(points, b.constant(a, np.int64), axis=5) * size.to(points.dtype) - 0.5, size
        )
        for a, size in enumerate((width, height))
    )
    table = b.reshape(values, [batch * pixels * heads, depth])
    firsts = along(b, b.arange(batch) * pixels, 0, weights) + starts
    head = along(b, b.arange(heads), 2, weights)
    corners = [
        b.Gather(table, (firsts + row * width + place) * heads + head)
        * b.unsqueeze(upright * level * weights, 5)
        for (row, upright), (place, level) in itertools.product(down, across)
    ]
    y = b.reduce("ReduceSum", reduce(b.Add, corners), [3, 4])
    y = b.reshape(y, [batch, b.size(points, 1), heads * depth]) if joins_heads else y
    return y.to(b.input(0).dtype), "gathers and a weighted sum"


_CONVOLUTION = "The standard DeformConv."
_ATTENTION = "Gathers the corners around each point, and sums them."
RULES = (
    Rule(
        "plugin-deform-conv",
        in_any_domain("MMCVDeformConv2d"),
        _CONVOLUTION,
        _convolution,
        reference=references.deform_conv,
    ),
    Rule(
        "plugin-deform-conv",
        in_any_domain("MMCVModulatedDeformConv2d", "ModulatedDeformConv2d"),
        _CONVOLUTION,
        _convolution,
        reference=references.modulated_deform_conv,
    ),
    Rule(
        "deformable-attention",
        in_any_domain("MultiscaleDeformableAttnPlugin_TRT"),
        _ATTENTION,
        partial(_attention, joins_heads=False),
        reference=references.deformable_attention,
    ),
    Rule(
        "deformable-attention",
        in_any_domain("MMCVMultiScaleDeformableAttention"),
        _ATTENTION,
        partial(_attention, joins_heads=True),
        reference=references.joined_deformable_attention,
    ),
)
