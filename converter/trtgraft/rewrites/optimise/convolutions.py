"""Forms of convolution for which TensorRT has better kernels.

stack_pixels           Conv<strides = s>(image)       ->  Conv(SpaceToDepth<s>(image))
interleave_upsampling  ConvTranspose<strides = s>(x)  ->  Conv(x) for s phases, interleaved
fold_channel_scales    Conv(x, w, c) * a + b          ->  Conv(x, w * a, c * a + b)
"""

import math

import numpy as np

from trtgraft.graph.builder import Builder
from trtgraft.graph.formulas.axes import known_size
from trtgraft.graph.formulas.constants import weights
from trtgraft.graph.formulas.kernels import as_convolution, kernel_and_bias
from trtgraft.graph.surgery import producer
from trtgraft.rewrites.context import Context, Outcome
from trtgraft.rewrites.lowering.layers.sliding import paddings, steps

_MOST_COLOURS = 4
_ALIGNED = 16  # With fewer channels than this, most of a tensor core's work is padding.


def stack_pixels(context: Context) -> None:
    """Moves each block of an image's pixels into channels, for a strided first convolution."""
    context.apply("speed", {"Conv"}, _stacked)


def interleave_upsampling(context: Context) -> None:
    """Computes a strided ConvTranspose by a plain convolution that gives every phase at once."""
    context.apply("speed", {"ConvTranspose"}, interleaved)


def fold_channel_scales(context: Context) -> None:
    """Folds each channel's scale and shift, such as a frozen batch norm, into a convolution."""
    for last in ("Add", "Mul"):
        context.apply("speed", {last}, _folded)


def _is_plain(b: Builder) -> bool:
    is_dense = b.attribute("group", 1) == 1 and max(b.attribute("dilations") or [1]) == 1
    return bool(is_dense and b.attribute("auto_pad", "NOTSET") == "NOTSET")


def _stacked(b: Builder) -> Outcome:
    x, strides = b.input(0), steps(b, "strides", 2)
    stride, shape = strides[0], b.input(1).fact.static_shape or ()
    if strides != [stride] * 2 or stride == 1 or len(shape) != 4 or shape[1] > _MOST_COLOURS:
        return None, ""
    filters, colours, *sizes = shape
    wide = next((n for n in range(colours, _MOST_COLOURS + 1) if n * stride**2 % _ALIGNED == 0), 0)
    if not (
        wide
        and _is_plain(b)
        and min(sizes) >= stride
        and (known := kernel_and_bias(b.surgery, b.node))
    ):
        return None, ""
    fills, heads, tails, counts = [], [], [], []
    for axis, size, (before, after) in zip((2, 3), sizes, paddings(b, 2), strict=True):
        front = -before % stride
        fills.append((front, -(front + size) % stride))
        heads.append((before + front) // stride)
        taps = (size + sum(fills[-1])) // stride
        tails.append((before + after - size) // stride + taps - heads[-1])
        counts.append((b.size(x, axis) + (before + after - size)) / stride + 1)
    if min(tails) < 0:
        b.discard()
        return None, ""
    kernel = np.pad(known[0], [(0, 0), (0, wide - colours), *fills])
    kernel = kernel.reshape(filters, wide, kernel.shape[2] // stride, stride, -1, stride)
    kernel = kernel.transpose(0, 3, 5, 1, 2, 4).reshape(filters, -1, *kernel.shape[2::2])
    rest = [(b.size(x, axis) + (stride - 1)) / stride * stride - b.size(x, axis) for axis in (2, 3)]
    is_whole = [known_size(each) == 0 for each in rest]
    if wide > colours or not all(is_whole):
        x = b.Pad(x, b.vector([0, 0, 0, 0, 0, wide - colours, *rest]))
    blocks = b.SpaceToDepth(x, blocksize=stride)
    y = b.Conv(blocks, weights(b, kernel), b.optional(2), pads=[*heads, *tails])
    for axis, count, fits in zip((2, 3), counts, is_whole, strict=True):
        y = y if fits else b.slice(y, axis, 0, count)
    return y, "a convolution over blocks of pixels"


def interleaved(b: Builder) -> Outcome:
    x, shape = b.input(0), b.input(1).fact.static_shape or ()
    rank = len(shape) - 2
    if rank not in (1, 2) or not _is_plain(b) or b.attribute("output_shape"):
        return None, ""
    strides, extras = steps(b, "strides", rank), b.attribute("output_padding") or [0] * rank
    axes = [*zip(shape[2:], strides, paddings(b, rank), extras, strict=True)]
    multiplies = all(k - sum(pads) + extra == s and pads[0] < k for k, s, pads, extra in axes)
    if max(strides) == 1 or not multiplies or not (known := kernel_and_bias(b.surgery, b.node)):
        return None, ""
    kernel, bias = known
    heads = [(size - 1 - before) // stride for size, stride, (before, _), _ in axes]
    tails = [(stride - 1 + before) // stride for _, stride, (before, _), _ in axes]
    for axis, (size, stride, (before, _), _) in reversed([*enumerate(axes)]):
        # Each spatial axis becomes two: the phase, and the tap.
        taps = np.arange(heads[axis], -tails[axis] - 1, -1) * stride
        places = np.arange(stride)[:, None] + before + taps
        zero = np.zeros_like(kernel.take([0], axis + 2))
        places = np.where((places >= 0) & (places < size), places, size)
        kernel = np.concatenate([kernel, zero], axis + 2).take(places, axis + 2)
    kernel = kernel.transpose(*range(2, 2 + 2 * rank, 2), 1, 0, *range(3, 3 + 2 * rank, 2))
    kernel = kernel.reshape(-1, *kernel.shape[rank + 1 :])
    biases = None if bias is None else weights(b, np.tile(bias, math.prod(strides)))
    phases = b.Conv(x, weights(b, kernel), biases, pads=[*heads, *tails])
    batch, sizes = b.size(x, 0), [b.size(x, axis + 2) for axis in range(rank)]
    order = [0, rank + 1, *(n for axis in range(rank) for n in (rank + 2 + axis, axis + 1))]
    y = b.Transpose(b.reshape(phases, [batch, *strides, shape[1], *sizes]), perm=order)
    longer = (size * stride for size, stride in zip(sizes, strides, strict=True))
    return b.reshape(y, [batch, shape[1], *longer]), "a convolution for every phase, interleaved"


def _folded(b: Builder) -> Outcome:
    is_scaled = b.node.op == "Mul" or any(producer(tensor, "Mul") for tensor in b.node.inputs)
    if not (is_scaled and (conv := as_convolution(b.surgery, b.node.outputs[0]))):
        return None, ""
    operands = b.value(conv.node.inputs[0]), weights(b, conv.kernel), weights(b, conv.bias)
    folded = b.repeat(*operands, like=b.surgery.proto_of(conv.node))
    return folded, "folded into the convolution before it"
