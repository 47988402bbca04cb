"""Plugins that are a standard operator, or a few of them, under another name.

grid_sampler<interpolation_mode=0>(x, grid)  ->  GridSample<mode="linear">(x, grid)
GatherTopk(x, indices)                       ->  Gather, from each row of the batch
"""

import numpy as np

from trtgraft.graph.builder import Builder, CannotLowerError, Value
from trtgraft.graph.formulas.axes import along, product
from trtgraft.graph.formulas.normalise import group_norm
from trtgraft.graph.opsets.versions import OpsetTooOldError
from trtgraft.rewrites.context import Outcome
from trtgraft.rewrites.lowering.numeric.products import transposed
from trtgraft.rewrites.lowering.vendors.boxes import rows_of
from trtgraft.rewrites.lowering.vendors.names import in_any_domain
from trtgraft.rewrites.lowering.vendors.references import layers, sampling
from trtgraft.rewrites.rule import Rule

_WHY = "standard operators"
_ANY_RANK_GRIDS = 20  # This opset also renames the modes.


def _named(b: Builder, attribute: str, names: tuple[str, ...]) -> str:
    if (code := b.attribute(attribute, 0)) not in range(len(names)):
        raise CannotLowerError(f"its `{attribute}` {code!r} is unknown", "export it again")
    return str(names[code])


def _grid_sampler(b: Builder) -> Outcome:
    x, is_old = b.input(0), b.surgery.opset < _ANY_RANK_GRIDS
    if is_old and b.rank(x) != 4:
        raise OpsetTooOldError(_ANY_RANK_GRIDS)
    modes = ("bilinear", "nearest", "bicubic") if is_old else ("linear", "nearest", "cubic")
    y = b.GridSample(
        *(x, b.input(1)),
        mode=_named(b, "interpolation_mode", modes),
        padding_mode=_named(b, "padding_mode", ("zeros", "border", "reflection")),
        align_corners=b.attribute("align_corners", 0),
    )
    return y, _WHY


def _bicubic(b: Builder) -> Outcome:
    x, factors = b.input(0), np.broadcast_to(b.attribute("scale_factor"), 2)
    if np.any(factors % 1):
        raise CannotLowerError("the plugin takes only whole factors", "export it as a Resize")
    mode = "align_corners" if b.attribute("align_corners", 0) else "half_pixel"
    region, scales = b.constant([], np.float32), b.constant([1, 1, *factors], np.float32)
    return b.Resize(x, region, scales, mode="cubic", coordinate_transformation_mode=mode), _WHY


def _gather_topk(b: Builder) -> Outcome:
    x, indices = b.input(0), b.input(1).to(np.int64)
    axis, inner = b.rank(indices) - 1, range(b.rank(indices), b.rank(x))
    rows = product(b, x, range(axis))
    table = b.reshape(x, [rows, b.size(x, axis), product(b, x, inner)])
    taken = rows_of(b, table, b.reshape(indices, [rows, b.size(indices, axis)]))
    return b.reshape(taken, [b.shape(indices), b.shape(x, inner)]), "a gather"


def _grid_priors(b: Builder) -> Outcome:
    anchors = b.input(0)

    def shifts(index: int, stride: str, moved: list[int]) -> Value:
        steps = (b.arange(b.size(b.input(index), 0)) * b.attribute(stride)).to(anchors.dtype)
        return b.reshape(steps, [-1, *[1] * (4 - index)]) * b.constant(moved, anchors.dtype)

    grid = anchors + (shifts(1, "stride_h", [0, 1, 0, 1]) + shifts(2, "stride_w", [1, 0, 1, 0]))
    return b.reshape(grid, [product(b, grid, range(3)), 4]), "a broadcast sum"


def _instance_norm(b: Builder) -> Outcome:
    x = b.input(0)
    scale, bias = (
        (b.optional(index) or b.constant(b.attribute(name), np.float32)).to(x.dtype)
        for index, name in ((1, "scales"), (2, "bias"))
    )
    y = b.InstanceNormalization(x, scale, bias, epsilon=b.attribute("epsilon", 1e-5))
    return b.LeakyRelu(y, alpha=b.attribute("alpha", 0.0)) if b.attribute("relu") else y, _WHY


def _group_norm(b: Builder) -> Outcome:
    x = b.input(0)
    y = group_norm(b, x, b.attribute("num_groups", 1), b.attribute("eps", 1e-5))
    scale, bias = (along(b, b.reshape(b.input(i), [-1]).to(x.dtype), 1, x) for i in (1, 2))
    return y * scale + bias, _WHY


def _attention(b: Builder) -> Outcome:
    q = b.input(0)
    scale = (1 / b.Sqrt(b.size(q, -1).to(np.float32))).to(q.dtype)
    scores = b.MatMul(q * scale, transposed(b, b.input(1)))
    shares = b.Softmax(scores + mask if (mask := b.optional(3)) else scores, axis=-1)
    return [b.MatMul(shares, b.input(2)), shares], "products and a softmax"


_INSTANCE_NORMS = (
    "InstanceNormalization_TRT",
    "TRTInstanceNormalization",
    "MMCVInstanceNormalization",
)
RULES = tuple(
    Rule("plugin-layer", in_any_domain(*ops), "Standard operators.", lower, reference=reference)
    for ops, lower, reference in (
        (["grid_sampler"], _grid_sampler, sampling.grid_sampler),
        (["TRTBicubicInterpolate"], _bicubic, sampling.bicubic),
        (["GatherTopk"], _gather_topk, layers.gather_topk),
        (["GridPriorsTRT"], _grid_priors, layers.grid_priors),
        (_INSTANCE_NORMS, _instance_norm, layers.instance_norm),
        (["GroupNormalizationPlugin"], _group_norm, layers.group_norm),
        (["ScaledDotProductAttentionTRT"], _attention, layers.attention),
    )
)
