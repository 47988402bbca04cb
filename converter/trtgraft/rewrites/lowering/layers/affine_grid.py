"""AffineGrid as a broadcast sum, since TF32 would round the coordinates of a matrix product.

AffineGrid(theta, size)  ->  theta[..., 0] * xs + theta[..., 1] * ys + theta[..., 2]
"""

from trtgraft.graph.builder import Builder, CannotLowerError, Value
from trtgraft.graph.formulas.axes import along
from trtgraft.graph.formulas.storage_types import widened
from trtgraft.rewrites.context import Outcome
from trtgraft.rewrites.lowering.layers.shape_entries import entry
from trtgraft.rewrites.rule import Rule


def _lower(b: Builder) -> Outcome:
    theta, size = widened(b.input(0)), b.input(1)
    rank = _spatial_rank(theta, size)

    def coefficients(index: int) -> Value:
        chosen = b.slice(theta, 2, index, index + 1)
        return b.reshape(chosen, [b.size(theta, 0), *[1] * rank, rank])

    grid = coefficients(rank)
    for index in range(rank):  # theta starts with x, the last axis
        line = _line(b, entry(b, size, rank + 1 - index), theta)
        grid = grid + coefficients(index) * along(b, line, rank - index, grid)
    return grid.to(b.input(0).dtype), "a broadcast sum"


def _spatial_rank(theta: Value, size: Value) -> int:
    if size.fact.static_shape:
        return size.fact.static_shape[0] - 2
    if theta.fact.shape and theta.fact.shape[1]:
        return theta.fact.shape[1]
    raise CannotLowerError(
        "its number of axes is unknown; give theta a fixed [N, 2, 3] or [N, 3, 4]"
    )


def _line(b: Builder, count: Value, like: Value) -> Value:
    """Return `count` pixel coordinates from -1 to 1, placed as `align_corners` asks."""
    if b.attribute("align_corners", 0):
        gaps = b.at_least(count - 1, 1)
        twice = (b.arange(count) + 1 - count) * 2 + gaps  # a lone pixel is at 1, as in ONNX Runtime
        return twice.to(like.dtype) / gaps.to(like.dtype)
    return (b.arange(count) * 2 + 1 - count).to(like.dtype) / count.to(like.dtype)


RULES = (Rule("affine-grid", {"AffineGrid"}, "A broadcast sum, exact under TF32.", _lower),)
