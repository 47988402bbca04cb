"""Generate inputs that a model accepts and that exercise it: both signs, valid indices, padding."""

import numpy as np

from trtgraft.core.arrays import Array, Feeds, is_float
from trtgraft.core.interface import TensorSpec
from trtgraft.core.shapes import Profile, Shape
from trtgraft.graph.analysis.flow import ARITHMETIC, MOVERS, SHAPE_OPERANDS, uses
from trtgraft.graph.surgery import Node, Surgery, op_of

_INDEX_OPS = ("Gather", "GatherElements", "ScatterElements")
_ND_INDEX_OPS = ("GatherND", "ScatterND")
_PROBABILITIES = {("Bernoulli", 0), ("Dropout", 1)}
_POSITIVE = {("Log", 0), ("Sqrt", 0), ("Reciprocal", 0), ("Div", 1), ("Mod", 1), ("Pow", 0)}
_LENGTHS = {("LSTM", 4), ("GRU", 4), ("RNN", 4), ("ReverseSequence", 1)}
_COUNTS = {
    *((op, index) for op, operands in SHAPE_OPERANDS.items() for index in operands),
    *((op, 1) for op in (*_INDEX_OPS, *_ND_INDEX_OPS, "TopK")),
    ("Loop", 0),
    ("OneHot", 0),
}


def generate_inputs(
    surgery: Surgery, inputs: tuple[TensorSpec, ...], profile: Profile, corner: str, seed: int
) -> Feeds:
    random = np.random.default_rng(seed)
    shapes = {spec.name: _shape(spec, profile, corner) for spec in inputs}
    feeds = {}
    for spec in inputs:
        span = profile.get(spec.name)
        if span and span.of_values:
            values = np.reshape(span.at(corner), shapes[spec.name])
        else:
            values = _Input(surgery, spec, shapes, random).values(_longest_axis(inputs, shapes))
        feeds[spec.name] = np.asarray(values).astype(spec.dtype)
    return feeds


def switch_settings(surgery: Surgery, spec: TensorSpec) -> list[int]:
    """Return a value for each computation that this input picks between, if it is a switch."""
    if spec.static_shape not in ((), (1,)):
        return []
    if spec.dtype == "bool":
        return [0, 1]
    tensor = next(t for t in surgery.graph.inputs if t.name == spec.name)
    scans = (
        node for node, index in uses(tensor, {"Cast"}) if (op_of(node), index) == ("CumSum", 1)
    )
    rank = min((len(surgery.fact(node.inputs[0]).shape or ()) for node in scans), default=0)
    return [*range(rank), -1] if rank else []


def _shape(spec: TensorSpec, profile: Profile, corner: str) -> Shape:
    span = profile.get(spec.name)
    if span and not span.of_values:
        return span.at(corner)
    return spec.static_shape or ()


def _longest_axis(inputs: tuple[TensorSpec, ...], shapes: dict[str, Shape]) -> int:
    """Return the size that a length likely counts: a dynamic axis past the batch, or axis 1."""
    dynamic = [
        size
        for spec in inputs
        for dim, size in zip((spec.shape or ())[1:], shapes[spec.name][1:], strict=False)
        if not isinstance(dim, int)
    ]
    return max(dynamic or [shape[1] for shape in shapes.values() if len(shape) > 1], default=1)


