"""Build a staged engine, for a TensorRT whose parser imports no plugins."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import onnx

from trtgraft.core.errors import ConversionError
from trtgraft.core.progress import announce, listening
from trtgraft.core.shapes import Profile
from trtgraft.engine.archive import Archive, PluginCall, write_archive
from trtgraft.engine.build import Network
from trtgraft.engine.flavour import TensorRT
from trtgraft.graph.builder import Builder, Replacement
from trtgraft.graph.cut import Piece, cut
from trtgraft.graph.edit import edit
from trtgraft.graph.facts import Fact
from trtgraft.graph.plugin_nodes import plugin_of, without_references
from trtgraft.graph.protos import spec_of
from trtgraft.graph.replace import replace_nodes
from trtgraft.graph.surgery import Surgery


class StagedNetwork:
    """The graph cut at its plugins, each piece parsed. It can be built if it has no `blockers`."""

    def __init__(
        self,
        trt: TensorRT,
        model: onnx.ModelProto,
        folder: Path,
        profile: Profile,
        examples: Sequence[Mapping[str, Fact]],
    ) -> None:
        announce("cutting the graph into stages")
        self._graph = model.graph
        probed = edit(without_references(model), folder, _pass_shapes_as_shapes)
        self._stages = cut(probed, lambda node: plugin_of(node) is not None, profile, examples)
        self._networks = {}
        with listening(lambda step, detail: None):
            for number, piece in enumerate(self._stages):
                if isinstance(piece, Piece):
                    self._networks[number] = Network(trt, piece.model, folder)
        self.blockers = [b for network in self._networks.values() for b in network.blockers]

    def build(self, profile: Profile, precision: str, plan: Path) -> None:
        stages: list[bytes | PluginCall] = []
        for number, stage in enumerate(self._stages):
            if isinstance(stage, Piece):
                network = self._networks.pop(number)
                for change in network.renames():
                    raise ConversionError(f"Between stages, {change}. Use `--lower native`.")
                network.build(stage.profile, precision, plan)
                stages.append(plan.read_bytes())
            elif plugin := plugin_of(stage):
                call = (plugin.serialize(), list(stage.input), list(stage.output))
                stages.append(PluginCall(plugin.op_type, *call))
        inputs, outputs = (list(map(spec_of, i)) for i in (self._graph.input, self._graph.output))
        write_archive(Archive(inputs, outputs, profile, stages), plan)


def _pass_shapes_as_shapes(surgery: Surgery) -> onnx.ModelProto:
    """An engine would leave a shape's values in GPU memory, and fetching them would stall the
    stream. As the dimensions of an empty tensor, they are known before anything runs."""

    def reroute(b: Builder) -> Replacement:
        proto = surgery.proto_of(b.node)
        plugin = plugin_of(proto)
        if plugin is None or not plugin.shape_inputs:
            return None
        inputs = [
            b.ConstantOfShape(b.vector([0, b.input(i)])) if i in plugin.shape_inputs else b.input(i)
            for i in range(len(b.node.inputs))
        ]
        return b.repeat(*inputs)

    replace_nodes(surgery, reroute)
    return surgery.export()
