"""Give attention the smallest mask that means the same, or none.

    scores + Where(Expand(Range >= 0) & keep, 0, -inf)  ->  scores + Where(keep, 0, -inf)

Exporters spread a mask over every query, even one that hides nothing, and the fused kernel then
reads all of it for each head. The sum with the scores broadcasts by itself.
"""

from typing import Any

import numpy as np

from trtgraft.core.arrays import Array
from trtgraft.graph.analysis.facts import Fact
from trtgraft.graph.analysis.flow import MOVERS
from trtgraft.graph.analysis.value_ranges import ValueRanges
from trtgraft.graph.builder import Builder, Value
from trtgraft.graph.surgery import Node, Tensor, op_of, past_identities, walk
from trtgraft.rewrites.context import Context, Outcome
from trtgraft.rewrites.examples import probes_of

_STEPS = {"Where", "And", "Or", "Not", "Cast", "Add", "Sub", "Mul"}
_DEEPEST = 24


def shrink_masks(context: Context) -> None:
    """Drops the axes along which attention's mask only repeats, and a mask that hides nothing."""
    if not any(op_of(node) == "Softmax" for node in walk(context.surgery.graph)):
        return
    context.estimate_all()
    probes = probes_of(context)
    shrunk: dict[str, Tensor] = {}  # The layers share one mask.

    def is_widened(scores: Tensor, total: Tensor) -> bool:
        """Tell whether the mask broadcasts the scores at some shape off the corners."""
        pairs = (
            [each.get(t.name, Fact()).static_shape for t in (scores, total)] for each in probes
        )
        return any(before and after and before != after for before, after in pairs)

    def lower(b: Builder) -> Outcome:
        total = b.node.outputs[0]
        if b.enclosing or not any(op_of(reader) == "Softmax" for reader in total.outputs):
            return None, ""
        shapes = context.shapes_of(total)
        for scores, mask in (b.node.inputs, b.node.inputs[::-1]):
            if shapes and context.shapes_of(scores) == shapes and not is_widened(scores, total):
                small = _Shrinker(b, shrunk).of(mask, _DEEPEST)
                if _uniform(small) == 0:
                    return b.value(scores), "its mask hides nothing"
                if small.tensor is not past_identities(mask):
                    return b.value(scores) + _with_rank(b, small, len(shapes[0])), "a smaller mask"
        if b.nodes:  # Later masks must not use nodes that were never added.
            b.discard()
            shrunk.clear()
        return None, ""

    context.apply("speed", {"Add"}, lower)


def _with_rank(b: Builder, x: Value, rank: int) -> Value:
    for _ in range(rank - b.rank(x)):
        x = b.unsqueeze(x, 0)
    return x


def _picks_nearest(resize: Node) -> bool:
    """Tell whether a Resize only repeats or drops values. A crop may also fill in its own."""
    crops = resize.attrs.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    return bool(resize.attrs.get("mode", "nearest") == "nearest" and not crops)


def _uniform(x: Value) -> Any:
    """Return the one value that a constant holds throughout, or None."""
    values = x.builder.known(x)
    if values is None or not values.size or (values != values.flat[0]).any():
        return None
    return values.flat[0].item()


class _Shrinker:
    """Writes a tensor again in a form that broadcasts to it."""

    def __init__(self, b: Builder, known: dict[str, Tensor]) -> None:
        self._b, self._known, self._ranges = b, known, ValueRanges(b.surgery)

    def of(self, tensor: Tensor, depth: int) -> Value:
        tensor = past_identities(tensor)
        if tensor.name not in self._known:
            small = self._found(tensor, depth) if depth else None
            self._known[tensor.name] = small.tensor if small else tensor
        return self._b.value(self._known[tensor.name])

    def _found(self, tensor: Tensor, depth: int) -> Value | None:
        b, x = self._b, self._b.value(tensor)
        if (values := b.known(x)) is not None:
            return self._constant(values)
        if not tensor.inputs:
            return None
        op = op_of(node := tensor.inputs[0])
        if op == "Expand":
            return self.of(node.inputs[0], depth - 1)
        if op == "ConstantOfShape" and x.dtype is not None:
            fill = Builder(b.surgery, node, ()).attribute("value", 0)
            return b.constant(np.reshape(fill, ()), x.dtype)
        if op == "GreaterOrEqual":
            left, right = map(self._ranges.of, node.inputs)
            is_whole = np.issubdtype(b.value(node.inputs[0]).dtype or float, np.integer)
            return b.constant(True) if is_whole and left.low >= right.high else None
        if op in MOVERS or (op == "Resize" and _picks_nearest(node)):
            only = _uniform(self.of(node.inputs[0], depth - 1))
            return None if only is None or x.dtype is None else b.constant(only, x.dtype)
        return self._step(node, depth) if op in _STEPS else None

    def _constant(self, values: Array) -> Value | None:
        if not values.size:
            return None
        small = values
        for axis in range(values.ndim):
            if (small == (first := small.take([0], axis))).all():
                small = first
        if small.size < values.size:
            return self._b.constant(small.reshape(()) if small.size == 1 else small)
        return None

    def _step(self, node: Node, depth: int) -> Value | None:
        op, parts = op_of(node), [self.of(each, depth - 1) for each in node.inputs]
        if op == "Where" and (holds := _uniform(parts[0])) is not None:
            return parts[1 if holds else 2]
        if op in ("And", "Or"):
            for one, other in (parts, parts[::-1]):
                if _uniform(one) == (op == "And"):
                    return other
        if all(
            new.tensor is past_identities(old) for new, old in zip(parts, node.inputs, strict=True)
        ):
            return None
        return self._b.repeat(*parts, like=self._b.surgery.proto_of(node))
