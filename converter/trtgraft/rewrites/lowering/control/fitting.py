"""Pad or cut a node's operands so that it accepts shapes at which the model would skip it.

Operands that already fit pass unchanged. A node is touched only if it misfits at one of the
probes, which are the graph's facts for some shapes within the profile.
"""

import math
from collections import ChainMap
from collections.abc import Callable, Sequence

import numpy as np

from trtgraft.core.arrays import is_float
from trtgraft.core.shapes import Shape
from trtgraft.graph.analysis.facts import Fact
from trtgraft.graph.analysis.flow import POINTWISE
from trtgraft.graph.analysis.infer import Facts, infer_node
from trtgraft.graph.builder import Builder, Value
from trtgraft.graph.formulas.axes import sizes_of
from trtgraft.graph.surgery import Node, has_subgraphs, op_of
from trtgraft.rewrites.lowering.control.guards import is_guard

_SLIDING = ("Conv", "MaxPool", "AveragePool", "LpPool")


def lengthened(b: Builder, x: Value, axis: int, least: Value | int = 1) -> Value:
    """Pad `x` with zeros at the end of `axis`, so that it has at least `least` slices."""
    sizes = sizes_of(b, x)
    if isinstance(least, int) and ((x.fact.shape or ())[axis] or 0) >= least:
        return x
    sizes[axis] = least - b.at_most(sizes[axis], least)
    blank = b.constant(0, np.float32 if is_float(x.dtype) else np.int32)
    return b.Concat(x, b.Expand(blank, b.vector(sizes)).to(x.dtype), axis=axis)


def resized(b: Builder, x: Value, axis: int, size: Value) -> Value:
    return b.slice(lengthened(b, x, axis, size), axis, 0, size)


