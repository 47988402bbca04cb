"""Turn a tidy model into a graphsurgeon graph, in time that grows only with its size.

graphsurgeon's own import copies its table of all tensors for each subgraph. In a tidy model one
name means one tensor, so one table serves.
"""

from typing import Any

import onnx
import onnx_graphsurgeon as gs
from onnx_graphsurgeon.importers.onnx_importer import OnnxImporter


class LeanNode(gs.Node):  # type: ignore[misc]
    """graphsurgeon's node, without two costs that add up to minutes on a long graph."""

    # Taking a node from a tensor's readers compares it with each of them.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def subgraphs(self, recursive: bool = False) -> list[Any]:
        if not self.attrs:
            return []
        bodies = [value for value in self.attrs.values() if isinstance(value, gs.Graph)]
        return list(super().subgraphs(recursive)) if recursive and bodies else bodies


def import_graph(graph: onnx.GraphProto) -> Any:
    return _graph(graph, {})


def _graph(graph: onnx.GraphProto, tensors: dict[str, Any]) -> Any:
    def named(name: str) -> Any:
        if name and name not in tensors:
            tensors[name] = gs.Variable(name)
        return tensors[name] if name else gs.Variable.empty()

    given = (*graph.input, *graph.initializer)
    tensors.update((tensor.name, tensor) for tensor in map(OnnxImporter.import_tensor, given))
    nodes = []
    for node in graph.node:
        attributes = {a.name: _attribute(a, tensors) for a in node.attribute}
        tensors.update((name, gs.Variable(name)) for name in node.output)
        reads, writes = list(map(named, node.input)), list(map(named, node.output))
        nodes.append(
            LeanNode(node.op_type, node.name, attributes, reads, writes, node.domain or None)
        )
    inputs, outputs = ([named(info.name) for info in side] for side in (graph.input, graph.output))
    return gs.Graph(nodes, [t for t in inputs if isinstance(t, gs.Variable)], outputs, graph.name)


def _attribute(attribute: onnx.AttributeProto, tensors: dict[str, Any]) -> Any:
    if attribute.HasField("g"):
        return _graph(attribute.g, tensors)
    if attribute.HasField("t"):
        return OnnxImporter.import_tensor(attribute.t)
    if attribute.type == attribute.STRINGS:
        return [text.decode(errors="replace") for text in attribute.strings]
    value = onnx.helper.get_attribute_value(attribute)
    return value.decode(errors="replace") if isinstance(value, bytes) else value
