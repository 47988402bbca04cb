"""Write a choice into the graph.

    y = Relu(MatMul(x, w))  ->  y = Cast<float>(Relu(MatMul(Cast<half>(x), half w)))

A tensor is cast at most once, where it is made. Loops and branches keep the types of their inputs
and outputs, so what a loop accumulates stays in FP32.
"""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper

from trtgraft.core.arrays import is_float
from trtgraft.core.interface import InterfaceChange
from trtgraft.core.precision import Choice
from trtgraft.graph.analysis.facts import Fact
from trtgraft.graph.analysis.infer import infer
from trtgraft.graph.io import weights
from trtgraft.graph.io.tidy import Names, tensor_names
from trtgraft.graph.protos import (
    all_graphs,
    all_nodes,
    all_tensors,
    numpy_type,
    onnx_type,
    subgraphs_of,
)
from trtgraft.graph.surgery import Tensor
from trtgraft.rewrites.precision.operators import POSITION_OPERANDS, SIZES
from trtgraft.rewrites.precision.view import View


class Caster:
    """Casts one graph in as many ways as asked. Each weight is rounded and stored only once."""

    def __init__(self, model: onnx.ModelProto, view: View) -> None:
        self.model, self.view = model, view
        self._stored: dict[tuple[str, bool], onnx.TensorProto] = {}

    def cast(self, choice: Choice) -> tuple[onnx.ModelProto, list[InterfaceChange]]:
        half = {node.name for node in self.view.nodes} - {kept.node for kept in choice.kept}
        writer = _Writer(self, half, set(choice.masks), choice.half_io)
        return writer.model, writer.changes

    def rounded(self, tensor: Tensor, clamped: bool) -> onnx.TensorProto | None:
        """A constant in the half type; None for a tensor that is computed."""
        if (tensor.name, clamped) not in self._stored:
            if (values := self.view.surgery.values_of(tensor)) is None:
                return None
            if clamped:
                values = np.maximum(values, np.float32(-self.view.limit))
            with np.errstate(over="ignore"):
                values = values.astype(self.view.half)
            self._stored[tensor.name, clamped] = weights.store(values, self.view.surgery.folder)
        return self._stored[tensor.name, clamped]


