"""The part of a model that computes some of its tensors."""

from collections.abc import Iterable

import onnx

from trtgraft.graph.protos import reads_of


def computing(model: onnx.ModelProto, names: Iterable[str]) -> onnx.ModelProto:
    """A model with these outputs, whose types are left for the runtime to infer."""
    part = onnx.ModelProto()
    part.CopyFrom(model)
    outputs = list(dict.fromkeys(names))
    needed, kept = set(outputs), []
    for node in reversed(model.graph.node):
        if not needed.isdisjoint(node.output):
            kept.append(node)
            needed.update(reads_of(node))
    graph = part.graph
    for field in ("node", "output", "initializer"):
        graph.ClearField(field)
    graph.node.extend(reversed(kept))
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
    graph.initializer.extend(t for t in model.graph.initializer if t.name in needed)
    return part
