"""The wrong values that a fault can give. Each keeps its tensor's shape, and its indices valid."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx

from benchmarks.planted_faults.planting import Writer

Wrong = Callable[[Writer, str], str]

_SIBLINGS = {
    "Add": "Sub",
    "Sub": "Add",
    "Erf": "Tanh",
    "Tanh": "Softsign",
    "Sigmoid": "HardSigmoid",
    "HardSigmoid": "Sigmoid",
    "HardSwish": "Relu",
    "Relu": "LeakyRelu",
    "LeakyRelu": "Relu",
    "Elu": "Relu",
    "Exp": "Softplus",
    "Sqrt": "Abs",
    "Sin": "Cos",
    "Cos": "Sin",
    "GlobalAveragePool": "GlobalMaxPool",
}


def times(factors: Any) -> Wrong:
    return lambda write, right: write("Mul", right, np.asarray(factors, np.float32))


def plus(offset: float) -> Wrong:
    return lambda write, right: write("Add", right, np.float32(offset))


def one_too_low(write: Writer, indices: str) -> str:
    return write("Max", write("Sub", indices, np.int64(1)), np.int64(0))


def neighbours_swapped(axis: int) -> Wrong:
    def wrong(write: Writer, right: str) -> str:
        zero, one, two = np.arange(3, dtype=np.int64)
        count = write("Gather", write("Shape", right), np.int64(axis))
        places = write("Range", zero, count, one)
        steps = write("Sub", one, write("Mul", write("Mod", places, two), two))
        others = write("Min", write("Add", places, steps), write("Sub", count, one))
        return write("Gather", right, others, axis=axis)

    return wrong


def miscomputed(node: onnx.NodeProto) -> tuple[str, Wrong] | None:
    """Return a way in which a kernel might get this operator wrong, if one is known."""
    op, inputs = node.op_type, list(node.input)
    settings = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}

    def twin(*operands: str, **changes: Any) -> Wrong:
        return lambda write, right: write(op, *operands, **settings | changes)

    if op in _SIBLINGS:
        return f"{op} becomes {_SIBLINGS[op]}", lambda write, right: write(_SIBLINGS[op], *inputs)
    if op == "Softmax":
        return "its operand is halved", lambda w, y: twin(times(0.5)(w, inputs[0]))(w, y)
    if op in ("LayerNormalization", "InstanceNormalization"):
        return "its epsilon is 0.1", twin(*inputs, epsilon=0.1)
    if op == "MatMul":
        return "a tenth of its sum is lost", times(0.9)
    if op == "Conv" and any(pads := settings.get("pads", ())):
        half = len(pads) // 2
        at_start = [a + b for a, b in zip(pads[:half], pads[half:], strict=True)] + [0] * half
        return "all its padding is at the start", twin(*inputs, pads=at_start)
    return None
