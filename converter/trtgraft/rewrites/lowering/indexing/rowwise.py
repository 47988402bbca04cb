"""Show that the nodes between a mask's NonZero and its scatters treat each selected row alone.

The region is inferred twice, for two counts of rows. Arithmetic on sizes then has known values,
and a tensor of data has one axis that follows the count. Each operator must be known to keep the
rows on that axis apart; one that is not listed here ends the proof.
"""

import math
from collections import ChainMap
from collections.abc import Mapping, Sequence

import numpy as np

from trtgraft.core.arrays import Array
from trtgraft.graph.analysis.facts import Fact
from trtgraft.graph.analysis.flow import MOVERS, POINTWISE
from trtgraft.graph.analysis.infer import infer_node
from trtgraft.graph.builder import END
from trtgraft.graph.surgery import Node, Surgery, Tensor, has_subgraphs, op_of, operand

_COUNTS = (7, 11)
# Min, Less and Div are left out, since their results at two counts say nothing about the others.
_SIZE_OPS = MOVERS | {"Shape", "Concat", "Cast", "Add", "Sub", "Mul", "Range", "ConstantOfShape"}
_SIZE_OPS |= {"Equal", "Where"}
_RESHAPES = frozenset({"Reshape", "Flatten", "Squeeze", "Unsqueeze"})
# Operators that work along one axis, with that axis's default.
_ALONG_AN_AXIS = dict.fromkeys(("ArgMax", "ArgMin", "Split", "Concat"), 0)
_ALONG_AN_AXIS |= {"Softmax": -1, "LogSoftmax": -1}
GATHERS = frozenset({"Gather", "GatherElements", "GatherND"})
SCATTERS = frozenset({"ScatterND"})


class NotRowWiseError(Exception):
    """Raised when the nodes cannot be shown to treat each row alone."""


def _require(condition: object) -> None:
    if not condition:
        raise NotRowWiseError


