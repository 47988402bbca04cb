"""Emit a plugin node, with a local function that says in plain ONNX what it computes."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from trtgraft.core.arrays import is_float
from trtgraft.graph.analysis.facts import Fact
from trtgraft.graph.builder import Builder, Value
from trtgraft.graph.plugin_nodes import PLUGIN_DOMAIN, plugin_outputs
from trtgraft.graph.surgery import tensor_proto
from trtgraft_plugins import Plugin

# A shape may reach a plugin as the dimensions [0, *shape], and TensorRT allows eight.
MOST_FILLED_AXES = 7

# A formula for the plugin's result. It may use only a builder and the plugin's inputs.
Reference = Callable[..., Value]


def call_plugin(b: Builder, plugin: Plugin, inputs: Sequence[Value], reference: Reference) -> Value:
    surgery, body = b.surgery, Builder(b.surgery, b.node, ())
    parameters = [
        body.value(surgery.new_variable(surgery.names.fresh("input"), Fact(x.dtype, x.fact.shape)))
        for x in inputs
    ]
    result = reference(body, *parameters)
    attributes: dict[str, Any] = plugin.attributes()
    name = surgery.names.fresh(f"{b.node.name}/{plugin.op_type}")
    proto = onnx.helper.make_node(
        plugin.op_type, [], [], name, None, PLUGIN_DOMAIN, name, **attributes
    )
    surgery.functions.append(_function(proto, body, parameters, result))
    fact = plugin_outputs(plugin, [x.fact for x in inputs])[0]
    shape = fact.shape if result.fact.shape is None or fact.static_shape else result.fact.shape
    output = surgery.new_variable(surgery.names.fresh(f"{name}_output"), Fact(fact.dtype, shape))
    b.nodes.append(surgery.new_node(proto, [x.tensor for x in inputs], [output]))
    return b.value(output)


def _function(
    call: onnx.NodeProto, body: Builder, parameters: Sequence[Value], result: Value
) -> onnx.FunctionProto:
    helper, surgery = onnx.helper, body.surgery
    used = [result.tensor, *(tensor for node in body.nodes for tensor in node.inputs)]
    constants = {tensor.name: tensor for tensor in used if isinstance(tensor, gs.Constant)}
    nodes = [
        helper.make_node("Constant", [], [n], value=tensor_proto(t)) for n, t in constants.items()
    ]
    nodes += map(surgery.proto_of, body.nodes)
    nodes.append(helper.make_node("Identity", [result.tensor.name], [f"{call.name}_result"]))
    return helper.make_function(
        PLUGIN_DOMAIN,
        call.op_type,
        [parameter.tensor.name for parameter in parameters],
        [nodes[-1].output[0]],
        nodes,
        surgery.opset_imports,
        attributes=[attribute.name for attribute in call.attribute],
        overload=call.overload,
    )


def kernel_type(dtype: Any) -> Any:
    """Return the type in which the plugins compute values of `dtype`."""
    if is_float(dtype):
        return dtype if dtype.itemsize in (2, 4) else np.dtype(np.float32)
    if dtype.kind == "b":
        return dtype
    return np.dtype(np.int32 if np.can_cast(dtype, np.int32) else np.int64)


def widened(x: Value) -> Value:
    """Cast floats to FP32, in which the plugins compute half types."""
    return x.to(np.float32) if is_float(x.dtype) else x


def dims_of(shape: Value) -> tuple[tuple[int, ...] | None, list[Value]]:
    """Return a Fill's dimensions as its field if they are known, or else as its last input."""
    known = shape.fact.value
    return (None, [shape]) if known is None else (tuple(known.tolist()), [])
