"""Valid values for the operands that an operator is strict about: indices, boxes and positions."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from trtgraft.core.arrays import Array
from trtgraft.core.shapes import Shape
from trtgraft.graph.surgery import Node, Surgery, op_of
from trtgraft.rewrites.lowering.vendors.names import in_any_domain
from trtgraft.validate.inputs.roles import INDEX_OPS, KEY_MASKS, ND_INDEX_OPS, SEQUENCE_LENGTHS

_GQA = "com.microsoft.GroupQueryAttention"
_EMBED = "com.microsoft.EmbedLayerNormalization"
_PLUGIN_ROI_ALIGNS = in_any_domain("MMCVRoiAlign", "ROIAlign_TRT", "ROIAlignX_TRT")
_DEFORMABLE_ATTENTIONS = in_any_domain(
    "MultiscaleDeformableAttnPlugin_TRT", "MMCVMultiScaleDeformableAttention"
)
_USUAL_SIDE = 16  # Of a feature map whose size is not known.


@dataclass(frozen=True)
class Use:
    """A node that reads an input of shape `shape`, in a run whose inputs have these `shapes`."""

    surgery: Surgery
    node: Node
    shape: Shape
    shapes: Mapping[str, Shape]

    def size(self, operand: int, axis: int) -> int | None:
        """Return the size of an axis of one of the node's operands, if it is known."""
        if operand >= len(self.node.inputs):
            return None
        tensor, fact = self.node.inputs[operand], self.surgery.fact
        dims = self.shapes.get(tensor.name) or fact(tensor).dims
        dim = dims[axis] if -len(dims) <= axis < len(dims) else None
        if not isinstance(dim, str):
            return dim
        given = (t for t in self.surgery.graph.inputs if dim in fact(t).dims)
        return next((self.shapes[t.name][fact(t).dims.index(dim)] for t in given), None)


def index_limit(use: Use, operand: int) -> int | None:
    """Return how many values are valid from 0 up, if this operand is an index."""
    limit = _INDEX_LIMITS.get((op_of(use.node), operand))
    return max(limit(use) or 1, 1) if limit else None


def full_length(use: Use, operand: int) -> int | None:
    """Return the size of the axis that this operand counts along, if it is a length."""
    key, attributes = (op_of(use.node), operand), use.node.attrs
    if key in SEQUENCE_LENGTHS:
        return use.size(0, attributes.get("time_axis", attributes.get("layout", 0)))
    if key in KEY_MASKS:
        return use.size(0 if operand == 3 else 1, 1)
    return use.size(1, -2) if key == ("Attention", 6) else None


def exact_values(use: Use, operand: int, random: np.random.Generator) -> Array | None:
    """Return values for an operand that has a form of its own, or None for any other."""
    values = _FORMS.get((op_of(use.node), operand))
    return values(use, random) if values else None


def has_a_form(operands: set[tuple[str, int]]) -> bool:
    return not operands.isdisjoint(_FORMS)


def _resize_scales(use: Use, random: np.random.Generator) -> Array:
    """Leave the batch and the channels as they are, as most modes require."""
    scales = random.choice([1.25, 1.5, 2], use.shape)
    scales.flat[: 0 if "axes" in use.node.attrs else min(max(scales.size - 1, 0), 2)] = 1
    return np.asarray(scales)


def _nd_limit(use: Use) -> int:
    """Limit the indices to 0 and 1, which an axis of unknown length is likely to have."""
    first, depth = use.node.attrs.get("batch_dims", 0), use.shape[-1] if use.shape else 1
    return min([2, *filter(None, (use.size(0, axis) for axis in range(first, first + depth)))])


def _rotary_limit(use: Use) -> int:
    """One position alone is an offset, which the whole sequence must fit behind."""
    rows, length = use.size(2, 0) or 1, use.size(0, -2) or 1
    return rows - length + 1 if np.prod(use.shape) == 1 else rows


_INDEX_LIMITS: dict[tuple[str, int], Callable[[Use], int | None]] = {
    **{(op, 1): lambda use: use.size(0, use.node.attrs.get("axis", 0)) for op in INDEX_OPS},
    **{(op, 1): _nd_limit for op in ND_INDEX_OPS},
    ("CumSum", 1): lambda use: len(use.surgery.fact(use.node.inputs[0]).shape or ()),
    **{
        (op, 2): lambda use: use.size(0, 0)
        for op in ("RoiAlign", "com.microsoft.CropAndResize", *_PLUGIN_ROI_ALIGNS)
    },
    **{(op, 1): lambda use: use.size(0, len(use.shape) - 1) for op in in_any_domain("GatherTopk")},
    ("RotaryEmbedding", 3): lambda use: use.size(1, 0),
    ("com.microsoft.RotaryEmbedding", 1): _rotary_limit,
    (_GQA, 9): lambda use: use.size(7, 0),
    ("TensorScatter", 2): lambda use: _room_in_cache(use) + 1,
    (_EMBED, 0): lambda use: use.size(2, 0),
    (_EMBED, 1): lambda use: use.size(4, 0),
    (_EMBED, 8): lambda use: use.size(3, 0),
    ("NegativeLogLikelihoodLoss", 1): lambda use: use.size(0, 1),
    ("SoftmaxCrossEntropyLoss", 1): lambda use: use.size(0, 1),
}


