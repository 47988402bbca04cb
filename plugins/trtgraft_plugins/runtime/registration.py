"""Register the plugins with TensorRT."""

import threading
from typing import Any

from trtgraft_plugins.leaky_relu import LeakyRelu
from trtgraft_plugins.runtime import library_alias
from trtgraft_plugins.runtime.adapter import make_creator
from trtgraft_plugins.runtime.errors import PluginError
from trtgraft_plugins.runtime.registry import known

_lock = threading.Lock()
# TensorRT does not own its creators, so they must live as long as the process.
_creators: dict[tuple[str, str], Any] = {}


def register(trt: Any) -> None:
    """Register each new plugin. Call this before parsing a model or loading an engine.

    `trt` is the module `tensorrt` or `tensorrt_rtx`.
    """
    with _lock:
        library_alias.provide("libtensorrt_rtx.so", "libtensorrt_rtx.so.1")
        for spec in known():
            if (trt.__name__, spec.op_type) in _creators:
                continue
            creator = make_creator(trt, spec)
            if not trt.get_plugin_registry().register_creator(creator, spec.namespace):
                raise PluginError(
                    f"TensorRT refuses the plugin {spec.op_type}, version {spec.version}, in the "
                    f"namespace {spec.namespace!r}. Has another library registered it?"
                )
            _creators[trt.__name__, spec.op_type] = creator


def parser_imports_plugins(trt: Any, logger: Any) -> bool:
    """Register the plugins, and say whether the ONNX parser accepts a node that uses one."""
    from onnx import TensorProto, helper

    register(trt)
    attributes: dict[str, Any] = LeakyRelu().attributes()
    node = helper.make_node(LeakyRelu.op_type, ["x"], ["y"], **attributes)
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1]) for name in "xy")
    model = helper.make_model_gen_version(
        helper.make_graph([node], "probe", [x], [y]), opset_imports=[helper.make_opsetid("", 17)]
    )
    builder = trt.Builder(logger)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger)
    return bool(parser.parse(model.SerializeToString())) and any(
        network.get_layer(index).type == trt.LayerType.PLUGIN_V3
        for index in range(network.num_layers)
    )
