"""Replace the sequences and optionals inside a graph with the tensors that they hold.

    SequenceAt(SplitToSequence(x, 3), 1)                       ->  Slice(x, 3, 6)
    ConcatFromSequence(SequenceInsert(SequenceConstruct(a), b))  ->  Concat(a, b)

A sequence is either a known list of tensors, or one tensor and the way in which it is split.
"""

from typing import Any

import numpy as np

from trtgraft.graph.builder import Builder, CannotLowerError, Value
from trtgraft.graph.formulas.axes import from_start, move_axis, sizes_of
from trtgraft.graph.formulas.control_flow import call
from trtgraft.graph.protos import onnx_type
from trtgraft.graph.surgery import Node, op_of, operand, producer
from trtgraft.rewrites.context import Outcome
from trtgraft.rewrites.lowering.control.speculation import pick
from trtgraft.rewrites.rule import Rule

_WHY = "resolved into the tensors that it holds"
_LONGEST_LIST = 1024
_UNKNOWN = "its sequence's length or order is known only at run time", "export it with tensors"


class _Split:
    """The sequence that a SplitToSequence makes, described by its input and the split sizes."""

    def __init__(self, b: Builder, node: Node) -> None:
        self._b = b
        self.whole = b.value(node.inputs[0])
        self.axis: int = node.attrs.get("axis", 0) % b.rank(self.whole)
        given = operand(node, 1)
        self._sizes = b.constant(1, np.int64) if given is None else b.value(given).to(np.int64)
        # ONNX says that `keepdims` counts only with no sizes; ONNX Runtime heeds it for a scalar 1.
        singly = self._sizes.fact.shape == () and self._sizes.fact.value == 1
        self.drops_axis = bool(singly) and not node.attrs.get("keepdims", 1)

    def count(self) -> Value:
        b, sizes = self._b, self._sizes
        if b.rank(sizes):
            return b.scalar(b.size(sizes, 0))
        return (b.scalar(b.size(self.whole, self.axis)) + sizes - 1) / sizes

    def at(self, position: Value) -> Value:
        b, sizes = self._b, self._sizes
        position = b.scalar(position).to(np.int64)
        position = b.Where(position < 0, position + self.count(), position)
        if self.drops_axis:
            return b.Gather(self.whole, position, axis=self.axis)
        position = b.unsqueeze(position, 0)
        length = b.size(self.whole, self.axis).fact.value
        size = sizes.fact.value if sizes.fact.shape == () else None
        even = size == 1 or (size and length is not None and length % size == 0)
        if even and position.fact.value is None:  # unlike a slice, this has a fixed size
            return b.Gather(self.whole, position * sizes + b.arange(sizes), axis=self.axis)
        if not b.rank(sizes):
            return b.slice(self.whole, self.axis, position * sizes, (position + 1) * sizes)
        start = b.reduce("ReduceSum", b.slice(sizes, 0, 0, position), [0], keep=True)
        return b.slice(self.whole, self.axis, start, start + b.Gather(sizes, position))


def _split_of(b: Builder, sequence: Value) -> _Split | None:
    node = producer(sequence.tensor, "SplitToSequence")
    return _Split(b, node) if node else None


def elements(b: Builder, sequence: Value) -> list[Value]:
    if node := producer(sequence.tensor, "SequenceConstruct", "SequenceEmpty"):
        return list(map(b.value, node.inputs))
    if split := _split_of(b, sequence):
        count = split.count().fact.value
        if count is not None and count <= _LONGEST_LIST:
            return [split.at(b.constant(index, np.int64)) for index in range(int(count))]
    raise CannotLowerError(*_UNKNOWN)


def _listed(b: Builder, items: list[Value], like: list[Value]) -> Value:
    if items:
        return b.SequenceConstruct(*items)
    return b.SequenceEmpty(dtype=onnx_type(like[0].dtype) if like else None)


def stacked(b: Builder, items: list[Value], axis: int = 0) -> Value:
    return b.Concat(*(b.unsqueeze(item, axis) for item in items), axis=axis)