class _Writer:
    def __init__(
        self, caster: Caster, half: Collection[str], masks: Collection[str], half_io: bool
    ) -> None:
        self._caster, self._half, self._masks = caster, half, masks
        self._view = view = caster.view
        self._type = onnx_type(view.half)
        self.model = onnx.ModelProto()
        self.model.CopyFrom(caster.model)
        graph = self.model.graph
        self._names = Names([*tensor_names(graph), *(node.name for node in view.all_nodes)])
        self._tensors = {t.name: t for n in view.nodes for t in view.floats(n.inputs)}
        # By a tensor's old name, its name in each type that it has so far.
        self._narrow: dict[str, str] = {}
        self._wide: dict[str, str] = {}
        self._after: dict[str, list[onnx.NodeProto]] = {}  # the Casts that follow a tensor
        self.changes: list[InterfaceChange] = []
        self._retyped = self._retype_interface() if half_io else set()
        self._rewire(graph)
        self._place_casts(graph)
        _drop_unread(graph)

    def _retype_interface(self) -> set[str]:
        """An input that only FP32 nodes read, or an output that one makes, needs its type."""
        view, graph = self._view, self._view.surgery.graph
        inputs = (t for t in view.floats(graph.inputs) if t.name not in view.returned)
        users = {t.name: view.readers(t) for t in inputs if t.name not in self._masks}
        self._narrow = {n: n for n, nodes in users.items() if self._are_half(nodes)}
        outputs = {t.name for t in view.floats(graph.outputs) if self._are_half(t.inputs)}
        retyped = outputs | self._narrow.keys()
        for info in (*self.model.graph.input, *self.model.graph.output):
            if info.name in retyped:
                info.type.tensor_type.elem_type = self._type
                self.changes.append(InterfaceChange(info.name, "retyped", view.half.name))
        return retyped

    def _are_half(self, nodes: Collection[Any]) -> bool:
        return bool(nodes) and all(node.name in self._half for node in nodes)

    def _rewire(self, graph: onnx.GraphProto) -> None:
        for node in graph.node:
            is_half = node.name in self._half
            fixed = POSITION_OPERANDS.get(node.op_type, ())
            for index, name in enumerate(read := list(node.input)):
                if node.op_type in SIZES:
                    node.input[index] = self._narrow.get(name, name)
                elif is_half and index not in fixed and self._is_fp32(name):
                    node.input[index] = self._in_half(name)
                else:
                    node.input[index] = self._in_fp32(name)
            for body in subgraphs_of(node):
                self._rewire(body)
            if is_half:
                self._narrow_results(node, read)
        for info in graph.value_info:
            if self._is_made_half(info.name):
                info.type.tensor_type.elem_type = self._type

    def _is_fp32(self, name: str) -> bool:
        return self._view.surgery.facts.get(name, Fact()).dtype == np.float32

    def _is_made_half(self, name: str) -> bool:
        return self._narrow.get(name) == name

    def _narrow_results(self, node: onnx.NodeProto, read: Sequence[str]) -> None:
        """`read` are its inputs' old names."""
        if node.op_type == "Cast" and self._is_fp32(node.output[0]):
            no_change = self._is_fp32(read[0])
            node.ClearField("attribute")
            node.op_type = "Identity" if no_change else "Cast"
            node.attribute.extend([] if no_change else [helper.make_attribute("to", self._type)])
        if node.op_type == "ConstantOfShape":
            given = [onnx.numpy_helper.to_array(a.t) for a in node.attribute] or [np.zeros(1)]
            value = onnx.numpy_helper.from_array(given[0].astype(self._view.half))
            node.ClearField("attribute")
            node.attribute.append(helper.make_attribute("value", value))
        for index, name in enumerate(node.output):
            if not self._is_fp32(name) or (node.op_type == "LayerNormalization" and index):
                continue  # its statistics are FP32 whatever its input is
            self._narrow[name] = name
            if name in self._view.returned and name not in self._retyped:
                node.output[index] = self._narrow[name] = self._fresh(name, self._view.half.name)
                self._follow(node.output[index], "Cast", [node.output[index]], name, to=1)

    def _in_fp32(self, name: str) -> str:
        if not self._is_made_half(name):
            return name
        if name not in self._wide:
            self._wide[name] = self._fresh(name, "float32")
            self._follow(name, "Cast", [name], self._wide[name], to=onnx.TensorProto.FLOAT)
        return self._wide[name]

    def _in_half(self, name: str) -> str:
        if name in self._narrow:
            return self._narrow[name]
        self._narrow[name] = narrow = self._fresh(name, self._view.half.name)
        if (stored := self._caster.rounded(self._tensors[name], name in self._masks)) is not None:
            self._add_constant(stored, narrow)
            return narrow
        source = name
        if name in self._masks:
            floor, source = self._fresh(name, "floor"), self._fresh(name, "clamped")
            limit = np.array(-self._view.limit, np.float32)
            self._add_constant(onnx.numpy_helper.from_array(limit), floor)
            self._follow(name, "Max", [name, floor], source)
        self._follow(name, "Cast", [source], narrow, to=self._type)
        return narrow

    def _add_constant(self, tensor: onnx.TensorProto, name: str) -> None:
        self.model.graph.initializer.append(tensor)
        self.model.graph.initializer[-1].name = name

    def _fresh(self, name: str, suffix: str) -> str:
        return self._names.fresh(f"{name}/{suffix}")

    def _follow(self, tensor: str, op: str, inputs: list[str], output: str, **given: Any) -> None:
        node = helper.make_node(op, inputs, [output], self._fresh(output, op), **given)
        self._after.setdefault(tensor, []).append(node)

    def _place_casts(self, graph: onnx.GraphProto) -> None:
        sparse = (tensor.values for tensor in graph.sparse_initializer)
        nodes = [new for x in (*graph.input, *sparse) for new in self._after.get(x.name, ())]
        for node in graph.node:
            for body in subgraphs_of(node):
                self._place_casts(body)
            nodes += [node, *(new for name in node.output for new in self._after.get(name, ()))]
        del graph.node[:]
        graph.node.extend(nodes)


def _drop_unread(graph: onnx.GraphProto) -> None:
    """FP32 constants that now have half copies, and what only led to them."""
    needed: set[str] = set()

    def prune(scope: onnx.GraphProto) -> None:
        needed.update(info.name for info in scope.output)
        for index in reversed(range(len(scope.node))):
            node = scope.node[index]
            if needed.isdisjoint(filter(None, node.output)):
                del scope.node[index]
                continue
            needed.update(node.input)
            for body in subgraphs_of(node):
                prune(body)

    prune(graph)
    for scope in all_graphs(graph):
        for field in (scope.initializer, scope.value_info):
            for index in reversed(range(len(field))):
                if field[index].name not in needed:
                    del field[index]


def count_types(model: onnx.ModelProto) -> tuple[dict[str, int], dict[str, int]]:
    """By float type: the nodes that work in it, Casts aside, and the constant values."""
    facts, nodes, values = infer(model), Counter[str](), Counter[str]()
    for node in all_nodes(model.graph):
        dtypes = (facts.get(name, Fact()).dtype for name in (*node.output, *node.input))
        floats = [dtype for dtype in dtypes if dtype is not None and is_float(dtype)]
        if floats and node.op_type not in (*SIZES, "Cast", "Constant"):
            nodes[floats[0].name] += 1
    for tensor in all_tensors(model.graph):
        dtype = numpy_type(tensor.data_type)
        if is_float(dtype) or "int8" in dtype.name or "int4" in dtype.name:
            values[dtype.name] += math.prod(tensor.dims)
    return dict(nodes.most_common()), dict(values.most_common())
