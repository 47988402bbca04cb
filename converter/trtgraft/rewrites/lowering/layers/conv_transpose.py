"""ConvTranspose whose padding the parser works out wrongly, or whose kernel has a dynamic shape.

    ConvTranspose<output_shape, auto_pad>(x, w, bias)  ->  Pad(ConvTranspose(x, w), ...) + bias

The parser crops an odd total from the wrong side, ignores `output_shape` and `output_padding`
beside `auto_pad`, and leaves a computed bias out of the output's padding. The builder cannot
combine strides with dilations, so there the kernel is dilated with zeros.
"""

from trtgraft.graph.builder import Builder, Value
from trtgraft.graph.formulas.axes import along, known_size, product, take_or
from trtgraft.rewrites.context import Outcome
from trtgraft.rewrites.lowering.layers.sliding import paddings, steps
from trtgraft.rewrites.rule import Rule

_MOST_AXES = 5  # This counts the batch and the channels.


def _extras(b: Builder, rank: int) -> list[int]:
    return list(b.attribute("output_padding") or [0] * rank)


def _margins(b: Builder) -> list[tuple[Value, Value]]:
    """For each axis, what to cut from each end of the whole output. Less than 0 adds zeros."""
    x, w, auto = b.input(0), b.input(1), b.attribute("auto_pad", "NOTSET")
    rank, wanted = b.rank(x) - 2, b.attribute("output_shape")
    strides, gaps, margins = steps(b, "strides", rank), steps(b, "dilations", rank), []
    for index, (extra, pads) in enumerate(zip(_extras(b, rank), paddings(b, rank), strict=True)):
        size, span = b.size(x, index + 2), (b.size(w, index + 2) - 1) * gaps[index] + 1
        if wanted:
            total = (size - 1) * strides[index] + span + (extra - wanted[index - rank])
        elif auto.startswith("SAME"):
            total = b.at_least(span + (extra - strides[index]), 0)
        else:
            margins.append((b.vector(pads[:1]), b.vector([pads[1] - extra])))
            continue
        head = (b.at_least(total, 0) + int(auto != "SAME_UPPER")) / 2
        margins.append((head, total - head - extra))
    return margins


def _is_strided_and_dilated(b: Builder) -> bool:
    return all(max(b.attribute(name) or [1]) > 1 for name in ("strides", "dilations"))


def _spread(b: Builder, w: Value, gaps: list[int]) -> Value:
    """Dilate the kernel by putting zeros between its taps."""
    for axis, gap in enumerate(gaps, start=2):
        places = b.arange((b.size(w, axis) - 1) * gap + 1)
        w = take_or(b, w, axis, places / gap, places % gap < 1, 0)
    return w


def _by_columns(b: Builder) -> Value:
    """Multiply each pixel by the whole kernel, and add the blocks up where they overlap."""
    x, w, groups = b.input(0), b.input(1), b.attribute("group", 1)
    axes, batch, depth = range(2, b.rank(x)), b.size(x, 0), b.size(w, 0) / groups
    strides, gaps = steps(b, "strides", len(axes)), steps(b, "dilations", len(axes))
    block, pixels = product(b, w, range(1, b.rank(x))), product(b, x, axes)
    kernels = b.Transpose(b.reshape(w, [groups, depth, block]), perm=[0, 2, 1])
    blocks = b.MatMul(kernels, b.reshape(x, [batch, groups, depth, pixels]))
    sizes = (b.shape(x, axes) - 1) * b.constant(strides) + (b.shape(w, axes) - 1) * b.constant(gaps)
    blocks = b.reshape(blocks, [batch, block * groups, pixels])
    return b.Col2Im(blocks, sizes + 1, b.shape(w, axes), strides=strides, dilations=gaps)


def _cropped(b: Builder, whole: Value) -> Value:
    heads, tails = zip(*_margins(b), strict=True)
    y = b.Pad(whole, -b.vector([0, 0, *heads, 0, 0, *tails]))
    return y + along(b, bias, 1, y) if (bias := b.optional(2)) else y


def _lower(b: Builder) -> Outcome:
    if b.input(1).fact.static_shape is None or b.rank(b.input(0)) > _MOST_AXES:
        return _cropped(b, _by_columns(b)), "a matrix product, and a sum of overlapping blocks"
    x, w, bias = b.input(0), b.input(1), b.optional(2)
    if is_open := known_size(b.size(x, 1)) is None:  # The layer must know its channels.
        x = b.reshape(x, [b.size(x, 0), b.size(w, 0), b.shape(x, range(2, b.rank(x)))])
    if not _mishandled(b):
        return (b.repeat(x, w, bias), "with its channels fixed") if is_open else (None, "")
    kept = {name: b.attribute(name) for name in ("strides", "dilations", "group")}
    if _is_strided_and_dilated(b):
        w = _spread(b, w, kept.pop("dilations"))
    heads, tails = zip(*_margins(b), strict=True)
    pads = [known_size(margin) for margin in (*heads, *tails)]
    if all(pad is not None and pad >= 0 for pad in pads):
        return b.ConvTranspose(x, w, bias, pads=pads, **kept), "with its padding spelt out"
    return _cropped(b, b.ConvTranspose(x, w, **kept)), "computed whole, and then cropped"


def _mishandled(b: Builder) -> bool:
    x, w, bias = b.input(0), b.input(1), b.optional(2)
    rank, auto = b.rank(x) - 2, b.attribute("auto_pad", "NOTSET")
    if w.fact.static_shape is None:
        return False
    extras = _extras(b, rank)
    if _is_strided_and_dilated(b):
        return True
    if auto != "NOTSET":
        axes = zip(w.fact.static_shape[2:], steps(b, "strides", rank), strict=True)
        unusual = any(k < s for k, s in axes) or max(steps(b, "dilations", rank)) > 1
        return bool(b.attribute("output_shape")) or any(extras) or (unusual and auto != "VALID")
    if not b.attribute("output_shape") and not any(extras):
        return False
    margins = [(known_size(head), known_size(tail)) for head, tail in _margins(b)]
    for (head, tail), extra in zip(margins, extras, strict=True):
        if head is None or tail is None or (tail < 0 and bias and b.known(bias) is None):
            return True
        if b.attribute("output_shape") and head != tail + extra and (head or extra or tail < -1):
            return True
    return False


RULES = (
    Rule(
        "conv-transpose",
        {"ConvTranspose"},
        "`output_shape`, `output_padding` and `auto_pad`; strides with dilations; dynamic kernels.",
        _lower,
        _mishandled,
    ),
)
