"""The cast that ours is measured against: every FP32 tensor but the interface becomes half."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from trtgraft.graph.protos import all_graphs, all_nodes, all_tensors

FLOAT, HALF = onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16


def blanket_cast(
    original: onnx.ModelProto, saturate: bool = False, half_io: bool = False
) -> onnx.ModelProto:
    """`saturate` rounds huge constants to the largest half, as some converters do."""
    model = onnx.ModelProto()
    model.CopyFrom(original)
    graph, limit = model.graph, np.finfo(np.float16).max if saturate else np.inf
    for tensor in (t for t in all_tensors(graph) if t.data_type == FLOAT):
        with np.errstate(over="ignore"):
            values = np.clip(numpy_helper.to_array(tensor), -limit, limit).astype(np.float16)
        tensor.CopyFrom(numpy_helper.from_array(np.asarray(values), tensor.name))
    ends = {i.name for i in (*graph.input, *graph.output) if i.type.tensor_type.elem_type == FLOAT}
    if half_io:
        for info in (info for info in (*graph.input, *graph.output) if info.name in ends):
            info.type.tensor_type.elem_type = HALF
        ends = set()
    for node in all_nodes(graph):
        for names in (node.input, node.output):
            names[:] = [f"{name}/half" if name in ends else name for name in names]
        if node.op_type == "Cast" and node.attribute[-1].i == FLOAT:
            node.attribute[-1].i = HALF
    for scope in all_graphs(graph):
        scope.ClearField("value_info")
    for name in (info.name for info in graph.input if info.name in ends):
        graph.node.insert(0, helper.make_node("Cast", [name], [f"{name}/half"], to=HALF))
    for name in (info.name for info in graph.output if info.name in ends):
        graph.node.append(helper.make_node("Cast", [f"{name}/half"], [name], to=FLOAT))
    return model
