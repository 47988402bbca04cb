"""The FP8 pair that Model Optimizer and Transformer Engine write for opsets before FP8 existed.

TRT_FP8QuantizeLinear(x, scale)  ->  QuantizeLinear(x, scale, an FP8 zero)
"""

import ml_dtypes
import numpy as np

from trtgraft.graph.builder import Builder, CannotLowerError
from trtgraft.graph.opsets.versions import OpsetTooOldError
from trtgraft.rewrites.context import Outcome
from trtgraft.rewrites.lowering.vendors.names import in_any_domain
from trtgraft.rewrites.lowering.vendors.references import layers as references
from trtgraft.rewrites.rule import Rule, always

_FP8 = np.dtype(ml_dtypes.float8_e4m3fn)
_FP8_OPSET = 19


def _lower(b: Builder) -> Outcome:
    if b.surgery.opset < _FP8_OPSET:
        raise OpsetTooOldError(_FP8_OPSET)
    x, scale, op = b.input(0), b.input(1), b.node.op.removeprefix("TRT_FP8")
    if scale.fact.static_shape in ((), (1,)):
        scale = b.scalar(scale)
    if scale.fact.static_shape is None or (op == "DequantizeLinear" and x.dtype != _FP8):
        raise CannotLowerError(
            "its codes or its scale are of an unknown form", "export at opset 19"
        )
    if op == "QuantizeLinear":  # Exporters declare the codes as bytes or as floats.
        b.surgery.retype(b.node.outputs[0].name, _FP8)
        x = x.to(scale.dtype)
    zero = b.constant(np.zeros(scale.fact.static_shape), _FP8)
    return b.emit(op, x, scale, zero, axis=b.attribute("axis")), "the standard operator, in FP8"


RULES = tuple(
    Rule("plugin-fp8", in_any_domain(op), "The standard pair.", _lower, always, reference=reference)
    for op, reference in (
        ("TRT_FP8QuantizeLinear", references.quantise_fp8),
        ("TRT_FP8DequantizeLinear", references.dequantise_fp8),
    )
)
