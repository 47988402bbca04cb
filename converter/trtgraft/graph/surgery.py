"""A model open for editing: a graphsurgeon graph, what is known about it, and a faithful export.

graphsurgeon's own export drops metadata and repeats outer constants in each subgraph. This one
writes untouched nodes from their original protos.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import onnx
import onnx_graphsurgeon as gs
from onnx_graphsurgeon.exporters.onnx_exporter import OnnxExporter

from trtgraft.graph.facts import Fact
from trtgraft.graph.infer import infer
from trtgraft.graph.protos import STANDARD_DOMAINS, all_graphs, all_nodes, onnx_type, opset_of
from trtgraft.graph.tidy import Names, tensor_names

# graphsurgeon has no type annotations.
Graph = Any
Node = Any
Tensor = Any

_OVERLOADS_IR_VERSION = 10

gs.logger.G_LOGGER.severity = gs.logger.G_LOGGER.ERROR


def op_of(node: Node) -> str:
    """The operator's name, qualified if foreign so that it never passes for a standard one."""
    return str(node.op) if node.domain in STANDARD_DOMAINS else f"{node.domain}.{node.op}"


def operand(node: Node, index: int) -> Tensor | None:
    """An optional input, or None where it is left out."""
    return node.inputs[index] if index < len(node.inputs) and node.inputs[index].name else None


def walk(graph: Graph) -> Iterator[Node]:
    for node in graph.nodes:
        yield node
        for subgraph in node.subgraphs():
            yield from walk(subgraph)


def tensor_proto(constant: Tensor) -> onnx.TensorProto:
    """Reading `.values` instead would change how graphsurgeon exports a low-bit tensor."""
    proto: onnx.TensorProto = OnnxExporter.export_tensor_proto(constant)
    return proto


class Surgery:
    def __init__(self, model: onnx.ModelProto, folder: Path) -> None:
        """`model` must be tidy, and is left as it is."""
        self.folder = folder
        self.opset = opset_of(model)
        self.graph = gs.import_onnx(model)
        self.facts = infer(model)
        self.opset_imports = list(model.opset_import)
        self.functions: list[onnx.FunctionProto] = []  # for new nodes to call, by overload
        self._original = model
        self._protos = {node.name: node for node in all_nodes(model.graph)}
        self.names = Names([*tensor_names(model.graph), *self._protos])
        scopes = list(all_graphs(model.graph))
        self._sparse = {s.values.name: s for scope in scopes for s in scope.sparse_initializer}
        self._declared = {
            info.name: info for g in scopes for info in (*g.value_info, *g.output, *g.input)
        }

    def fact(self, tensor: Tensor) -> Fact:
        return self.facts.get(tensor.name, Fact())

    def proto_of(self, node: Node) -> onnx.NodeProto:
        return self._protos[node.name]

    def new_node(self, proto: onnx.NodeProto, inputs: list[Tensor], outputs: list[Tensor]) -> Node:
        self._protos[proto.name] = proto
        attributes = {a.name: onnx.helper.get_attribute_value(a) for a in proto.attribute}
        return gs.Node(proto.op_type, proto.name, attributes, inputs, outputs, proto.domain)

    def new_variable(self, name: str, fact: Fact) -> Tensor:
        self.facts[name] = fact
        return gs.Variable(name)

    def retype(self, name: str, dtype: Any) -> None:
        """Record that a tensor now has another type, wherever it is declared."""
        self.facts[name] = Fact(dtype, self.facts.get(name, Fact()).shape)
        if name in self._declared:
            info = onnx.ValueInfoProto()
            info.CopyFrom(self._declared[name])
            info.type.tensor_type.elem_type = onnx_type(dtype)
            self._declared[name] = info

    def prune(self) -> None:
        """Drop the nodes that no output depends on."""
        _prune(self.graph, set())

    def export(self) -> onnx.ModelProto:
        self.prune()
        model = onnx.ModelProto()
        model.CopyFrom(self._original)
        self._export_graph(self.graph, model.graph)
        used = [*self.graph.outputs, *(t for node in walk(self.graph) for t in node.inputs)]
        for name, tensor in {t.name: t for t in used if isinstance(t, gs.Constant)}.items():
            if name in self._sparse:
                model.graph.sparse_initializer.append(self._sparse[name])
            else:
                model.graph.initializer.append(tensor_proto(tensor))
        called = {node.overload for node in all_nodes(model.graph)}
        model.functions.extend(f for f in self.functions if f.overload in called)
        imported = {opset.domain for opset in model.opset_import}
        for domain in {function.domain for function in model.functions} - imported:
            model.opset_import.add(domain=domain, version=1)
            model.ir_version = max(model.ir_version, _OVERLOADS_IR_VERSION)
        return model

    def _export_graph(self, graph: Graph, proto: onnx.GraphProto) -> None:
        for field in ("node", "input", "output", "value_info", "initializer", "sparse_initializer"):
            proto.ClearField(field)
        proto.input.extend(self._infos(graph.inputs))
        proto.output.extend(self._infos(graph.outputs))
        annotated = self._declared.keys() - {tensor.name for tensor in graph.outputs}
        for node in graph.nodes:
            exported = proto.node.add()
            exported.CopyFrom(self._protos[node.name])
            exported.input[:] = [tensor.name for tensor in node.inputs]
            exported.output[:] = [tensor.name for tensor in node.outputs]
            for attribute in exported.attribute:
                if attribute.HasField("g"):
                    self._export_graph(node.attrs[attribute.name], attribute.g)
            proto.value_info.extend(self._infos(t for t in node.outputs if t.name in annotated))

    def _infos(self, tensors: Iterable[Tensor]) -> Iterator[onnx.ValueInfoProto]:
        for tensor in tensors:
            yield self._declared.get(tensor.name) or onnx.helper.make_value_info(
                tensor.name, self.fact(tensor).type_proto()
            )


def _prune(graph: Graph, needed: set[str]) -> None:
    needed.update(tensor.name for tensor in graph.outputs)
    kept = []
    for node in reversed(graph.nodes):
        if any(tensor.name in needed for tensor in node.outputs):
            kept.append(node)
            needed.update(tensor.name for tensor in node.inputs if tensor.name)
            for subgraph in node.subgraphs():
                _prune(subgraph, needed)
    graph.nodes = kept[::-1]
