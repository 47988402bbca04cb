"""Operators that only move or pick elements.

Trilu(x)                      ->  Trilu<upper=1>(x), since the parser's default is 0
SpaceToDepth<mode="CRD">(x)   ->  Reshape, Transpose, Reshape
Pad<mode="wrap">(x, [-1, 2])  ->  cropped first, so that what is cut off does not come round
TensorScatter(cache, update)  ->  ScatterElements; the layer must write over its own input
"""

import numpy as np

from trtgraft.graph.builder import Builder
from trtgraft.graph.formulas.axes import along, as_size, column, move_axis
from trtgraft.graph.protos import numpy_type
from trtgraft.rewrites.context import Outcome
from trtgraft.rewrites.rule import Rule, always


def _omits_upper(b: Builder) -> bool:
    return b.attribute("upper") is None


def _trilu(b: Builder) -> Outcome:
    if not _omits_upper(b):
        return None, ""
    return b.Trilu(*b.inputs(), upper=1), "with its default spelt out"


def _channels_first(b: Builder) -> bool:
    return bool(b.attribute("mode") == "CRD")


def _space_to_depth(b: Builder) -> Outcome:
    x, side = b.input(0), b.attribute("blocksize")
    batch, channels, height, width = (b.size(x, axis) for axis in range(4))
    blocks = b.reshape(x, [batch, channels, height / side, side, width / side, side])
    order = [0, 1, 3, 5, 2, 4] if _channels_first(b) else [0, 3, 5, 1, 2, 4]
    shape = [batch, channels * side**2, height / side, width / side]
    return b.reshape(b.Transpose(blocks, perm=order), shape), "a shuffle"


def _wraps_and_may_crop(b: Builder) -> bool:
    if b.attribute("mode") != "wrap":
        return False
    pads = b.known(b.input(1))
    return pads is None or bool(pads.min(initial=0) < 0 < pads.max(initial=0))


def _pad(b: Builder) -> Outcome:
    if not _wraps_and_may_crop(b):
        return None, ""
    x, pads, axes = b.input(0), b.input(1), b.optional(3)
    cropped = b.Pad(x, b.at_most(pads, 0), None, axes)
    return b.repeat(cropped, b.at_least(pads, 0), None, axes), "cropped, and then wrapped"


def _tensor_scatter(b: Builder) -> Outcome:
    cache, update = b.input(0), b.input(1)
    axis = b.attribute("axis", -2) % b.rank(cache)
    places = along(b, b.arange(b.size(update, axis)), axis, update)
    if starts := b.optional(2):
        places = places + along(b, starts, 0, update)
    if b.attribute("mode") == "circular":
        places = places % b.size(cache, axis)
    places = b.Expand(places, b.shape(update))
    return b.ScatterElements(cache, places, update, axis=axis), "a scatter"


def _one_hot(b: Builder) -> Outcome:
    indices, depth, values = b.input(0).to(np.int64), as_size(b, b.input(1)), b.input(2)
    indices = b.unsqueeze(b.Where(indices < 0, indices + b.scalar(depth), indices), -1)
    hot = move_axis(b, b.Equal(indices, b.arange(depth)), -1, b.attribute("axis", -1))
    return b.Where(hot, b.Gather(values, [1]), b.Gather(values, [0])), "a comparison"


def _depth_is_computed(b: Builder) -> bool:
    return b.known(b.input(1)) is None


def _hardmax(b: Builder) -> Outcome:
    x = flat = b.input(0)
    axis = b.attribute("axis", -1 if b.surgery.opset >= 13 else 1) % b.rank(x)
    if b.surgery.opset < 13:
        flat, axis = b.Flatten(x, axis=axis), 1
    places = along(b, b.arange(b.size(flat, axis)).to(np.int32), axis, flat)
    numbers = b.Where(b.IsNaN(flat), -np.inf, flat)
    beaten = numbers < b.reduce("ReduceMax", numbers, [axis], keep=True)
    best = b.reduce("ReduceMin", b.Where(beaten, 2**31 - 1, places), [axis], keep=True)
    # As in ONNX Runtime's scan, a NaN is skipped, but one that comes first leaves no maximum.
    hot = b.Equal(places, best) & ~b.IsNaN(b.slice(flat, axis, 0, 1))
    return b.reshape(hot.to(x.dtype), [b.shape(x)]), "a comparison with the first maximum's place"


def _eye_like(b: Builder) -> Outcome:
    x, dtype = b.input(0), b.attribute("dtype")
    rows = column(b, b.arange(b.size(x, 0)) + b.attribute("k", 0))
    diagonal = b.Equal(rows, b.arange(b.size(x, 1)))
    return diagonal.to(numpy_type(dtype) if dtype else x.dtype), "a comparison"


RULES = (
    Rule("trilu", {"Trilu"}, "Spells out `upper`, whose default differs.", _trilu, _omits_upper),
    Rule(
        "space-to-depth",
        {"SpaceToDepth"},
        "The CRD order, and booleans.",
        _space_to_depth,
        _channels_first,
    ),
    Rule("wrap-pad", {"Pad"}, "Crops before it wraps.", _pad, _wraps_and_may_crop),
    Rule(
        "tensor-scatter",
        {"TensorScatter"},
        "A scatter, since the layer runs only if its input and output share memory.",
        _tensor_scatter,
        always,
    ),
    Rule(
        "one-hot",
        {"OneHot"},
        "A computed depth, by comparing with a range.",
        _one_hot,
        _depth_is_computed,
    ),
    Rule("hardmax", {"Hardmax"}, "Marks the first maximum, and skips NaN.", _hardmax, always),
    Rule("eye-like", {"EyeLike"}, "Dynamic sizes, by comparing two ranges.", _eye_like),
)
