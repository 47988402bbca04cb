"""Which models are cast at all, and what they need first."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import onnx

from trtgraft.core.arrays import BFLOAT16
from trtgraft.core.errors import ConversionError
from trtgraft.graph.analysis.facts import Fact
from trtgraft.graph.analysis.flow import MOVERS
from trtgraft.graph.analysis.infer import infer
from trtgraft.graph.io.load import Model
from trtgraft.graph.opsets.retry import edit
from trtgraft.graph.opsets.versions import OpsetTooOldError
from trtgraft.graph.protos import all_nodes
from trtgraft.graph.surgery import Surgery
from trtgraft.rewrites.precision.operators import PRODUCTS

_BFLOAT16_OPSET = 22  # the first in which Conv and the pools take it
_QUANTISED = ("Quantize", "Dequantize", "QLinear", "Integer", "NBits", "QGemm", "QAttention")


def has_own_types(model: onnx.ModelProto) -> str | None:
    """Why its author's choice of types stands, if it does."""
    nodes = list(all_nodes(model.graph))
    if any(word in node.op_type for node in nodes for word in _QUANTISED):
        return "is quantised"
    facts = infer(model)
    working = [n for n in nodes if n.op_type in PRODUCTS] or [
        n for n in nodes if n.op_type not in (*MOVERS, "Cast", "Constant")
    ]
    dtypes = {facts.get(node.output[0], Fact()).dtype for node in working}
    return "computes in half precision" if dtypes & {np.dtype(np.float16), BFLOAT16} else None


def with_bfloat16_operators(model: Model) -> Model:
    """Raised before the rewrites, so that level `graph` checks that step too."""

    def raised(surgery: Surgery) -> onnx.ModelProto:
        if surgery.opset < _BFLOAT16_OPSET:
            raise OpsetTooOldError(_BFLOAT16_OPSET)
        return surgery.export()

    if has_own_types(model.proto):
        return model
    with suppress(ConversionError):  # then fewer operators have a half form, and the report says so
        return replace(model, proto=edit(model.proto, model.folder, raised))
    return model
