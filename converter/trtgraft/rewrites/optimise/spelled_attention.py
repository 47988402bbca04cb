"""Recognise attention that is spelled out in plain operators, as exporters write it.

MatMul(Softmax(MatMul(q * a, k' * b) * c + bias), v)
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

from trtgraft.core.shapes import Shape
from trtgraft.graph.builder import Builder, Value
from trtgraft.graph.pattern import Match, either, match, maybe, op
from trtgraft.graph.surgery import Surgery, Tensor, op_of, past, past_identities, producer

ShapesOf = Callable[[Tensor], list[Shape]]  # at the profile's corners, or none if not known
Permutation = tuple[int, ...]
Source = tuple[Tensor, Permutation]  # which gives [batch, heads, positions, width]

_SOFTMAX = maybe("Cast", op("Softmax", maybe("Cast", "scores"), name="softmax"))
_WEIGHTS = maybe("Cast", either(op("Where", op("IsNaN", "p"), "fill", "p"), "p"))
_REPEAT = op("Reshape", op("Expand", "x", None, name="copies"), None)
AS_IT_IS, SWAP_LAST = (0, 1, 2, 3), (0, 1, 3, 2)


@dataclass(frozen=True)
class SpelledAttention:
    """The operands of one attention, each with four axes. The keys have theirs transposed."""

    queries: Tensor
    transposed_keys: Tensor
    values: Tensor
    factors: tuple[tuple[str, Tensor], ...]  # Each is a Mul or a Div by one number.
    bias: Tensor | None
    zeroes_nan: bool  # A row that the bias hides wholly gives zeros.
    changes_type: bool  # Some step has another type than the queries.

    def scaled(self, b: Builder, queries: Value) -> Value:
        for operator, factor in self.factors:
            queries = b.emit(operator, queries, b.scalar(b.value(factor)))
        return queries

    def spell(self, b: Builder, q: Value, k: Value, v: Value, bias: Value | None) -> Value:
        """Write it again on other operands, with every factor on the queries."""
        scores = b.MatMul(self.scaled(b, q), b.Transpose(k, perm=SWAP_LAST))
        weights = b.Softmax(scores + bias if bias else scores, axis=3)
        return b.MatMul(b.Where(b.IsNaN(weights), 0, weights) if self.zeroes_nan else weights, v)


def attention_at(b: Builder) -> SpelledAttention | None:
    """Return the attention that ends in the builder's MatMul, if there is one."""
    surgery, (weights, values) = b.surgery, b.node.inputs

    def is_softmax(found: Match) -> bool:
        fill = surgery.fact(found["fill"]).entries if "fill" in found else (0,)
        return fill == (0,) and match(_SOFTMAX, found["p"]) is not None

    if not (found := match(_WEIGHTS, weights, is_softmax)):
        return None
    found |= match(_SOFTMAX, found["p"]) or {}
    if found["softmax"].attrs.get("axis", -1 if surgery.opset >= 13 else 1) not in (-1, 3):
        return None
    add = producer(found["scores"], "Add")
    for scores, bias in (add.inputs, add.inputs[::-1]) if add else [(found["scores"], None)]:
        scores, after = _unscaled(surgery, scores)
        if not (product := producer(scores, "MatMul")):
            continue
        (q, on_q), (k, on_k) = (_unscaled(surgery, operand) for operand in product.inputs)
        if all(len(surgery.fact(x).shape or ()) == 4 for x in (q, k, values, found["scores"])):
            types = {
                surgery.fact(x).dtype for x in (q, k, values, scores, found["scores"], found["p"])
            }
            factors = (*on_q, *on_k, *after)
            return SpelledAttention(q, k, values, factors, bias, "fill" in found, len(types) > 1)
    return None


def _unscaled(surgery: Surgery, tensor: Tensor) -> tuple[Tensor, list[tuple[str, Tensor]]]:
    def is_number(found: Match) -> bool:
        shape = surgery.fact(found["factor"]).static_shape
        return shape is not None and math.prod(shape) == 1

    if not (found := match(op({"Mul", "Div"}, "x", "factor", name="node"), tensor, is_number)):
        return tensor, []
    source, factors = _unscaled(surgery, found["x"])
    return source, [*factors, (op_of(found["node"]), found["factor"])]


def untransposed(
    tensor: Tensor, perm: Permutation, shapes_of: ShapesOf
) -> tuple[Tensor, Permutation]:
    """Return the source of `Transpose(tensor, perm)`, and the one permutation that gives it."""
    while True:
        if node := producer(tensor, "Transpose"):
            tensor, earlier = node.inputs[0], node.attrs.get("perm", (3, 2, 1, 0))
        elif (source := _swapped_as_matrices(tensor, shapes_of)) is not None:
            tensor, earlier = source, SWAP_LAST
        else:
            return past_identities(tensor), perm
        perm = tuple(earlier[axis] for axis in perm)


def _swapped_as_matrices(tensor: Tensor, shapes_of: ShapesOf) -> Tensor | None:
    """PyTorch's newer exporter swaps the last two axes of a stack of matrices, between reshapes."""
    stack = op("Transpose", op("Reshape", "x", None, name="stack"), name="swap")
    found = match(op("Reshape", stack, None), tensor)
    if not found or tuple(found["swap"].attrs.get("perm", ())) != (0, 2, 1):
        return None
    before, stacked = shapes_of(found["x"]), shapes_of(found["stack"].outputs[0])
    swapped = [(*shape[:2], *shape[:1:-1]) for shape in before if len(shape) == 4]
    fits = [shape[-2:] for shape in before] == [shape[-2:] for shape in stacked]
    return found["x"] if before and fits and swapped == shapes_of(tensor) else None


def repeated(source: Source, shapes_of: ShapesOf) -> tuple[Tensor, int]:
    """Return the heads before they were repeated, with an axis for the copies, and how many."""
    if source[1] != AS_IT_IS or not (found := match(_REPEAT, source[0])):
        return None, 0
    small, wide, merged = map(shapes_of, (found["x"], found["copies"].outputs[0], source[0]))
    if not wide or any(len(shape) != 5 or shape[2] != wide[0][2] for shape in wide):
        return None, 0
    is_repeat = small == [(*shape[:2], 1, *shape[3:]) for shape in wide]
    is_merged = merged == [(shape[0], shape[1] * shape[2], *shape[3:]) for shape in wide]
    return found["x"], wide[0][2] * (is_repeat and is_merged)


def unrepeated(b: Builder, heads: Tensor, shapes_of: ShapesOf) -> Value:
    """Drop the axis for the copies from what `repeated` returned."""
    source = past(heads, "Unsqueeze", "Reshape")
    is_same = shapes_of(source) == [(*shape[:2], *shape[3:]) for shape in shapes_of(heads)]
    return b.value(source) if is_same else b.squeeze(b.value(heads), 2)