def joined(b: Builder, stack: Value, axis: int) -> Value:
    """Concatenate the slices `stack[0]`, `stack[1]`, ... along their own `axis`."""
    count, *sizes = sizes_of(b, stack)
    axis %= len(sizes)
    sizes[axis] = count * sizes[axis]
    return b.reshape(move_axis(b, stack, 0, axis), sizes)


def _position(b: Builder, index: int, default: int) -> int:
    given = b.optional(index)
    return default if given is None else int(b.needs_constant(given, "position").item())


def _insert(b: Builder) -> Outcome:
    items = elements(b, b.input(0))
    items.insert(_position(b, 2, len(items)), b.input(1))
    return _listed(b, items, items), _WHY


def _erase(b: Builder) -> Outcome:
    items = elements(b, b.input(0))
    erased = _at_index(items, _position(b, 1, -1))
    del items[_position(b, 1, -1)]
    return _listed(b, items, [erased]), _WHY


def _at_index(items: list[Value], index: int) -> Value:
    if not -len(items) <= index < len(items):
        raise CannotLowerError(
            f"position {index} is outside its {len(items)} tensors", "mend the model"
        )
    return items[index]


def _at(b: Builder) -> Outcome:
    position = b.input(1)
    if split := _split_of(b, b.input(0)):
        return split.at(position), _WHY
    items = elements(b, b.input(0))
    if position.fact.value is not None:
        return _at_index(items, position.fact.value.item()), _WHY
    if len({item.fact.shape for item in items}) == 1:
        return b.Gather(stacked(b, items), b.scalar(position)), _WHY
    if len({b.rank(item) for item in items}) != 1:
        raise CannotLowerError("it picks at run time among unlike ranks", "reshape them alike")
    index = b.reshape(position, [1]).to(np.int64)
    return pick(b, from_start(index, len(items)), items), _WHY


def _length(b: Builder) -> Outcome:
    if split := _split_of(b, b.input(0)):
        return split.count(), _WHY
    return b.constant(len(elements(b, b.input(0))), np.int64), _WHY


def _concat(b: Builder) -> Outcome:
    axis, new_axis = b.attribute("axis"), b.attribute("new_axis", 0)
    split = _split_of(b, b.input(0))
    if split and split.drops_axis:
        rank = b.rank(split.whole)
        if new_axis:
            return move_axis(b, split.whole, split.axis, axis % rank), _WHY
        return joined(b, move_axis(b, split.whole, split.axis, 0), axis), _WHY
    if split and not new_axis and axis % b.rank(split.whole) == split.axis:
        return split.whole, _WHY
    if not (items := elements(b, b.input(0))):
        raise CannotLowerError("its sequence is empty", "mend the model")
    return stacked(b, items, axis) if new_axis else b.Concat(*items, axis=axis), _WHY


def _map(b: Builder) -> Outcome:
    first, *others = map(b.value, b.node.inputs)
    columns: list[Any] = [items := elements(b, first)]
    columns += [elements(b, x) if x.dtype is None else [x] * len(items) for x in others]
    rows = [call(b, b.node.attrs["body"], {}, *row) for row in zip(*columns, strict=True)]
    lists = ([row[index] for row in rows] for index in range(len(b.node.outputs)))
    return [_listed(b, results, []) for results in lists], _WHY


def _optional(b: Builder) -> Outcome:
    given = b.optional(0)
    if given and (node := producer(given.tensor, "Optional")):
        given = b.value(node.inputs[0]) if operand(node, 0) else None
    elif given and given.dtype is None:
        raise CannotLowerError(
            "whether it has a value is known only at run time", "export a tensor"
        )
    return b.constant(given is not None) if op_of(b.node) == "OptionalHasElement" else given, _WHY


_SUMMARY = "Sequences and optionals inside the graph become the tensors that they hold."
_LOWERINGS = {
    "SequenceInsert": _insert,
    "SequenceErase": _erase,
    "SequenceAt": _at,
    "SequenceLength": _length,
    "ConcatFromSequence": _concat,
    "SequenceMap": _map,
    "OptionalHasElement": _optional,
    "OptionalGetElement": _optional,
}
RULES = tuple(Rule("sequence", {op}, _SUMMARY, lower) for op, lower in _LOWERINGS.items())