class Fitter:
    """Follows the nodes that a builder emits at each probe, and emits nodes that fit them all."""

    def __init__(self, b: Builder, probes: Sequence[Facts]) -> None:
        self._b = b
        self._worlds = [ChainMap({}, probe, b.surgery.facts) for probe in probes]
        self._nodes, self._inferred = b.nodes, len(b.nodes)

    def facts(self, x: Value) -> list[Fact]:
        """Return what is known of a tensor at each probe."""
        surgery = self._b.surgery
        for node in self._nodes[self._inferred :]:
            proto = surgery.current_proto(node)
            for world in () if has_subgraphs(node) else self._worlds:
                world.update(
                    zip(proto.output, infer_node(proto, world, surgery.opset), strict=False)
                )
        self._inferred = len(self._nodes)
        return [world.get(x.tensor.name, Fact()) for world in self._worlds]

    def is_rejected(self, operands: Sequence[Value | None], result: Value) -> bool:
        """Tell whether inference takes a node's operands at some probes and not at others."""
        rows = zip(self.facts(result), *(self.facts(x) for x in operands if x), strict=True)
        known = (y for y, *xs in rows if all(x.static_shape is not None for x in xs))
        return len({y.dtype is None for y in known}) > 1

    def _shapes(self, *operands: Value) -> list[tuple[Shape, ...]]:
        """Return the operands' shapes at each probe at which all of them are known."""
        rows = zip(*([f.static_shape for f in self.facts(x)] for x in operands), strict=True)
        return [row for row in rows if None not in row]

    def fitted(self, node: Node, operands: list[Value | None]) -> list[Value] | None:
        """Return the results of a copy of the node that fits every probe, or None if it does."""
        b, op = self._b, op_of(node)
        given = [x for x in operands if x]
        if not self._worlds or not given or any(x.fact.shape is None for x in given):
            return None
        if op == "Reshape":
            return None if is_guard(b, node) else self._reshape(node, *given)
        fit: Callable[[Node, list[Value]], list[Value]] | None = {
            **dict.fromkeys(POINTWISE, self._broadcast),
            **dict.fromkeys(_SLIDING, self._sliding),
            **dict.fromkeys(("MatMul", "Gemm"), self._product),
            "Concat": self._concat,
            "Split": self._split,
            "Pad": self._pad,
            "Einsum": self._einsum,
        }.get(op)
        if fit is None or (safe := fit(node, list(given))) == given:
            return None
        pending = iter(safe)
        operands = [x and next(pending) for x in operands]
        return b.emit_like(b.surgery.proto_of(node), operands, len(node.outputs))

    def _broadcast(self, node: Node, operands: list[Value], skipped: int = 0) -> list[Value]:
        """Fit the others to the largest operand, on all axes but the last `skipped`."""
        b, rows = self._b, self._shapes(*operands)
        weight = [sum(math.prod(row[i]) for row in rows) for i in range(len(operands))]
        order = sorted(range(len(operands)), key=weight.__getitem__, reverse=True)
        for lead, other in ((i, j) for n, j in enumerate(order) for i in order[:n]):
            x, y = operands[lead], operands[other]
            for axis in range(-min(b.rank(x), b.rank(y)), -skipped):
                y = operands[other] = self._broadcastable(y, axis, x, axis)
        return operands

    def _broadcastable(self, x: Value, axis: int, model: Value, model_axis: int) -> Value:
        b, rows = self._b, self._shapes(x, model)
        if all(len({p[axis], q[model_axis]} - {1}) < 2 for p, q in rows):
            return x
        own, wanted = b.size(x, axis), b.size(model, model_axis)
        return resized(b, x, axis, b.Where(b.Equal(own, 1) | b.Equal(wanted, 1), own, wanted))

    def _einsum(self, node: Node, operands: list[Value]) -> list[Value]:
        """Fit each labelled axis to the first one of its label."""
        equation = Builder(self._b.surgery, node, ()).attribute("equation").replace(" ", "")
        firsts: dict[str, tuple[int, int]] = {}
        for index, term in enumerate(equation.partition("->")[0].split(",")):
            before, _, after = term.partition("...")
            for axis, label in (*enumerate(before), *enumerate(after, start=-len(after))):
                first, first_axis = firsts.setdefault(label, (index, axis))
                model = operands[first]
                operands[index] = self._broadcastable(operands[index], axis, model, first_axis)
        return operands

    def _like(self, x: Value, axis: int, model: Value, model_axis: int) -> Value:
        differ = any(p[axis] != q[model_axis] for p, q in self._shapes(x, model))
        return resized(self._b, x, axis, self._b.size(model, model_axis)) if differ else x

    def _product(self, node: Node, operands: list[Value]) -> list[Value]:
        x, y = self._broadcast(node, operands[:2], skipped=2)
        inner = -1 if node.attrs.get("transB") or self._b.rank(y) == 1 else -2
        return [self._like(x, -2 if node.attrs.get("transA") else -1, y, inner), y, *operands[2:]]

    def _concat(self, node: Node, operands: list[Value]) -> list[Value]:
        rank = self._b.rank(operands[0])
        for axis in sorted({*range(rank)} - {node.attrs["axis"] % rank}):
            operands = [self._like(x, axis, operands[0], axis) for x in operands]
        return operands

    def _at_least(self, x: Value, leasts: Sequence[int]) -> Value:
        for axis, least in enumerate(leasts, start=-len(leasts)):
            if any(shape[axis] < least for (shape,) in self._shapes(x)):
                x = lengthened(self._b, x, axis, least)
        return x

    def _sliding(self, node: Node, operands: list[Value]) -> list[Value]:
        kernel = np.array(node.attrs.get("kernel_shape") or (operands[1].fact.shape or ())[2:])
        if None in kernel or "SAME" in str(node.attrs.get("auto_pad")):
            return operands
        pads = np.reshape(node.attrs.get("pads", [0, 0]), (2, -1)).sum(0)
        spans = (kernel - 1) * node.attrs.get("dilations", 1) + 1 - pads
        return [self._at_least(operands[0], spans.tolist()), *operands[1:]]

    def _pad(self, node: Node, operands: list[Value]) -> list[Value]:
        pads = operands[1].fact.value if len(operands) == 2 else None
        if pads is None or "reflect" not in str(node.attrs.get("mode")):
            return operands
        widest = pads.reshape(2, -1).max(0).tolist()
        return [self._at_least(operands[0], [w + (w > 0) for w in widest]), *operands[1:]]

    def _split(self, node: Node, operands: list[Value]) -> list[Value]:
        b, x, axis = self._b, operands[0], node.attrs.get("axis", 0)
        if len(operands) > 1:
            wanted = b.reduce("ReduceSum", operands[1], [0], keep=True)
        elif "split" in node.attrs:
            wanted = b.constant([sum(node.attrs["split"])], np.int64)
        elif "num_outputs" in node.attrs:
            wanted = b.at_least(b.size(x, axis), len(node.outputs))
        else:
            wanted = b.size(x, axis) / len(node.outputs) * len(node.outputs)
        differs = self._is_ever_false(b.Equal(wanted, b.size(x, axis)))
        return [resized(b, x, axis, wanted) if differs else x, *operands[1:]]

    def _is_ever_false(self, holds: Value) -> bool:
        return any(fact.value is not None and not fact.value.all() for fact in self.facts(holds))

    def _reshape(self, node: Node, x: Value, shape: Value) -> list[Value] | None:
        b, literal = self._b, bool(node.attrs.get("allowzero"))
        cases = zip(self.facts(x), self.facts(shape), strict=True)
        known = ((f.static_shape, s.value) for f, s in cases if s.value is not None)
        if all(own is None or _reshapes(own, new.tolist(), literal) for own, new in known):
            return None
        count, total = len(shape.fact.entries), b.reduce("ReduceProd", b.Shape(x), [0], keep=True)
        sizes = shape
        if not literal:  # A zero copies the input's size.
            own = b.slice(b.Concat(b.Shape(x), [0] * count, axis=0), 0, 0, count)
            sizes = b.Where(b.Equal(shape, 0), own, shape)
        if any(s.value is not None and -1 in s.value for s in self.facts(shape)):
            rest = b.reduce("ReduceProd", b.Abs(sizes), [0], keep=True)
            sizes = b.Where(sizes < 0, total / b.Max(rest, 1), sizes)
        # A zero that was computed from an empty axis is a size, and not the order to copy one.
        is_misread = b.Equal(total, 0) & (b.reduce("ReduceProd", sizes, [0], keep=True) > 0)
        sizes = b.Where(is_misread & b.Equal(shape, 0), 0, sizes)
        wanted = b.reduce("ReduceProd", sizes, [0], keep=True)
        if self._is_ever_false(b.Equal(wanted, total)):
            x = resized(b, b.reshape(x, [total]), 0, wanted)
        result = b.Reshape(x, sizes, allowzero=1)
        b.surgery.learn(result.tensor.name, b.surgery.fact(node.outputs[0]).renamed({}))
        return [result]


def _reshapes(shape: Shape, sizes: list[int], literal: bool) -> bool:
    """Tell whether ONNX's Reshape takes a tensor of this shape to these sizes."""
    if not literal and 0 in sizes[len(shape) :]:
        return False
    sizes = [size if size or literal else shape[axis] for axis, size in enumerate(sizes)]
    rest, total = math.prod(size for size in sizes if size != -1), math.prod(shape)
    return rest > 0 and total % rest == 0 if -1 in sizes else rest == total
