"""Tensors of more than eight axes, which TensorRT cannot hold.

Such a tensor is kept as a vector and a list of its sizes. Each operator then sees only the few axes
that matter to it, with the others merged:

    Transpose(x)      ->  Transposes of the runs of axes that stay together
    Softmax<axis>(x)  ->  Softmax of [all before, axis, all after]
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from trtgraft.graph.builder import Builder, CannotLowerError, Value
from trtgraft.graph.formulas.axes import element, flatten, known_size, sizes_of, volume
from trtgraft.graph.formulas.constants import weights
from trtgraft.graph.surgery import Tensor, op_of, walk
from trtgraft.rewrites.context import Context, Outcome
from trtgraft.rewrites.lowering.layers.flat_tensors import MOST_AXES, Flat
from trtgraft.rewrites.lowering.layers.shape_entries import entry

_POINTWISE = {
    *("Abs", "Add", "And", "Cast", "Ceil", "Clip", "Cos", "Div", "Equal", "Erf", "Exp", "Floor"),
    *("Gelu", "Greater", "GreaterOrEqual", "Identity", "LeakyRelu", "Less", "LessOrEqual", "Log"),
    *("Max", "Min", "Mod", "Mul", "Neg", "Not", "Or", "Pow", "Reciprocal", "Relu", "Round"),
    *("Sigmoid", "Sign", "Sin", "Sqrt", "Sub", "Sum", "Tanh", "Where", "Xor"),
}
_REDUCTIONS = {"ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum"}
_WHY = f"on merged axes, since TensorRT takes at most {MOST_AXES}"


def merge_axes(context: Context) -> None:
    """Computes tensors of more than eight axes on fewer, merged ones."""
    outputs = (tensor for node in walk(context.surgery.graph) for tensor in node.outputs)
    inputs = (tensor for node in walk(context.surgery.graph) for tensor in node.inputs)
    if any(len(context.surgery.fact(t).shape or ()) > MOST_AXES for t in (*inputs, *outputs)):
        context.apply("high-rank", None, partial(_lower, {}))


def _lower(flats: dict[str, Flat], b: Builder) -> Outcome:
    tensors = (*b.node.inputs, *b.node.outputs)
    if not any(len(b.surgery.fact(tensor).shape or ()) > MOST_AXES for tensor in tensors):
        return None, ""
    if op_of(b.node) == "Constant":
        return None, ""
    step = _Step(b, flats)
    if op_of(b.node) == "Shape":
        sizes = step.operand(0).sizes[b.attribute("start") : b.attribute("end")]
        return b.vector(sizes), _WHY
    # The full shape is restored for any reader that needs it. Where none does, it is pruned.
    results = step.parts() if op_of(b.node) == "Split" else [step.result()]
    flats.update(zip((output.name for output in b.node.outputs), results, strict=True))
    return [b.reshape(result.values, result.sizes) for result in results], _WHY


@dataclass(frozen=True)
class _Step:
    """One node that reads or writes such a tensor. `flats` holds those made so far, by name."""

    b: Builder
    flats: dict[str, Flat]

    def operand(self, index: int) -> Flat:
        return self._flat(self.b.node.inputs[index])

    def _flat(self, tensor: Tensor) -> Flat:
        b, x = self.b, self.b.value(tensor)
        if flat := self.flats.get(tensor.name):
            return Flat(b.value(flat.values.tensor), [b.value(size.tensor) for size in flat.sizes])
        if b.rank(x) > MOST_AXES and (values := b.known(x)) is not None:
            return Flat(weights(b, values.ravel()), sizes_of(b, x))
        return Flat(flatten(b, x), sizes_of(b, x))

    def parts(self) -> list[Flat]:
        b, x = self.b, self.operand(0)
        axis = b.attribute("axis", 0) % len(x.sizes)
        sizes = {name: b.attribute(name) for name in ("split", "num_outputs")}
        operands = x.around(axis), b.optional(1)
        parts = b.emit_all("Split", len(b.node.outputs), *operands, axis=1, **sizes)
        return [x.resized(axis, part) for part in parts]

    def result(self) -> Flat:
        b, op, x = self.b, op_of(self.b.node), self.operand(0)
        if op in _POINTWISE:
            return self._pointwise()
        if op in ("Reshape", "Flatten", "Squeeze", "Unsqueeze"):
            return Flat(x.values, self._view(op, x))
        if op == "Transpose":
            return x.transposed(b.attribute("perm") or range(len(x.sizes))[::-1])
        if op == "Expand":
            return x.expanded(_broadcast(b, [x.sizes, _entries(b, b.input(1))]))
        if op == "Tile":
            for axis, count in enumerate(_entries(b, b.input(1))):
                if known_size(count) != 1:
                    x = x.resized(axis, b.Tile(x.around(axis), b.vector([1, count, 1])))
            return x
        if op in _REDUCTIONS:
            axes = self._axes(1, len(x.sizes)) or range(len(x.sizes) * self._reduces_all)
            for axis in axes:
                x = x.resized(axis, b.reduce(op, x.around(axis), [1], keep=True))
            return x if b.attribute("keepdims", 1) else Flat(x.values, _without(x.sizes, axes))
        return self._on_one_axis(op, x)

    @property
    def _reduces_all(self) -> bool:
        return not self.b.attribute("noop_with_empty_axes")

    def _on_one_axis(self, op: str, x: Flat) -> Flat:
        b, rank = self.b, len(x.sizes)
        if op in ("Softmax", "LogSoftmax") and b.surgery.opset >= 13:
            axis = b.attribute("axis", -1) % rank
            return x.resized(axis, b.emit(op, x.around(axis), axis=1))
        axis = b.attribute("axis", 0) % rank
        if op == "Concat":
            others = [self._flat(tensor).around(axis) for tensor in b.node.inputs[1:]]
            return x.resized(axis, b.Concat(x.around(axis), *others, axis=1))
        if op == "Gather":
            picks = self.operand(1)
            values = x.resized(axis, b.Gather(x.around(axis), picks.values, axis=1)).values
            return Flat(values, [*x.sizes[:axis], *picks.sizes, *x.sizes[axis + 1 :]])
        if op == "Slice" and b.optional(1):
            for index, axis in enumerate(
                self._axes(3, rank) or range(len(_entries(b, b.input(1))))
            ):
                start, end, step = (
                    element(b, given, index) if (given := b.optional(i)) else None
                    for i in (1, 2, 4)
                )
                one = b.constant([1], b.input(1).dtype)
                x = x.resized(axis, b.Slice(x.around(axis), start, end, one, step))
            return x
        raise CannotLowerError(f"it has over {MOST_AXES} axes", "merge some with a Reshape")

    def _axes(self, index: int, rank: int) -> list[int]:
        given = self.b.optional(index)
        axes = (
            self.b.needs_constant(given, "list of axes") if given else self.b.attribute("axes", ())
        )
        return [int(axis) % rank for axis in axes]

    def _pointwise(self) -> Flat:
        b = self.b
        operands = [self._flat(tensor) if tensor.name else None for tensor in b.node.inputs]
        sizes = _broadcast(b, [x.sizes for x in operands if x])
        spread = [
            None if x is None else x.expanded(sizes).values if x.sizes else b.scalar(x.values)
            for x in operands
        ]
        return Flat(b.repeat(*spread), sizes)

    def _view(self, op: str, x: Flat) -> list[Value]:
        b, sizes = self.b, list(x.sizes)
        if op == "Flatten":
            axis = b.attribute("axis", 1)
            return [volume(b, sizes[:axis]), volume(b, sizes[axis:])]
        if op == "Squeeze":
            units = [axis for axis, size in enumerate(sizes) if known_size(size) == 1]
            return _without(sizes, self._axes(1, len(sizes)) or units)
        if op == "Unsqueeze":
            for axis in sorted(self._axes(1, b.rank(b.value(b.node.outputs[0])))):
                sizes.insert(axis, b.constant([1], np.int64))
            return sizes
        asked = _entries(b, b.input(1))
        if not b.attribute("allowzero"):
            asked[: len(sizes)] = [
                _where_equal(n, 0, old) for n, old in zip(asked, sizes, strict=False)
            ]
        rest = b.at_least(b.Abs(volume(b, asked)), 1)
        return [_where_equal(size, -1, volume(b, sizes) / rest) for size in asked]


def _entries(b: Builder, shape: Value) -> list[Value]:
    if not shape.fact.static_shape:
        raise CannotLowerError("its number of axes is unknown", "give the model's inputs ranks")
    return [entry(b, shape, index) for index in range(shape.fact.static_shape[0])]


def _where_equal(size: Value, number: int, instead: Value) -> Value:
    if (known := known_size(size)) is not None:
        return instead if known == number else size
    return size.builder.Where(size.builder.Equal(size, number), instead, size)


def _without(sizes: Sequence[Value], axes: Sequence[int]) -> list[Value]:
    return [size for axis, size in enumerate(sizes) if axis not in axes]


def _broadcast(b: Builder, shapes: Sequence[Sequence[Value]]) -> list[Value]:
    sizes = [b.constant([1], np.int64)] * max(map(len, shapes))
    for shape in shapes:
        for axis, size in enumerate(shape, start=len(sizes) - len(shape)):
            sizes[axis] = (
                _where_equal(sizes[axis], 1, size) if known_size(size) != 1 else sizes[axis]
            )
    return sizes
