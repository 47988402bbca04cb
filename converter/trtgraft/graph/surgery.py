"""A model open for editing: a graphsurgeon graph, what is known about it, and a faithful export.

graphsurgeon's own export drops metadata and repeats outer constants in each subgraph. This one
writes untouched nodes from their original protos.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import onnx
import onnx_graphsurgeon as gs
from onnx.external_data_helper import uses_external_data
from onnx_graphsurgeon.exporters.onnx_exporter import OnnxExporter
from onnx_graphsurgeon.ir.tensor import LazyValues

from trtgraft.core.arrays import Array
from trtgraft.graph.analysis.facts import Fact
from trtgraft.graph.analysis.infer import Facts, infer, infer_node
from trtgraft.graph.io.graphsurgeon import LeanNode, import_graph
from trtgraft.graph.io.tidy import Names, tensor_names
from trtgraft.graph.io.weights import stored_bytes
from trtgraft.graph.protos import STANDARD_DOMAINS, all_graphs, all_nodes, onnx_type, opset_of

# graphsurgeon has no type annotations.
Graph = Any
Node = Any
Tensor = Any

_OVERLOADS_IR_VERSION = 10

gs.logger.G_LOGGER.severity = gs.logger.G_LOGGER.ERROR


def op_of(node: Node) -> str:
    """Return the operator's name, with its domain in front unless that is the standard one."""
    return str(node.op) if node.domain in STANDARD_DOMAINS else f"{node.domain}.{node.op}"


def operand(node: Node, index: int) -> Tensor | None:
    """Return an optional input, or None where it is left out."""
    return node.inputs[index] if index < len(node.inputs) and node.inputs[index].name else None


def has_subgraphs(node: Node) -> bool:
    return bool(node.subgraphs())


def walk(graph: Graph) -> Iterator[Node]:
    return with_nested(graph.nodes)


def with_nested(nodes: Iterable[Node]) -> Iterator[Node]:
    for node in nodes:
        yield node
        for subgraph in node.subgraphs():
            yield from walk(subgraph)


def producer(tensor: Tensor, *ops: str) -> Node | None:
    """Return the node that computes the tensor, past any Identity, if it is one of `ops`."""
    tensor = past_identities(tensor)
    return tensor.inputs[0] if tensor.inputs and op_of(tensor.inputs[0]) in ops else None


def past(tensor: Tensor, *ops: str) -> Tensor:
    """Follow first inputs back through Identity and these operators, and return the source."""
    while node := producer(tensor, *ops):
        tensor = node.inputs[0]
    return past_identities(tensor)


def past_identities(tensor: Tensor) -> Tensor:
    while tensor.inputs and op_of(tensor.inputs[0]) == "Identity":
        tensor = tensor.inputs[0].inputs[0]
    return tensor


def tensor_proto(constant: Tensor) -> onnx.TensorProto:
    """Return a constant's proto. Reading `.values` instead would corrupt a low-bit tensor."""
    proto: onnx.TensorProto = OnnxExporter.export_tensor_proto(constant)
    return proto


