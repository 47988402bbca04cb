"""Trace tensors through a model's main graph, and make copies with other inputs or outputs."""

from collections.abc import Collection, Iterable, Mapping
from copy import deepcopy

import onnx

from trtgraft.graph.analysis.facts import Fact
from trtgraft.graph.analysis.infer import infer
from trtgraft.graph.io.tidy import Names, tensor_names
from trtgraft.graph.protos import RANDOM_OPS, all_nodes, reads_of


class Wiring:
    """Each tensor's producer and each node's operands. A node with subgraphs counts as one."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.model = model
        self.nodes = list(model.graph.node)
        self.facts = infer(model)
        self.outputs = [info.name for info in model.graph.output]
        self.producer = {n: i for i, node in enumerate(self.nodes) for n in node.output if n}
        known = {*self.producer, *(t.name for t in (*model.graph.input, *model.graph.initializer))}
        reads = (dict.fromkeys(reads_of(node)) for node in self.nodes)
        self.reads = [[name for name in names if name in known] for names in reads]

    def behind(self, tensors: Iterable[str], stopping_at: Collection[str] = ()) -> list[int]:
        """Return the nodes that compute `tensors` from those in `stopping_at`, in order."""
        pending, found = list(tensors), set()
        while pending:
            index = self.producer.get(pending.pop())
            if index is not None and index not in found:
                found.add(index)
                pending += (name for name in self.reads[index] if name not in stopping_at)
        return sorted(found)

    def data_tensors(self) -> list[str]:
        """Return the computed tensors, excluding small constants and shape arithmetic."""
        from_values = {info.name for info in self.model.graph.input}
        for node, reads in zip(self.nodes, self.reads, strict=True):
            fed = node.op_type not in ("Shape", "Size") and not from_values.isdisjoint(reads)
            from_values.update(node.output if fed or node.op_type in RANDOM_OPS else ())

        def holds_data(name: str, fact: Fact) -> bool:
            counts = fact.is_small and fact.dtype is not None and fact.dtype.kind != "f"
            return fact.is_plain and fact.value is None and (name in from_values or not counts)

        return [name for name in self.producer if holds_data(name, self.facts.get(name, Fact()))]

    def showing(self, tensors: Iterable[str]) -> onnx.ModelProto:
        """Return a copy that outputs `tensors` too. They go first: the overflow flag is last."""
        model = deepcopy(self.model)
        del model.graph.output[:]
        for name in (name for name in tensors if name not in self.outputs):
            model.graph.output.add(name=name, type=self.facts[name].rank_only().type_proto())
        model.graph.output.extend(self.model.graph.output)
        return model

    def fed_with(
        self, shown: Iterable[str], fed: Mapping[str, Fact]
    ) -> tuple[onnx.ModelProto, dict[str, str]]:
        """Return a copy in which new inputs replace the `fed` tensors, and those inputs' names."""
        model, names = self.showing(shown), Names(tensor_names(self.model.graph))
        inputs = {name: names.fresh(f"{name} as fed") for name in fed}
        for node in all_nodes(model.graph):
            node.input[:] = [inputs.get(name, name) for name in node.input]
        for name, fact in fed.items():
            model.graph.input.add(name=inputs[name], type=fact.type_proto())
        return model, inputs
