"""Widen int32 operands where an operator needs int64.

Tools that narrowed a model's constants for older TensorRT releases leave such nodes. TensorRT's
parser widens them too, but ONNX Runtime would refuse the model, and so give no reference.
"""

from pathlib import Path

import numpy as np
import onnx

from trtgraft.graph.builder import Builder, Replacement
from trtgraft.graph.protos import STANDARD_DOMAINS, all_nodes, model_tensors
from trtgraft.graph.replace import replace_nodes
from trtgraft.graph.surgery import Surgery, has_subgraphs

_INT32 = onnx.TensorProto.INT32


def with_integers_widened(model: onnx.ModelProto, folder: Path) -> onnx.ModelProto:
    casts = (a.i for n in all_nodes(model.graph) for a in n.attribute if a.name == "to")
    inputs = (info.type.tensor_type.elem_type for info in model.graph.input)
    if _INT32 not in {*casts, *inputs, *(tensor.data_type for tensor in model_tensors(model))}:
        return model
    surgery = Surgery(model, folder)
    return surgery.export() if replace_nodes(surgery, _widen) else model


def _widen(b: Builder) -> Replacement:
    operands, node = b.inputs(), b.node
    types = [x and x.dtype for x in operands]
    narrow = [i for i, dtype in enumerate(types) if dtype is not None and dtype == np.int32]
    if not narrow or node.domain not in STANDARD_DOMAINS or has_subgraphs(node):
        return None
    opset = min(b.surgery.opset, onnx.defs.onnx_opset_version())
    if not onnx.defs.has(node.op, opset) or not (
        formal := onnx.defs.get_schema(node.op, opset).inputs
    ):
        return None
    roles = [formal[min(index, len(formal) - 1)] for index in range(len(operands))]
    pairs = zip(roles, types, strict=True)
    wide = {role.type_str for role, dtype in pairs if dtype is not None and dtype == np.int64}
    widened = [
        i for i in narrow if roles[i].type_str in wide or roles[i].types == {"tensor(int64)"}
    ]
    if not widened:
        return None
    b.may_raise_opset = False
    for index in widened:
        operands[index] = b.input(index).to(np.int64)
    results = b.emit_like(b.surgery.proto_of(node), operands, len(node.outputs))
    for index, (result, output) in enumerate(zip(results, node.outputs, strict=True)):
        declared = b.surgery.declared(output).dtype
        if declared is not None and b.is_returned(index):
            results[index] = result.to(declared)
        elif result.dtype is not None and output.name:
            b.surgery.retype(output.name, result.dtype)
    return results
