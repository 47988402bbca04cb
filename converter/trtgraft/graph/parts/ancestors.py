"""The part of a model that computes some of its tensors."""

from collections.abc import Iterable, Sequence

import onnx

from trtgraft.graph.protos import reads_of


def computing(model: onnx.ModelProto, names: Iterable[str]) -> onnx.ModelProto:
    """Return a model with these outputs, whose types are left for the runtime to infer."""
    part = onnx.ModelProto()
    part.CopyFrom(model)
    outputs = list(dict.fromkeys(names))
    kept = nodes_computing(model.graph.node, outputs)
    needed = {*outputs, *(name for node in kept for name in reads_of(node))}
    graph = part.graph
    for field in ("node", "output", "initializer"):
        graph.ClearField(field)
    graph.node.extend(kept)
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
    graph.initializer.extend(t for t in model.graph.initializer if t.name in needed)
    return part


def nodes_computing(nodes: Sequence[onnx.NodeProto], names: Iterable[str]) -> list[onnx.NodeProto]:
    needed, kept = set(names) - {""}, []
    for node in reversed(nodes):
        if not needed.isdisjoint(node.output):
            kept.append(node)
            needed.update(reads_of(node))
    return kept[::-1]