class Surgery:
    """The graph editor: an editable copy of a model, with a `Fact` for each of its tensors.

    The model must be tidy, and is not changed. Its large weights are in `folder`.
    """

    def __init__(self, model: onnx.ModelProto, folder: Path) -> None:
        self.folder = folder
        self.opset = opset_of(model)
        self.graph = import_graph(model.graph)
        self.facts = infer(model)
        self.estimates: list[Facts] = []  # at the profile's corners, once a rule has asked
        self.opset_imports = list(model.opset_import)
        self.functions: list[onnx.FunctionProto] = []  # for new nodes to call, by overload
        self._original = model
        self._improved: set[str] = set()  # tensors of which more is known than at inference
        self._protos = {node.name: node for node in all_nodes(model.graph)}
        self.names = Names([*tensor_names(model.graph), *self._protos])
        scopes = list(all_graphs(model.graph))
        self._declared = {
            info.name: info for g in scopes for info in (*g.value_info, *g.output, *g.input)
        }

    def fact(self, tensor: Tensor) -> Fact:
        return self.facts.get(tensor.name, Fact())

    def declared(self, tensor: Tensor) -> Fact:
        """Return what the model itself says of a tensor, which may be stale."""
        return Fact.of_info(self._declared.get(tensor.name, onnx.ValueInfoProto()))

    def learn(self, name: str, fact: Fact) -> None:
        """Add to what is known of a tensor. `refine` passes it on to the nodes that read it."""
        if (better := self.facts.get(name, Fact()).refined_by(fact)) is not None:
            self.facts[name] = better
            self._improved.add(name)

    def refine(self, node: Node) -> None:
        stale = self._improved and not self._improved.isdisjoint([t.name for t in node.inputs])
        if stale and not has_subgraphs(node):
            facts = infer_node(self.current_proto(node), self.facts, self.opset)
            for tensor, fact in zip(node.outputs, facts, strict=False):
                if tensor.name:
                    self.learn(tensor.name, fact)

    def reinfer(self) -> None:
        """Infer the whole graph again, which reaches through control flow as `refine` cannot."""
        for name, fact in infer(self.export()).items():
            self.learn(name, fact)
        self._improved.clear()

    def array_of(self, tensor: onnx.TensorProto) -> Array:
        if uses_external_data(tensor):
            data = stored_bytes(tensor, self.folder)
            tensor = onnx.TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=data)
        return onnx.numpy_helper.to_array(tensor)

    def values_of(self, tensor: Tensor) -> Array | None:
        if (small := self.fact(tensor).value) is not None:
            return small
        if isinstance(tensor, gs.Constant):
            return self.array_of(tensor_proto(tensor))
        for node in tensor.inputs:
            if op_of(node) == "Constant" and "value" in node.attrs:
                return self.array_of(self.proto_of(node).attribute[0].t)
        return None

    def current_proto(self, node: Node) -> onnx.NodeProto:
        """Return a copy of the node's proto, with the names of the tensors that it now has."""
        proto = onnx.NodeProto()
        self._export_node(node, proto)
        return proto

    def proto_of(self, node: Node) -> onnx.NodeProto:
        return self._protos[node.name]

    def new_node(self, proto: onnx.NodeProto, inputs: list[Tensor], outputs: list[Tensor]) -> Node:
        self._protos[proto.name] = proto
        attributes = {a.name: onnx.helper.get_attribute_value(a) for a in proto.attribute}
        return LeanNode(proto.op_type, proto.name, attributes, inputs, outputs, proto.domain)

    def new_variable(self, name: str, fact: Fact) -> Tensor:
        self.facts[name] = fact.named(name)
        return gs.Variable(name)

    def new_constant(self, name: str, values: onnx.TensorProto) -> Tensor:
        self.facts[name] = Fact.of_tensor(values)
        return gs.Constant(name, LazyValues(values))

    def redefine(self, node: Node, op: str, **attributes: Any) -> None:
        """Give a node another operator and other attributes. It keeps its name and its tensors."""
        self._protos[node.name] = proto = self.current_proto(node)
        proto.ClearField("attribute")
        proto.attribute.extend(onnx.helper.make_attribute(*item) for item in attributes.items())
        proto.op_type, node.op, node.attrs = op, op, attributes

    def retype(self, name: str, dtype: Any) -> None:
        """Record that a tensor now has another type, wherever it is declared."""
        old = self.facts.get(name, Fact())
        self.facts[name] = Fact(dtype, old.shape, None, old.symbols)
        if name in self._declared:
            info = onnx.ValueInfoProto()
            info.CopyFrom(self._declared[name])
            info.type.tensor_type.elem_type = onnx_type(dtype)
            self._declared[name] = info

    def prune(self) -> None:
        """Drop the nodes that no output depends on."""
        dropped: list[Node] = []
        _prune(self.graph, set(), dropped)
        _disconnect(list(with_nested(dropped)))

    def export(self) -> onnx.ModelProto:
        self.prune()
        model = onnx.ModelProto()
        model.CopyFrom(self._original)
        self._export_graph(self.graph, model.graph)
        used = [*self.graph.outputs, *(t for node in walk(self.graph) for t in node.inputs)]
        for tensor in {t.name: t for t in used if isinstance(t, gs.Constant)}.values():
            model.graph.initializer.append(tensor_proto(tensor))
        called = {node.overload for node in all_nodes(model.graph)}
        model.functions.extend(f for f in self.functions if f.overload in called)
        imported = {opset.domain for opset in model.opset_import}
        for domain in {function.domain for function in model.functions} - imported:
            model.opset_import.add(domain=domain, version=1)
            model.ir_version = max(model.ir_version, _OVERLOADS_IR_VERSION)
        return model

    def _export_graph(self, graph: Graph, proto: onnx.GraphProto) -> None:
        for field in ("node", "input", "output", "value_info", "initializer"):
            proto.ClearField(field)
        proto.input.extend(self._infos(graph.inputs))
        proto.output.extend(self._infos(graph.outputs))
        returned = {tensor.name for tensor in graph.outputs}
        for node in graph.nodes:
            self._export_node(node, proto.node.add())
        computed = (tensor for node in graph.nodes for tensor in node.outputs)
        proto.value_info.extend(self._infos(t for t in computed if self._is_annotated(t, returned)))

    def _is_annotated(self, tensor: Tensor, returned: set[str]) -> bool:
        """Keep an annotation unless it is stale, since ONNX Runtime plans its memory by it."""
        if tensor.name not in self._declared or tensor.name in returned:
            return False
        said, found = Fact.of_info(self._declared[tensor.name]).shape, self.fact(tensor).shape
        if said is None or found is None:
            return True
        sizes = zip(said, found, strict=False)
        return len(said) == len(found) and all(None in pair or pair[0] == pair[1] for pair in sizes)

    def _export_node(self, node: Node, proto: onnx.NodeProto) -> None:
        proto.CopyFrom(self._protos[node.name])
        proto.input[:] = [tensor.name for tensor in node.inputs]
        proto.output[:] = [tensor.name for tensor in node.outputs]
        for attribute in proto.attribute:
            if attribute.HasField("g"):
                self._export_graph(node.attrs[attribute.name], attribute.g)

    def _infos(self, tensors: Iterable[Tensor]) -> Iterator[onnx.ValueInfoProto]:
        for tensor in tensors:
            fact = self.fact(tensor)
            kind = None if fact.dtype is None else fact.type_proto()
            yield self._declared.get(tensor.name) or onnx.ValueInfoProto(
                name=tensor.name, type=kind
            )


def _prune(graph: Graph, needed: set[str], dropped: list[Node]) -> None:
    needed.update(tensor.name for tensor in graph.outputs)
    kept = []
    for node in reversed(graph.nodes):
        for output in node.outputs:
            if output.name and output.name in needed:
                break
        else:
            dropped.append(node)
            continue
        kept.append(node)
        for tensor in node.inputs:
            needed.add(tensor.name)
        for subgraph in node.subgraphs():
            _prune(subgraph, needed, dropped)
    graph.nodes = kept[::-1]


def _disconnect(nodes: list[Node]) -> None:
    """Remove nodes from their inputs' readers, all at once, since one by one is quadratic."""
    gone = set(map(id, nodes))
    for tensor in {id(t): t for node in nodes for t in node.inputs}.values():
        readers = [reader for reader in tensor.outputs if id(reader) not in gone]
        list.__setitem__(tensor.outputs, slice(None), readers)
    for node in nodes:
        list.clear(node.inputs)
