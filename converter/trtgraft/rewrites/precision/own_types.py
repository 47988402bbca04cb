"""Recognise a model that is already quantised or in half precision, and so is not cast again."""

import numpy as np
import onnx

from trtgraft.core.arrays import BFLOAT16
from trtgraft.graph.analysis.facts import Fact
from trtgraft.graph.analysis.flow import MOVERS
from trtgraft.graph.analysis.infer import infer
from trtgraft.graph.protos import all_nodes
from trtgraft.rewrites.precision.operators import PRODUCTS

_QUANTISED = ("Quantize", "Dequantize", "QLinear", "Integer", "NBits", "QGemm", "QAttention")


def is_quantising(op: str) -> bool:
    return any(word in op for word in _QUANTISED)


def is_quantised(model: onnx.ModelProto) -> bool:
    return any(is_quantising(node.op_type) for node in all_nodes(model.graph))


def has_own_types(model: onnx.ModelProto) -> str | None:
    """Say why the model keeps the types that its author chose, or return None."""
    if is_quantised(model):
        return "is quantised"
    return "computes in half precision" if computes_in_half(model) else None


def computes_in_half(model: onnx.ModelProto) -> bool:
    nodes, facts = list(all_nodes(model.graph)), infer(model)
    working = [n for n in nodes if n.op_type in PRODUCTS] or [
        n for n in nodes if n.op_type not in (*MOVERS, "Cast", "Constant")
    ]
    dtypes = {facts.get(node.output[0], Fact()).dtype for node in working}
    return bool(dtypes & {np.dtype(np.float16), BFLOAT16})
