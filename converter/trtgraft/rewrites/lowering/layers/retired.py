"""Operators that were experimental until opset 10, and are still found in old models.

    ImageScaler<scale, bias>(x)  ->  x * scale + bias
    Crop<border>(x)              ->  Slice(x)

They are always replaced: nothing can run them once another rewrite has raised the opset.
"""

from collections.abc import Callable

from trtgraft.graph.builder import END, Builder, Value
from trtgraft.graph.formulas.axes import along
from trtgraft.rewrites.context import Outcome
from trtgraft.rewrites.rule import Rule, always


def _image_scaler(b: Builder, x: Value) -> Value:
    y = x * float(b.attribute("scale", 1.0))
    return y + along(b, b.constant(bias, x.dtype), 1, x) if (bias := b.attribute("bias")) else y


def _crop(b: Builder, x: Value) -> Value:
    left, top, right, bottom = b.attribute("border") or [0] * 4
    size = b.attribute("scale")
    ends = [top + size[0], left + size[1]] if size else [-bottom or END, -right or END]
    return b.Slice(x, [top, left], ends, [2, 3])


def _factors(b: Builder) -> tuple[float, float]:
    return b.attribute("alpha", 1.0), b.attribute("beta", 0.0 if b.node.op == "Affine" else 1.0)


_FORMULAS: dict[str, Callable[[Builder, Value], Value]] = {
    "Affine": lambda b, x: x * _factors(b)[0] + _factors(b)[1],
    "Crop": _crop,
    "DynamicSlice": lambda b, x: b.Slice(*b.inputs()),
    "ImageScaler": _image_scaler,
    "ParametricSoftplus": lambda b, x: b.Softplus(x * _factors(b)[1]) * _factors(b)[0],
    "Scale": lambda b, x: x * b.attribute("scale", 1.0),
    "ScaledTanh": lambda b, x: b.Tanh(x * _factors(b)[1]) * _factors(b)[0],
}


def _lower(b: Builder) -> Outcome:
    return _FORMULAS[b.node.op](b, b.input(0)), "standard operators, since ONNX has retired it"


RULES = (Rule("retired", set(_FORMULAS), "The formula, in standard operators.", _lower, always),)
