"""Let fused attention read a decoder's keys straight from their buffer.

The parser multiplies the keys by the operator's scale, even by 1. The builder drops that product,
but then copies the whole buffer onto itself at each step. No form of the graph avoids the product,
so it is bypassed in the parsed network.
"""

from typing import Any

import onnx

_KEYS = 1


def read_buffers_directly(api: Any, network: Any, graph: onnx.GraphProto) -> None:
    buffers = {node.output[0] for node in graph.node if node.op_type == "TensorScatter"}
    keys = {
        node.name: node.input[_KEYS]
        for node in graph.node
        if node.op_type == "Attention" and node.input[_KEYS] in buffers and _is_unscaled(node)
    }
    if not keys:
        return
    outputs = {
        tensor.name: tensor for tensor in map(network.get_output, range(network.num_outputs))
    }
    for layer in map(network.get_layer, range(network.num_layers)):
        if layer.type.name == "ATTENTION_INPUT":
            layer.__class__ = api.IAttentionInputLayer  # This is how the bindings cast a layer.
            if (buffer := outputs.get(keys.get(layer.attention.name))) is not None:
                layer.attention.set_input(_KEYS, buffer)


def _is_unscaled(node: onnx.NodeProto) -> bool:
    return any(attribute.name == "scale" and attribute.f == 1 for attribute in node.attribute)
