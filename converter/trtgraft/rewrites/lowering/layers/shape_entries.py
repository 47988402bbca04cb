"""Exporters spell a shape as Concat(Slice(Shape(x)), constants). This finds each entry's source."""

from typing import Any

import numpy as np

from trtgraft.graph.builder import Builder, Value
from trtgraft.graph.formulas.axes import element
from trtgraft.graph.surgery import op_of

# A number, or an axis of a tensor whose length it is.
Source = int | float | tuple[Value, int]


def source_of(b: Builder, vector: Value, index: int) -> Source | None:
    if vector.fact.value is not None:
        number: int | float = vector.fact.value.reshape(-1)[index].item()
        return number
    if not vector.tensor.inputs:
        return None
    node = vector.tensor.inputs[0]
    op, inputs = op_of(node), [b.value(tensor) for tensor in node.inputs if tensor.name]
    if op == "Shape" and (shape := inputs[0].fact.shape) is not None:
        axis = range(len(shape))[node.attrs.get("start") : node.attrs.get("end")][index]
        return shape[axis] or (inputs[0], axis)
    if op in ("Unsqueeze", "Identity") or (op == "Cast" and inputs[0].dtype == vector.dtype):
        return source_of(b, inputs[0], index)
    if op == "Concat":
        return _in_parts(b, inputs, index)
    if op in ("Gather", "Slice") and (places := _picked(op, inputs)) is not None:
        return source_of(b, inputs[0], int(places[index]))
    return None


def _in_parts(b: Builder, parts: list[Value], index: int) -> Source | None:
    for part in parts:
        if len(part.fact.static_shape or ()) != 1:
            break
        length = int(np.prod(part.fact.static_shape or ()))
        if index < length:
            return source_of(b, part, index)
        index -= length
    return None


def _picked(op: str, inputs: list[Value]) -> Any:
    """The places that a Gather or a Slice takes from a vector, if they are known."""
    shape = inputs[0].fact.static_shape
    known = [value.fact.value for value in inputs[1:] if value.fact.value is not None]
    if not shape or len(shape) != 1 or not known or len(known) < len(inputs) - 1:
        return None
    places = np.arange(shape[0])
    if op == "Gather":
        return places[known[0].reshape(-1)]
    return places[known[0].item() : known[1].item()] if len(known) < 4 or known[3] == 1 else None


def entry(b: Builder, vector: Value, index: int) -> Value:
    """As a vector of one, which is a constant wherever the entry is."""
    source = source_of(b, vector, index)
    if isinstance(source, int | float):
        return b.constant([source], vector.dtype)
    return element(b, vector, index)


def is_length_of(b: Builder, vector: Value, index: int, x: Value, axis: int) -> bool:
    source = source_of(b, vector, index)
    return isinstance(source, tuple) and source[0].tensor is x.tensor and source[1] == axis