def _room_in_cache(use: Use) -> int:
    axis = use.node.attrs.get("axis", -2)
    return (use.size(0, axis) or 1) - (use.size(1, axis) or 1)


def _boxes(use: Use, random: np.random.Generator) -> Array | None:
    """Boxes of all sizes inside the image. A row of five starts with its image's number."""
    if not use.shape or use.shape[-1] not in (4, 5):
        return None
    *rows, width = use.shape
    sides = np.array([use.size(0, axis) or _USUAL_SIDE for axis in (3, 2)]) - 1
    corners = np.sort(random.uniform(0, 1, (*rows, 2, 2)), axis=-2) * sides
    boxes = corners.reshape(*rows, 4) / use.node.attrs.get("spatial_scale", 1.0)
    images = random.integers(0, use.size(0, 0) or 1, (*rows, width - 4))
    return np.concatenate([images, boxes], axis=-1)


def _pyramid_boxes(use: Use, random: np.random.Generator) -> Array:
    """Boxes inside the image from which the first feature map comes, after their image's number."""
    sides = np.array([use.size(1, axis) or _USUAL_SIDE for axis in (3, 2)])
    corners = np.sort(random.uniform(0, 1, (use.shape[0], 2, 2)), axis=1) * sides
    boxes = corners.reshape(-1, 4) * use.node.attrs.get("featmap_strides", [1])[0]
    return np.column_stack([random.integers(0, use.size(1, 0) or 1, len(boxes)), boxes])


def _levels(use: Use) -> Array:
    """The height and width of levels that share the values between them, as evenly as they can."""
    given = use.surgery.fact(use.node.inputs[1]).value
    if given is not None:
        return given
    count = use.shape[0]
    area = max((use.size(0, 1) or count) // count, 1)
    return np.array([[math.isqrt(area), area // math.isqrt(area)]] * count)


def _level_starts(use: Use) -> Array:
    areas = _levels(use).prod(axis=1)
    return np.asarray(areas.cumsum() - areas)


def _total_length(use: Use) -> int:
    """Past and new tokens. A cache that is updated in place is only partly full."""
    new, past, fact = use.size(0, 1) or 1, use.size(3, 2) or 0, use.surgery.fact
    if not past or len(use.node.outputs) < 2:
        return past + new
    before, after = fact(use.node.inputs[3]), use.surgery.declared(use.node.outputs[1])
    return max(new, past * 3 // 4) if before.dims[2:3] == after.dims[2:3] else past + new


def _last_positions(use: Use, random: np.random.Generator) -> Array:
    """In a batch that decodes one token, the rows after the first may have seen fewer."""
    total = _total_length(use)
    positions = random.integers(total // 2 if use.size(0, 1) == 1 else total - 1, total, use.shape)
    positions.flat[:1] = total - 1
    return positions


_FORMS: dict[tuple[str, int], Callable[[Use, np.random.Generator], Array | None]] = {
    ("Resize", 2): _resize_scales,
    ("RoiAlign", 1): _boxes,
    ("MaxRoiPool", 1): _boxes,
    **{(op, 1): _boxes for op in _PLUGIN_ROI_ALIGNS},
    **{(op, 0): _pyramid_boxes for op in in_any_domain("MMCVMultiLevelRoiAlign")},
    **{(op, 1): lambda use, random: _levels(use) for op in _DEFORMABLE_ATTENTIONS},
    **{(op, 2): lambda use, random: _level_starts(use) for op in _DEFORMABLE_ATTENTIONS},
    ("NonMaxSuppression", 2): lambda use, random: random.integers(2, 9, use.shape),
    ("NonMaxSuppression", 3): lambda use, random: random.uniform(0.3, 0.7, use.shape),
    ("NonMaxSuppression", 4): lambda use, random: random.uniform(0.0, 0.3, use.shape),
    (_GQA, 5): _last_positions,
    (_GQA, 6): lambda use, random: np.full(use.shape, _total_length(use)),
}
