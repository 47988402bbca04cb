"""What a model does with each of its inputs, which says what values suit that input."""

import math
import re
from collections.abc import Iterable
from functools import cached_property

import numpy as np

from trtgraft.core.arrays import is_float
from trtgraft.core.interface import TensorSpec
from trtgraft.graph.analysis.flow import ARITHMETIC, MOVERS, SHAPE_OPERANDS, uses
from trtgraft.graph.surgery import Surgery, Tensor, op_of

COMPARISONS = frozenset({"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"})
INDEX_OPS = ("Gather", "GatherElements", "ScatterElements", "com.microsoft.GatherBlockQuantized")
ND_INDEX_OPS = ("GatherND", "ScatterND")
SEQUENCE_LENGTHS = {("LSTM", 4), ("GRU", 4), ("RNN", 4), ("ReverseSequence", 1)}
# At rank 1, these hold a length for each row.
KEY_MASKS = {("com.microsoft.Attention", 3), ("com.microsoft.MultiHeadAttention", 4)}

_MASKS = {*KEY_MASKS, ("com.microsoft.EmbedLayerNormalization", 7)}
_DIVISORS = {("Div", 1), ("Mod", 1)}
_COUNTS = {
    *((op, index) for op, operands in SHAPE_OPERANDS.items() for index in operands),
    *((op, 1) for op in (*INDEX_OPS, *ND_INDEX_OPS, "TopK")),
    ("Loop", 0),
    ("OneHot", 0),
}
_CACHES = {
    *(("Attention", index) for index in (4, 5)),
    *(("com.microsoft.GroupQueryAttention", index) for index in (3, 4)),
    *(("com.microsoft.MultiHeadAttention", index) for index in (6, 7)),
    ("com.microsoft.Attention", 4),
}
_EXTENTS = {"ConstantOfShape": (0,), "Expand": (1,), "Range": (1,), "Resize": (3,), "Slice": (2,)}
_EXTENTS |= {"Tile": (1,)}
_LARGEST_CONSTANT = 2**20  # A larger one stands for "no limit".


