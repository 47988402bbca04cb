"""Write a choice of half-precision nodes into the graph, as Casts and rounded weights.

    y = Relu(MatMul(x, w))  ->  y = Cast<float>(Relu(MatMul(Cast<half>(x), half w)))

A tensor is cast at most once, where it is made. Loops and branches keep the types of their inputs
and outputs, so what a loop accumulates stays in FP32.
"""

import math
from collections import Counter
from typing import Any

import numpy as np
import onnx
from onnx.numpy_helper import from_array

from trtgraft.core.arrays import is_float
from trtgraft.core.interface import InterfaceChange
from trtgraft.core.precision import Choice
from trtgraft.graph.analysis.facts import Fact
from trtgraft.graph.analysis.infer import infer
from trtgraft.graph.builder import Builder
from trtgraft.graph.io import weights
from trtgraft.graph.protos import all_nodes, all_tensors, numpy_type, onnx_type
from trtgraft.graph.surgery import Graph, Node, Surgery, Tensor, walk
from trtgraft.rewrites.precision.operators import POSITION_OPERANDS, PRODUCTS, SIZES
from trtgraft.rewrites.precision.view import View


class Caster:
    """Writes choices of precision into one graph. Each weight is rounded and stored only once."""

    def __init__(self, model: onnx.ModelProto, view: View) -> None:
        self.model, self.view = model, view
        self._stored: dict[tuple[str, bool], onnx.TensorProto] = {}

    def cast(self, choice: Choice) -> tuple[onnx.ModelProto, list[InterfaceChange]]:
        """Return the cast model, and the inputs and outputs whose type has changed."""
        writer = _Writer(self, choice)
        model = writer.surgery.export()
        # The old weights keep their order in the file, and the new ones follow.
        names = [*(tensor.name for tensor in self.model.graph.initializer), *writer.constants]
        order = {name: place for place, name in enumerate(names)}
        model.graph.initializer.sort(key=lambda tensor: order[tensor.name])
        return model, [InterfaceChange(n, "retyped", self.view.half.name) for n in writer.retyped]

    def rounded(self, tensor: Tensor, clamped: bool) -> onnx.TensorProto | None:
        """Return a constant in the half type, or None for a tensor that is computed."""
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
    """Edits a fresh copy of the graph. The view goes on describing the graph as it was."""

    def __init__(self, caster: Caster, choice: Choice) -> None:
        self._caster, self._view, self._masks = caster, caster.view, set(choice.masks)
        self._half = {node.name for node in self._view.nodes} - {kept.node for kept in choice.kept}
        self.surgery = Surgery(caster.model, self._view.surgery.folder)
        self.constants: list[str] = []
        # These hold, by a tensor's old name, its half form, its FP32 form and the nodes between.
        self._narrow: dict[str, Tensor] = {}
        self._wide: dict[str, Tensor] = {}
        self._after: dict[str, list[Node]] = {}
        self.retyped = self._retype_interface() if choice.half_io else []
        self._rewire(graph := self.surgery.graph)
        for scope in [graph, *(body for node in walk(graph) for body in node.subgraphs())]:
            steps = [new for x in scope.inputs for new in self._after.get(x.name, ())]
            for node in scope.nodes:
                steps += [node, *(new for y in node.outputs for new in self._after.get(y.name, ()))]
            scope.nodes = steps

    def _retype_interface(self) -> list[str]:
        """Narrow the inputs that only half nodes read, and the outputs that a half node makes."""
        view, graph = self._view, self.surgery.graph
        fixed = view.returned | self._masks
        inputs = [(x, view.readers(x)) for x in view.floats(graph.inputs) if x.name not in fixed]
        retyped = []
        for tensor, nodes in (*inputs, *((y, y.inputs) for y in view.floats(graph.outputs))):
            if nodes and all(node.name in self._half for node in nodes):
                self._make_half(tensor)
                retyped.append(tensor.name)
        return retyped

    def _rewire(self, graph: Graph) -> None:
        for node in graph.nodes:
            is_half, read = node.name in self._half, list(node.inputs)
            cast = {tensor.name for tensor in self._view.floats(read)} if is_half else ()
            for index, tensor in enumerate(read):
                if node.op in SIZES:
                    node.inputs[index] = self._narrow.get(tensor.name, tensor)
                elif tensor.name in cast and index not in POSITION_OPERANDS.get(node.op, ()):
                    node.inputs[index] = self._in_half(tensor)
                else:
                    node.inputs[index] = self._in_fp32(tensor)
            for body in node.subgraphs():
                self._rewire(body)
            if is_half and self._view.floats(node.outputs):
                self._narrow_results(node, reads_fp32=bool(cast))

    def _narrow_results(self, node: Node, reads_fp32: bool) -> None:
        view = self._view
        if node.op == "Cast" and reads_fp32:
            self.surgery.redefine(node, "Identity")
        elif node.op == "Cast":
            self.surgery.redefine(node, "Cast", to=onnx_type(view.half))
        elif node.op == "ConstantOfShape":
            fill = Builder(self.surgery, node, ()).attribute("value", np.zeros(1))
            self.surgery.redefine(node, node.op, value=from_array(fill.astype(view.half)))
        # A LayerNormalization's statistics are FP32 whatever its input is.
        for tensor in view.floats(node.outputs[: 1 if node.op == "LayerNormalization" else None]):
            if tensor.name in view.returned and tensor.name not in self.retyped:
                self._narrow[tensor.name] = narrow = self._twin(tensor, view.half.name)
                node.outputs[[y.name for y in node.outputs].index(tensor.name)] = narrow
                self._follow(narrow, "Cast", [narrow], tensor, to=onnx.TensorProto.FLOAT)
            else:
                self._make_half(tensor)

    def _make_half(self, tensor: Tensor) -> None:
        self._narrow[tensor.name] = tensor
        self.surgery.retype(tensor.name, self._view.half)

    def _in_fp32(self, tensor: Tensor) -> Tensor:
        is_half = tensor.name in self._narrow and self._narrow[tensor.name] is tensor
        if is_half and tensor.name not in self._wide:
            self._wide[tensor.name] = wide = self._twin(tensor, "float32")
            self._follow(tensor, "Cast", [tensor], wide, to=onnx.TensorProto.FLOAT)
        return self._wide.get(tensor.name, tensor)

    def _in_half(self, tensor: Tensor) -> Tensor:
        view, name = self._view, tensor.name
        if name in self._narrow:
            return self._narrow[name]
        stored = self._caster.rounded(tensor, name in self._masks)
        self._narrow[name] = narrow = self._twin(tensor, view.half.name, stored)
        if stored is None:
            source = tensor
            if name in self._masks:
                floor = self._twin(tensor, "floor", from_array(np.array(-view.limit, np.float32)))
                source = self._twin(tensor, "clamped")
                self._follow(tensor, "Max", [tensor, floor], source)
            self._follow(tensor, "Cast", [source], narrow, to=onnx_type(view.half))
        return narrow

    def _twin(self, tensor: Tensor, suffix: str, values: onnx.TensorProto | None = None) -> Tensor:
        """Make a tensor that is named after this one. With `values`, it is a constant."""
        name = self.surgery.names.fresh(f"{tensor.name}/{suffix}")
        if values is None:
            return self.surgery.new_variable(name, Fact())
        self.constants.append(name)
        return self.surgery.new_constant(name, values)

    def _follow(self, tensor: Tensor, op: str, inputs: list[Tensor], y: Tensor, **to: Any) -> None:
        """Add a node, which will be placed straight after the one that makes `tensor`."""
        proto = onnx.helper.make_node(op, [], [], self.surgery.names.fresh(f"{y.name}/{op}"), **to)
        self._after.setdefault(tensor.name, []).append(self.surgery.new_node(proto, inputs, [y]))


def count_types(model: onnx.ModelProto) -> tuple[dict[str, int], dict[str, int]]:
    """Count by type the nodes that do more than convert, and the constant values."""
    facts, nodes, values = infer(model), Counter[str](), Counter[str]()
    pair = ("QuantizeLinear", "DequantizeLinear")
    codes = {
        node.output[0]: facts.get(node.input[0], Fact()).dtype
        for node in all_nodes(model.graph)
        if node.op_type == "DequantizeLinear"
    }
    for node in all_nodes(model.graph):
        dtypes = (facts.get(name, Fact()).dtype for name in (*node.output, *node.input))
        floats = [dtype for dtype in dtypes if dtype is not None and is_float(dtype)]
        if node.op_type in PRODUCTS and all(map(codes.get, node.input[:2])):
            nodes[str(codes[node.input[0]])] += 1
        elif floats and node.op_type not in (*SIZES, "Cast", "Constant", *pair):
            nodes[floats[0].name] += 1
    for tensor in all_tensors(model.graph):
        dtype = numpy_type(tensor.data_type)
        if is_float(dtype) or "int8" in dtype.name or "int4" in dtype.name:
            values[dtype.name] += math.prod(tensor.dims)
    return dict(nodes.most_common()), dict(values.most_common())
