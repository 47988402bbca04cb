"""One node as a model of its own, to ask TensorRT whether it takes the node."""

import onnx
import onnx_graphsurgeon as gs

from trtgraft.graph.ort import ORT_IR_VERSION
from trtgraft.graph.surgery import Node, Surgery, tensor_proto


def isolated(surgery: Surgery, node: Node) -> onnx.ModelProto | None:
    """Return the node as a model, or None if a rank is unknown. Like nodes give equal models."""
    proto = surgery.proto_of(node)
    inputs = [tensor.name and f"in{index}" for index, tensor in enumerate(node.inputs)]
    outputs = [tensor.name and f"out{index}" for index, tensor in enumerate(node.outputs)]
    graph = onnx.GraphProto(name="probe")
    graph.node.add(
        op_type=node.op,
        domain=proto.domain,
        input=inputs,
        output=outputs,
        attribute=proto.attribute,
    )
    for name, tensor in zip(inputs, node.inputs, strict=True):
        fact = surgery.fact(tensor)
        if not name:
            continue
        if fact.value is not None:
            graph.initializer.append(onnx.numpy_helper.from_array(fact.value, name))
        elif isinstance(tensor, gs.Constant):
            graph.initializer.append(tensor_proto(tensor))
            graph.initializer[-1].name = name
        elif fact.dtype is None or fact.shape is None:
            return None
        else:
            graph.input.add(name=name, type=fact.type_proto())
    for name, tensor in zip(outputs, node.outputs, strict=True):
        fact = surgery.fact(tensor).rank_only()
        if name:
            graph.output.add(name=name, type=None if fact.dtype is None else fact.type_proto())
    return onnx.ModelProto(
        ir_version=ORT_IR_VERSION, opset_import=surgery.opset_imports, graph=graph
    )