class Role:
    """One input of a model, and the operands that its values become."""

    def __init__(self, surgery: Surgery, spec: TensorSpec) -> None:
        self.surgery, self.spec, self.name = surgery, spec, spec.name
        self.dtype = np.dtype(spec.dtype)
        self._tensor = next(t for t in surgery.graph.inputs if t.name == spec.name)
        self._rank = len(spec.shape or ())
        self.uses = list(uses(self._tensor, {"Cast"}))
        self.operands = {(op_of(node), index) for node, index in self.uses}

    @property
    def is_integer(self) -> bool:
        return self.dtype.kind in "iu"

    @property
    def is_scalar(self) -> bool:
        return self.spec.static_shape is not None and math.prod(self.spec.static_shape) == 1

    @cached_property
    def later_operands(self) -> set[tuple[str, int]]:
        """The operands that the values reach, arithmetic on the way included."""
        return {(op_of(node), index) for node, index in uses(self._tensor, ARITHMETIC)}

    @property
    def divides(self) -> bool:
        return self.is_integer and bool(self.later_operands & _DIVISORS)

    @property
    def counts(self) -> bool:
        """Whether the values end up as a size, an index or a trip count."""
        return not is_float(self.dtype) and bool(self.later_operands & _COUNTS)

    @cached_property
    def is_extent(self) -> bool:
        """Whether these floats are themselves sizes, as an image's height and width are."""
        ends = uses(self._tensor, {"Cast", "Concat", "Floor", "Ceil", "Round"})
        sizes = (index in _EXTENTS.get(op_of(node), ()) for node, index in ends)
        return is_float(self.dtype) and any(sizes)

    @cached_property
    def is_mask(self) -> bool:
        if self.operands & KEY_MASKS and self._rank == 1:
            return False
        if "mask" in self.name.lower():
            return self.spec.shape != ()
        inverted = any(
            (op_of(node), index) == ("Sub", 1) and constants(self.surgery, node.inputs[:1]) == [1]
            for node, index in self.uses
        )
        selects = (op_of(n) == "Where" and i == 0 for n, i in uses(self._tensor, {"Cast", "Not"}))
        if self.dtype != np.bool_ and self._rank > 1 and any(selects):
            return not self.counts  # Drawn numbers would hardly ever be 0.
        used_so = inverted or bool(self.operands & _MASKS)
        return used_so and self.is_integer and self._rank > 1 and not self.counts

    @property
    def is_length(self) -> bool:
        named = "len" in self.name.lower() and self._rank <= 1
        used_so = bool(self.operands & (SEQUENCE_LENGTHS | KEY_MASKS))
        return self.is_integer and not self.is_mask and (named or used_so)

    @property
    def is_cache(self) -> bool:
        """Whether this holds a decoder's earlier keys or values."""
        returned = {tensor.name for tensor in self.surgery.graph.outputs}
        grows = any(op_of(n) == "Concat" and n.outputs[0].name in returned for n, _ in self.uses)
        named = bool(re.search("past|cache", self.name.lower()))
        return self._rank > 2 and (named or grows or bool(self.operands & _CACHES))

    @property
    def is_a_factor(self) -> bool:
        """Whether each value scales a whole tensor, as a speed or a temperature does."""
        fact = self.surgery.fact
        ends = [(node, index) for node, index in self.uses if op_of(node) not in (*MOVERS, "Cast")]
        return bool(ends) and all(
            op_of(node) in ("Mul", "Div")
            and fact(node.inputs[index]).static_shape in ((), (1,))
            and fact(node.outputs[0]).static_shape not in ((), (1,))
            for node, index in ends
        )

    @cached_property
    def pad_value(self) -> int | None:
        """The value from which the model makes a mask of its own, as from a padding token."""
        if not self.is_integer or self.is_scalar or self.is_mask or self.divides:
            return None
        return next(
            (int(value) for value in self._compared_with("Equal") if self.holds(value)), None
        )

    @cached_property
    def settings(self) -> list[float]:
        """A value for each computation that this input picks between, if it is a switch."""
        if not self.is_scalar:
            return []
        if self.dtype.kind == "b" or (self.is_mask and self._rank == 1):
            return [0, 1]
        scans = (node for node, index in self.uses if (op_of(node), index) == ("CumSum", 1))
        if rank := min((len(self.surgery.fact(n.inputs[0]).shape or ()) for n in scans), default=0):
            return [*range(rank), -1]
        return (
            [] if self.counts or self.is_length else self.around(self._compared_with(*COMPARISONS))
        )

    def around(self, values: Iterable[float]) -> list[float]:
        """Return each value, and one on either side of it, where this input can hold them."""
        near: list[float] = []
        for value in values:
            gap = max(abs(value), 1) / 2 if is_float(self.dtype) else 1
            value = value if is_float(self.dtype) else round(value)
            near += [value, value + gap, value - gap]
        return [value for value in dict.fromkeys(near) if self.holds(value)]

    def holds(self, value: float) -> bool:
        if self.dtype.kind == "b":
            return value in (0, 1)
        if self.is_integer:
            limits = np.iinfo(self.dtype)
            return limits.min <= value <= limits.max and not (self.divides and value == 0)
        return is_float(self.dtype) and (self.dtype.itemsize > 2 or abs(value) < 2**15)

    def _compared_with(self, *ops: str) -> list[float]:
        others = [node.inputs[1 - index] for node, index in self.uses if op_of(node) in ops]
        casts = (node.outputs[0] for node, _ in self.uses if op_of(node) == "Cast")
        as_bool = any(self.surgery.fact(tensor).dtype == np.bool_ for tensor in casts)
        return [*constants(self.surgery, others), *([0] if as_bool else [])]


def constants(surgery: Surgery, tensors: Iterable[Tensor]) -> list[float]:
    """Return the distinct values of those tensors that are small, numeric constants."""
    facts = (fact for fact in map(surgery.fact, tensors) if fact.is_plain)
    arrays = (fact.value for fact in facts if fact.value is not None and fact.value.size <= 4)
    values = (float(value) for array in arrays for value in array.flat)
    return list(dict.fromkeys(value for value in values if abs(value) <= _LARGEST_CONSTANT))
