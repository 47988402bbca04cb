"""Put plugins inside an engine where the parser imports none, as on TensorRT-RTX 1.6.

That parser still makes one plugin: for a RoiAlign node, it asks the registry's creator. So each
plugin node is shown to it as a RoiAlign, and while it parses, a creator of ours answers with the
node's own plugin. The plan records that plugin's name, so loading it needs none of this.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx

from trtgraft.core.errors import ConversionError
from trtgraft.core.target import GRAFT_INPUTS
from trtgraft.graph.builder import Builder, Replacement
from trtgraft.graph.opsets.retry import edit
from trtgraft.graph.plugin_nodes import plugin_nodes, plugin_of
from trtgraft.graph.protos import all_graphs
from trtgraft.graph.replace import replace_nodes
from trtgraft.graph.surgery import Surgery
from trtgraft.trt.flavour import TensorRT
from trtgraft_plugins import Plugin
from trtgraft_plugins.runtime.adapter import make_adapter

_ROI_ALIGN = ("ROIAlign_TRT", "2", "")  # The creator's name, version and namespace.


class Graft(NamedTuple):
    plugin: Plugin
    input_count: int


def can_graft(node: onnx.NodeProto) -> bool:
    return len(node.input) <= GRAFT_INPUTS and len(node.output) == 1


def with_shapes_as_dimensions(model: onnx.ModelProto, folder: Path) -> onnx.ModelProto:
    """Give each plugin its shape inputs as empty float tensors of the dimensions [0, *values].

    Neither a RoiAlign nor a stage takes a shape tensor, and dimensions are known before a run.
    """

    def reroute(b: Builder) -> Replacement:
        plugin = plugin_of(b.surgery.proto_of(b.node))
        inputs = [b.input(index) for index in range(len(b.node.inputs))] if plugin else []
        places = [i for i in plugin.shape_inputs if inputs[i].dtype != np.float32] if plugin else []
        for place in places:
            inputs[place] = b.ConstantOfShape(b.vector([0, inputs[place]]))
        return b.repeat(*inputs) if places else None

    def reroute_all(surgery: Surgery) -> onnx.ModelProto:
        replace_nodes(surgery, reroute)
        return surgery.export()

    plugins = filter(None, map(plugin_of, plugin_nodes(model)))
    return edit(model, folder, reroute_all) if any(p.shape_inputs for p in plugins) else model


def disguised(model: onnx.ModelProto, folder: Path) -> tuple[onnx.ModelProto, dict[str, Graft]]:
    """Return the model with a RoiAlign for each plugin node, and those plugins by node name."""
    copy, grafts = onnx.ModelProto(), {}
    copy.CopyFrom(with_shapes_as_dimensions(model, folder))
    for graph in reversed([*all_graphs(copy.graph)]):  # A node is copied with its finished bodies.
        nodes = []
        for node in graph.node:
            if (plugin := plugin_of(node)) and can_graft(node):
                grafts[node.name] = Graft(plugin, len(node.input))
                nodes += _as_roi_align(node)
            else:
                nodes.append(node)
        graph.ClearField("node")
        graph.node.extend(nodes)
    return copy, grafts


def _as_roi_align(node: onnx.NodeProto) -> list[onnx.NodeProto]:
    """The parser checks the boxes and their indices, so it is shown constants in those places."""

    def make(part: str, op: str, *inputs: str, **attributes: Any) -> onnx.NodeProto:
        name = _part(node.name, part)
        return onnx.helper.make_node(op, inputs, [name], name, **attributes)

    def constant(part: str, shape: tuple[int, ...], dtype: str) -> onnx.NodeProto:
        return make(part, "Constant", value=onnx.numpy_helper.from_array(np.zeros(shape, dtype)))

    box, index = constant("box", (1, 4), "float32"), constant("index", (1,), "int32")
    boxes = make("boxes", "Identity", box.name)
    # Through these, the creator finds the tensors that belong in those places.
    others = [make(str(place), "Identity", x) for place, x in enumerate(node.input) if place]
    inputs = [node.input[0] if node.input else box.name, boxes.name, index.name]
    roi_align = onnx.helper.make_node("RoiAlign", inputs, node.output, node.name)
    return [box, index, boxes, *others, roi_align]


def _part(node: str, part: str) -> str:
    return f"{node}/trtgraft_graft_{part}"


@contextmanager
def grafting(trt: TensorRT, network: Any, grafts: Mapping[str, Graft]) -> Iterator[None]:
    """Parse a disguised model into `network` inside this block, which restores the registry."""
    api, registry = trt.api, trt.api.get_plugin_registry()
    stock = registry.get_creator(*_ROI_ALIGN)
    feeders: dict[int, list[Any]] = {}  # By the index of a plugin's layer.

    class Creator(api.IPluginCreatorV3One):  # type: ignore[name-defined,misc]
        def __init__(self) -> None:
            api.IPluginCreatorV3One.__init__(self)
            self.name, self.plugin_version, self.plugin_namespace = _ROI_ALIGN
            self.field_names = api.PluginFieldCollection([])

        def create_plugin(self, name: str, fields: Any, phase: Any) -> Any:
            if name not in grafts:
                return stock.create_plugin(name, fields, phase)
            feeders[network.num_layers] = _connect(api, network, name, grafts[name].input_count)
            return make_adapter(api, *grafts[name])

    ours = Creator()
    if stock is None or not registry.deregister_creator(stock):
        raise ConversionError(
            f"{trt.target} has no way to hold a plugin in an engine.", "Use `--lower native`."
        )
    try:
        registry.register_creator(ours, ours.plugin_namespace)
        yield
    finally:
        registry.deregister_creator(ours)
        registry.register_creator(stock, ours.plugin_namespace)
    for index, layers in feeders.items():
        if index < network.num_layers and (plugin := network[index]).type.name == "PLUGIN_V3":
            for place, layer in enumerate(layers, 1):
                plugin.set_input(place, layer.get_input(0))  # A feeder would copy the tensor.


def _connect(api: Any, network: Any, node: str, input_count: int) -> list[Any]:
    """Feed the plugin's real inputs through the layers that fed the constants, and return those.

    The parser has checked the constants by now, and will next ask for the plugin's output shape.
    """

    def named(part: str) -> Any:
        layers = map(network.get_layer, reversed(range(network.num_layers)))
        return next(layer for layer in layers if layer.name == _part(node, part))

    cast = network.get_layer(network.num_layers - 1)  # The parser casts the indices to int32.
    cast.__class__ = api.ICastLayer
    feeders = [named("boxes"), cast][: max(input_count - 1, 0)]
    for place, layer in enumerate(feeders, 1):
        layer.set_input(0, named(str(place)).get_input(0))
    cast.to_type = cast.get_input(0).dtype
    return feeders
