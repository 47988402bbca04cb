"""Build a staged engine, around plugins that no engine can hold and nodes that are refused."""

import math
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import onnx

from trtgraft.core.build_options import BuildOptions
from trtgraft.core.errors import ConversionError
from trtgraft.core.progress import announce, listening
from trtgraft.core.shapes import Profile
from trtgraft.engine.build import Network
from trtgraft.engine.grafting import can_graft, with_shapes_as_dimensions
from trtgraft.graph.analysis.facts import Fact
from trtgraft.graph.analysis.infer import Facts
from trtgraft.graph.analysis.inner_shapes import Observe, measure
from trtgraft.graph.parts.stages import Piece, cut
from trtgraft.graph.plugin_nodes import plugin_of, without_references
from trtgraft.graph.protos import reads_of, spec_of
from trtgraft.trt.archive import Archive, PluginCall, StoredStage, write_archive
from trtgraft.trt.cpu_node import cpu_model
from trtgraft.trt.flavour import TensorRT


def needs_a_stage(node: onnx.NodeProto, imports_plugins: bool) -> bool:
    """Say whether the node is a plugin that no engine can hold."""
    return not (imports_plugins or plugin_of(node) is None or can_graft(node))


class StagedNetwork:
    """The graph cut into stages, each piece parsed. It can be built if it has no `blockers`."""

    def __init__(
        self,
        trt: TensorRT,
        model: onnx.ModelProto,
        folder: Path,
        profile: Profile,
        examples: Sequence[Mapping[str, Fact]],
        observe: Observe,
        on_cpu: Collection[str],
        imports_plugins: bool,
        largest_bound: int = 0,
    ) -> None:
        """`on_cpu` names nodes of the main graph."""
        announce("cutting the graph into stages")
        self._graph, self._folder = model.graph, folder
        self._model = without_references(model)
        if not imports_plugins:
            self._model = with_shapes_as_dimensions(self._model, folder)

        self._usual: Facts = {}  # of what passes between stages

        def is_separate(node: onnx.NodeProto) -> bool:
            return node.name in on_cpu or needs_a_stage(node, imports_plugins)

        def spans(names: list[str]) -> list[Facts]:
            between = [n for node in model.graph.node if node.name in on_cpu for n in node.input]
            produced = {name for node in model.graph.node for name in node.output}
            wanted = [*names, *(name for name in between if name in produced)]
            facts = measure(self._model, model, examples, observe, wanted, largest_bound)
            self._usual = {n: facts[1][n] for n in wanted if facts[1][n].dtype is not None}
            return facts

        self._stages = cut(self._model, is_separate, profile, spans)
        self._networks = {}
        with listening(lambda step, detail: None):
            for number, piece in enumerate(self._stages):
                if isinstance(piece, Piece):
                    self._networks[number] = Network(trt, piece.model, folder)
        self.blockers = [b for network in self._networks.values() for b in network.blockers]

    def plugins_by_name(self) -> set[str]:
        return {op for network in self._networks.values() for op in network.plugins_by_name()}

    def cost_of_fallback(self) -> str:
        engines = sum(isinstance(stage, Piece) for stage in self._stages)
        nodes = [s for s in self._stages if not isinstance(s, Piece) and plugin_of(s) is None]
        names = {name for node in nodes for name in (*reads_of(node), *node.output)}
        facts = (fact for name, fact in self._usual.items() if name in names)
        size = sum(math.prod(f.static_shape or ()) * np.dtype(f.dtype).itemsize for f in facts)
        return (
            f"--fallback: {len(nodes)} of the nodes run on the CPU, in ONNX Runtime, beside "
            f"{engines or 'no'} engine{'s' * (engines != 1)}. Each stalls the GPU, and {size:,} "
            "bytes cross in a run at the opt shapes. Only trtgraft can load the result; "
            "`trtgraft bench` times it."
        )

    @cached_property
    def _types(self) -> dict[str, onnx.TypeProto]:
        """Of the main graph's tensors, with no shapes, and of its sequences."""
        graph = onnx.shape_inference.infer_shapes(self._model).graph
        types = {i.name: i.type for i in (*graph.input, *graph.value_info, *graph.output)}
        types |= {name: fact.type_proto() for name, fact in self._usual.items()}
        for kind in types.values():
            if kind.HasField("tensor_type"):
                kind.tensor_type.ClearField("shape")
        return types

    def build(
        self, profiles: Sequence[Profile], precision: str, plan: Path, options: BuildOptions
    ) -> None:
        [profile] = profiles
        stages: list[StoredStage] = []
        for number, stage in enumerate(self._stages):
            if isinstance(stage, Piece):
                network = self._networks.pop(number)
                network.undo_renames()
                for change in network.renames():
                    raise ConversionError(f"Between stages, {change}.", "Use `--lower native`.")
                network.build([stage.profile], precision, plan, options)
                stages.append(plan.read_bytes())
            elif plugin := plugin_of(stage):
                call = (plugin.serialize(), list(stage.input), list(stage.output))
                stages.append(PluginCall(plugin.op_type, *call))
            else:
                stages.append(cpu_model(stage, self._model, self._types, self._folder))
        inputs, outputs = (list(map(spec_of, i)) for i in (self._graph.input, self._graph.output))
        write_archive(Archive(inputs, outputs, profile, stages), plan)