class Region:
    """The nodes that depend on one mask's NonZero nodes. Making one may raise NotRowWiseError."""

    def __init__(
        self,
        surgery: Surgery,
        nodes: Sequence[Node],
        sources: Sequence[Node],
        example: Mapping[str, Fact],
    ) -> None:
        self._surgery = surgery
        self._worlds: list[ChainMap[str, Fact]] = [ChainMap({}, dict(example)) for _ in _COUNTS]
        self.members: set[str] = set()  # the tensors that depend on the selection
        self.gathers: list[Node] = []  # those whose indices differ by row
        self.scatters: dict[str, int] = {}  # the row axis of each closing scatter's indices
        for source in sources:
            rank = len(self._shape(source.inputs[0]))
            self._note(source, [[Fact(np.dtype(np.int64), (rank, n))] for n in _COUNTS])
            self.members.add(source.outputs[0].name)
        for node in nodes:
            if any(tensor.name in self.members for tensor in node.inputs):
                self._visit(node)
            elif any(tensor.name in self._worlds[0].maps[0] for tensor in node.inputs):
                self._infer(node)  # it reads a size that is the same for every count

    def _infer(self, node: Node) -> None:
        if not has_subgraphs(node):
            proto = self._surgery.current_proto(node)
            self._note(node, [infer_node(proto, w, self._surgery.opset) for w in self._worlds])

    def _note(self, node: Node, results: Sequence[Sequence[Fact]]) -> None:
        for world, facts in zip(self._worlds, results, strict=True):
            world.update((t.name, fact) for t, fact in zip(node.outputs, facts, strict=True))

    def _facts(self, tensor: Tensor) -> list[Fact]:
        return [world.get(tensor.name, Fact()) for world in self._worlds]

    def _shape(self, tensor: Tensor) -> tuple[int, ...]:
        shape = self._facts(tensor)[0].static_shape
        if shape is None:
            raise NotRowWiseError
        return shape

    def _arrays(self, tensor: Tensor) -> list[Array]:
        """Return the tensor's value for each count, or [] if it is computed from data."""
        values = [fact.value for fact in self._facts(tensor) if fact.value is not None]
        return values if len(values) == len(_COUNTS) else []

    def _is_sized(self, tensor: Tensor) -> bool:
        return bool(self._arrays(tensor))

    def _varies(self, tensor: Tensor) -> bool:
        arrays = self._arrays(tensor)
        return not (arrays and np.array_equal(arrays[0], arrays[1]))

    def _row_axis(self, tensor: Tensor) -> int | None:
        few, many = (fact.static_shape for fact in self._facts(tensor))
        if few is None or many is None:
            raise NotRowWiseError
        axes = [axis for axis, sizes in enumerate(zip(few, many, strict=True)) if len({*sizes}) > 1]
        _require(len(axes) <= 1 and all((few[a], many[a]) == _COUNTS for a in axes))
        return axes[0] if axes else None

    def _values(self, tensor: Tensor | None) -> list[int] | None:
        if tensor is None:
            return None
        _require(not self._varies(tensor))
        return [int(value) for value in self._arrays(tensor)[0].flat]

    def _check_data(self, tensor: Tensor) -> int | None:
        """Return the row axis, and reject a tensor that holds row numbers or the row count."""
        axis = self._row_axis(tensor)
        if tensor.name in self.members and self._is_sized(tensor):
            _require(axis is not None)
            few, many = (np.moveaxis(array, axis or 0, 0) for array in self._arrays(tensor))
            _require((few == few[0]).all() and (many == few[0]).all())
        return axis

    def _visit(self, node: Node) -> None:
        op = op_of(node)
        _require(not has_subgraphs(node))
        if op in SCATTERS and node.inputs[0].name not in self.members:
            index_axis, update_axis = map(self._check_data, node.inputs[1:])
            _require(index_axis == update_axis is not None)
            _require(index_axis != len(self._shape(node.inputs[1])) - 1)
            self.scatters[node.name] = index_axis or 0
            return
        self._infer(node)
        outputs = [tensor for tensor in node.outputs if tensor.name]
        self.members.update(tensor.name for tensor in outputs if self._varies(tensor))
        if all(map(self._is_sized, outputs)):
            _require(op in _SIZE_OPS)
            self._check_comparison(node, op)
        elif op == "ConstantOfShape":
            _require(self._row_axis(outputs[0]) is not None)
        else:
            _require(all(self._row_axis(tensor) is not None for tensor in outputs))
            self._check_operator(node, op, self._row_axis(outputs[0]) or 0)

    def _check_comparison(self, node: Node, op: str) -> None:
        """Reject a test of the row count, which may hold for an untried count, unless for -1."""
        if op == "Cast":
            _require(self._arrays(node.outputs[0])[0].dtype.kind != "b")
        elif op == "Equal":
            fixed = [self._arrays(t)[0] for t in node.inputs if t.name not in self.members]
            _require(fixed and (fixed[0] == -1).all())

    def _check_operator(self, node: Node, op: str, axis: int) -> None:
        """Require that the node keeps rows apart. `axis` is the row axis of its output."""
        first, result = node.inputs[0], self._shape(node.outputs[0])
        given, rank = self._check_data(first), len(self._shape(first))
        if op in POINTWISE or op == "Expand":
            for tensor in node.inputs[: 1 if op == "Expand" else None]:
                if tensor.name and self._check_data(tensor) is None:
                    aligned = axis - len(result) + len(self._shape(tensor))
                    _require(aligned < 0 or self._shape(tensor)[aligned] == 1)
            if op in ("Div", "Mod") and node.inputs[1].name in self.members:
                # An unselected row may hold a zero.
                _require(np.dtype(self._facts(first)[0].dtype).kind not in "iu")
        elif op in GATHERS:
            self._check_gather(node, op, given, rank)
        elif given is None:
            raise NotRowWiseError
        elif op in _RESHAPES:
            _require(math.prod(self._shape(first)[:given]) == math.prod(result[:axis]))
        elif op in ("MatMul", "Gemm"):
            _require(given != rank - 1 and not node.attrs.get("transA"))
            _require(self.members.isdisjoint(tensor.name for tensor in node.inputs[1:]))
        elif op == "Slice":
            self._check_slice(node, given, rank)
        elif op == "Pad":
            pads = self._values(operand(node, 1))
            _require(pads and operand(node, 3) is None and not any(pads[given::rank]))
            _require(self.members.isdisjoint(tensor.name for tensor in node.inputs[1:]))
        elif op == "ScatterND":
            self._check_update(node, given)
        elif op != "Transpose":
            _require(given not in {each % rank for each in self._worked_axes(node, op, rank)})

    def _worked_axes(self, node: Node, op: str, rank: int) -> Sequence[int]:
        if op in _ALONG_AN_AXIS:
            _require(self._surgery.opset >= 13 or "Softmax" not in op)
            for tensor in node.inputs if op == "Concat" else ():
                _require(self._check_data(tensor) is not None)
            return [node.attrs.get("axis", _ALONG_AN_AXIS[op])]
        if op == "LayerNormalization":
            _require(self.members.isdisjoint(tensor.name for tensor in node.inputs[1:]))
            return range(node.attrs.get("axis", -1) % rank, rank)
        _require(op == "CumSum" or op.startswith("Reduce"))
        return self._values(operand(node, 1)) or node.attrs.get("axes") or range(rank)

    def _check_gather(self, node: Node, op: str, given: int | None, rank: int) -> None:
        indices, axis = node.inputs[1], node.attrs.get("axis", 0) % rank
        index_axis = self._check_data(indices)
        if op == "GatherElements":
            _require(given == index_axis and given not in (None, axis))
        elif given is None:  # a look-up in a table, for each row
            _require(index_axis is not None and not node.attrs.get("batch_dims"))
        else:
            _require(op == "Gather" and index_axis is None and axis != given)
        if indices.name in self.members:
            self.gathers.append(node)

    def _check_slice(self, node: Node, given: int, rank: int) -> None:
        """Require that a Slice takes all of the row axis."""
        _require(len(node.inputs) >= 3)
        starts, steps = self._values(node.inputs[1]) or [], self._values(operand(node, 4))
        _require(self._is_sized(node.inputs[2]))
        ends = zip(*(array.ravel().tolist() for array in self._arrays(node.inputs[2])), strict=True)
        axes = self._values(operand(node, 3)) or range(len(starts))
        for axis, start, end, step in zip(axes, starts, ends, steps or [1] * rank, strict=False):
            if axis % rank == given:
                _require((start, step) == (0, 1) and (end == _COUNTS or min(end) > END // 2))
            else:
                _require(end[0] == end[1])

    def _check_update(self, node: Node, given: int) -> None:
        """Require the form `x[:, k] = v`, which updates the same places in every row."""
        indices, updates = node.inputs[1:]
        _require(self._is_sized(indices) and self._row_axis(indices) == 0 == given)
        _require(self._check_data(updates) == 0)
        places = []
        for array in self._arrays(indices):
            numbers = np.arange(len(array)).reshape(-1, *[1] * (array.ndim - 2))
            _require((array[..., 0] == numbers).all())
            places += list(array[..., 1:])
        _require(all(np.array_equal(place, places[0]) for place in places))
