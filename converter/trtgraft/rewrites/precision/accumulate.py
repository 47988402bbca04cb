"""Have TensorRT add up the terms of an FP16 product in FP32.

    MatMul(x, w)  ->  half(MatMul(float(x), float(w)))

The builder takes the Casts as a choice of kernel, and the operands stay in FP16. Without them it
keeps a running sum in FP16. Fused attention then rounds its result again for each block of keys,
even a block that the mask hides, so its error grows with the size of a decoder's buffers.
"""

from collections.abc import Callable

import numpy as np

from trtgraft.core.errors import ConversionError
from trtgraft.graph.analysis.flow import MOVERS
from trtgraft.graph.builder import Builder, Value
from trtgraft.graph.opsets.retry import edit
from trtgraft.graph.surgery import Surgery, past, producer
from trtgraft.rewrites.context import Outcome
from trtgraft.rewrites.program import Program, Settings
from trtgraft.rewrites.respell import respelled

_PRODUCTS = frozenset({"MatMul", "Gemm", "Einsum"})  # A Conv in this form gets FP32 operands.


def accumulate_in_fp32(program: Program, settings: Settings) -> Program | None:
    """Keeps the running sums of FP16 matrix products, and so of attention, in FP32."""

    def change(surgery: Surgery) -> Program | None:
        return respelled(program, surgery, "accumulate", _PRODUCTS, _widened)

    try:
        return edit(program.model, program.source.folder, change)
    except ConversionError:  # The graph is too old, and cannot be raised.
        return None


def _widened(b: Builder) -> Outcome:
    is_quantised = any(producer(past(x, *MOVERS), "DequantizeLinear") for x in b.node.inputs)
    # The builder would store FP32 weights for a longer Einsum, and for a factor that is in FP32.
    is_plain = b.attribute("alpha", 1) == 1 and (b.node.op != "Einsum" or len(b.node.inputs) == 2)
    if b.input(0).dtype != np.float16 or is_quantised or not is_plain:
        return None, ""
    y = _as_matmul(b) if b.node.op == "Gemm" else _in_fp32(b.repeat, *map(b.value, b.node.inputs))
    return y, "accumulates in FP32"


def _in_fp32(product: Callable[..., Value], *operands: Value) -> Value:
    return product(*(x.to(np.float32) for x in operands)).to(np.float16)


def _as_matmul(b: Builder) -> Value:
    """The builder would give a Gemm its operands in FP32."""
    operands = (b.input(0), "transA"), (b.input(1), "transB")
    turned = (b.Transpose(x) if b.attribute(flag) else x for x, flag in operands)
    y, beta = _in_fp32(b.MatMul, *turned), b.attribute("beta", 1)
    return y + (bias if beta == 1 else bias * beta) if (bias := b.optional(2)) else y
