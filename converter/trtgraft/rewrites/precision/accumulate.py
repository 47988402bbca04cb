"""Have TensorRT add up the terms of an FP16 product in FP32.

    MatMul(x, w)  ->  half(MatMul(float(x), float(w)))

The builder takes the Casts as a choice of kernel, and the operands stay in FP16. Without them it
keeps a running sum in FP16. Fused attention then rounds its result again for each block of keys,
even a block that the mask hides, so its error grows with the size of a decoder's buffers.
"""

from collections.abc import Callable

import numpy as np

from trtgraft.graph.analysis.flow import MOVERS
from trtgraft.graph.builder import Builder, Value
from trtgraft.graph.surgery import Surgery, past, producer
from trtgraft.rewrites.context import Outcome
from trtgraft.rewrites.program import Program, Settings
from trtgraft.rewrites.respell import respelled

_PRODUCTS = frozenset({"MatMul", "Gemm", "Einsum"})  # A Conv in this form gets FP32 operands.


def accumulate_in_fp32(program: Program, settings: Settings) -> Program | None:
    """Keeps the running sums of FP16 matrix products, and so of attention, in FP32."""
    surgery = Surgery(program.model, program.source.folder)
    return respelled(program, surgery, "accumulate", _PRODUCTS, _widened)


def _widened(b: Builder) -> Outcome:
    is_quantised = any(producer(past(x, *MOVERS), "DequantizeLinear") for x in b.node.inputs)
    if b.input(0).dtype != np.float16 or is_quantised:
        return None, ""
    y = _as_matmul(b) if b.node.op == "Gemm" else _in_fp32(b.repeat, *map(b.value, b.node.inputs))
    return y, "accumulates in FP32"


def _in_fp32(product: Callable[..., Value], *operands: Value) -> Value:
    return product(*(x.to(np.float32) for x in operands)).to(np.float16)


def _as_matmul(b: Builder) -> Value:
    """The builder would give a Gemm its operands in FP32."""
    operands = (b.input(0), "transA"), (b.input(1), "transB")
    turned = (b.Transpose(x) if b.attribute(flag) else x for x, flag in operands)
    y = _times(b, "alpha", _in_fp32(b.MatMul, *turned))
    return y + _times(b, "beta", bias) if (bias := b.optional(2)) else y


def _times(b: Builder, factor: str, x: Value) -> Value:
    return x if b.attribute(factor, 1) == 1 else x * b.attribute(factor)