class _Input:
    def __init__(
        self,
        surgery: Surgery,
        spec: TensorSpec,
        shapes: dict[str, Shape],
        random: np.random.Generator,
    ) -> None:
        self._surgery = surgery
        self._name = spec.name.lower()
        self._dtype = np.dtype(spec.dtype)
        self._shapes = shapes
        self._shape = shapes[spec.name]
        self._random = random
        self._tensor = next(t for t in surgery.graph.inputs if t.name == spec.name)
        self._uses = list(uses(self._tensor, {"Cast"}))
        self._roles = {(op_of(node), index) for node, index in self._uses}

    def values(self, longest_axis: int) -> Array:
        if "mask" in self._name and self._shape:
            return self._padding_mask()
        if self._dtype.kind == "b":
            return self._between(0, 1)
        if limits := [limit for use in self._uses if (limit := self._index_limit(*use))]:
            return self._between(0, min(limits) - 1)
        if is_float(self._dtype):
            return self._floats()
        if self._roles & _LENGTHS or ("len" in self._name and len(self._shape) <= 1):
            return self._lengths(self._sequence_length() or longest_axis)
        return self._integers()

    def _between(self, low: int, high: int) -> Array:
        return np.asarray(self._random.integers(low, high, self._shape, endpoint=True))

    def _floats(self) -> Array:
        if self._roles & _PROBABILITIES:
            return np.asarray(self._random.uniform(0.05, 0.95, self._shape))
        if self._is_a_setting():
            return np.asarray(self._random.uniform(0.7, 1.1, self._shape))
        if self._roles and self._roles <= _POSITIVE:
            return np.asarray(self._random.uniform(0.25, 2, self._shape))
        return np.asarray(self._random.uniform(-1, 1, self._shape))

    def _is_a_setting(self) -> bool:
        """Tell whether each value scales a whole tensor, as a speed or a temperature does."""
        fact = self._surgery.fact
        uses = [(node, index) for node, index in self._uses if op_of(node) not in (*MOVERS, "Cast")]
        return bool(uses) and all(
            op_of(node) in ("Mul", "Div")
            and fact(node.inputs[index]).static_shape in ((), (1,))
            and fact(node.outputs[0]).static_shape not in ((), (1,))
            for node, index in uses
        )

    def _integers(self) -> Array:
        later = {(op_of(node), index) for node, index in uses(self._tensor, ARITHMETIC)}
        if later & {("Div", 1), ("Mod", 1), ("Loop", 0), ("TopK", 1)}:
            return self._between(1, 5)
        if later & _COUNTS:
            return self._between(0, 1)
        if self._dtype.itemsize <= 2:  # pixels, samples or quantised values
            return self._between(int(np.iinfo(self._dtype).min), int(np.iinfo(self._dtype).max))
        return self._between(0 if self._dtype.kind == "u" else -100, 100)

    def _lengths(self, longest: int, shape: Shape | None = None) -> Array:
        """Draw a length for each row. The first is full, as in a batch padded to its longest."""
        shape = self._shape if shape is None else shape
        lengths = np.asarray(self._random.integers((longest + 1) // 2, longest + 1, shape))
        lengths.flat[:1] = longest
        return lengths

    def _padding_mask(self) -> Array:
        *rows, width = self._shape
        lengths = self._lengths(width, (*rows[:1], *(1,) * max(len(rows), 1)))
        return np.broadcast_to(np.arange(width) < lengths, self._shape)

    def _data_shape(self, node: Node) -> tuple[int | None, ...]:
        data = node.inputs[0]
        return self._shapes.get(data.name) or self._surgery.fact(data).shape or ()

    def _index_limit(self, node: Node, operand: int) -> int | None:
        if operand != 1 or op_of(node) not in (*_INDEX_OPS, *_ND_INDEX_OPS, "CumSum"):
            return None
        shape, axis = self._data_shape(node), node.attrs.get("axis", 0)
        if op_of(node) == "CumSum":
            return len(shape) or 1
        if op_of(node) in _ND_INDEX_OPS:
            return self._nd_index_limit(node, shape)
        return (shape[axis] if -len(shape) <= axis < len(shape) else None) or 1

    def _nd_index_limit(self, node: Node, shape: tuple[int | None, ...]) -> int:
        """Limit the indices to 0 and 1, which an axis of unknown length is likely to have."""
        first, depth = node.attrs.get("batch_dims", 0), self._shape[-1] if self._shape else 1
        return min([2, *(size for size in shape[first : first + depth] if size)])

    def _sequence_length(self) -> int | None:
        for node, operand in self._uses:
            if (op_of(node), operand) in _LENGTHS and len(shape := self._data_shape(node)) > 1:
                axis: int = node.attrs.get("time_axis", node.attrs.get("layout", 0))
                return shape[axis]
        return None
