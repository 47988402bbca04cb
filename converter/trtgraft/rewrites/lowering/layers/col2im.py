"""Col2Im: each pixel gathers the few blocks that cover it, one axis at a time.

    Col2Im(columns)  ->  ReduceSum(Gather(columns, [pixel, block that covers it])), for each axis

Nothing is scattered and nothing is multiplied, so the sum is exact and repeatable.
"""

from trtgraft.graph.builder import Builder, CannotLowerError, Value
from trtgraft.graph.formulas.axes import ceil_div, column, element, take_or, within
from trtgraft.rewrites.context import Outcome
from trtgraft.rewrites.lowering.layers.sliding import paddings, steps
from trtgraft.rewrites.rule import Rule


def _lower(b: Builder) -> Outcome:
    x, image, block = b.input(0), b.input(1), b.input(2)
    lengths = image.fact.static_shape or block.fact.static_shape
    if not lengths:
        raise CannotLowerError("its number of axes is unknown; export block_shape as a constant")
    rank = lengths[0]
    sizes = [element(b, image, axis) for axis in range(rank)]
    kernels = [element(b, block, axis) for axis in range(rank)]
    strides, gaps, pads = steps(b, "strides", rank), steps(b, "dilations", rank), paddings(b, rank)
    counts = [
        (sizes[a] + sum(pads[a]) - (kernels[a] - 1) * gaps[a] - 1) / strides[a] + 1
        for a in range(rank)
    ]
    channels = b.size(x, 1)
    for kernel in kernels:
        channels = channels / kernel
    planes = b.size(x, 0) * channels
    pairs = [place for axis in range(1, rank + 1) for place in (axis, axis + rank)]
    y = b.Transpose(b.reshape(x, [planes, *kernels, *counts]), perm=[0, *pairs])
    y = b.reshape(y, [planes, *(kernels[a] * counts[a] for a in range(rank))])
    for a in range(rank):
        pixels = column(b, b.arange(sizes[a]) + pads[a][0])
        offset, window = _covering(b, pixels, kernels[a], strides[a], gaps[a])
        meets = b.Equal(window * strides[a] + offset * gaps[a], pixels)
        valid = meets & within(offset, kernels[a]) & within(window, counts[a])
        parts = take_or(b, y, a + 1, offset * counts[a] + window, valid, 0)
        y = b.reduce("ReduceSum", parts, [a + 2])
    return b.reshape(y, [b.size(x, 0), channels, *sizes]), "gathers and a sum, one axis at a time"


def _covering(
    b: Builder, pixels: Value, kernel: Value, stride: int, gap: int
) -> tuple[Value, Value]:
    """Return the blocks that may cover each pixel, as (offset in the block, block number)."""
    if gap > stride:
        offset = b.arange(kernel)
        return offset, (pixels - offset * gap) / stride
    window = pixels / stride - b.arange(ceil_div((kernel - 1) * gap + 1, stride))
    return (pixels - window * stride) / gap, window


RULES = (Rule("col2im", {"Col2Im"}, "Each pixel gathers and sums the blocks over it.", _lower),)
