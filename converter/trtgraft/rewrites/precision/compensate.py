"""Compensated products, which keep FP32's accuracy where TensorRT multiplies in TF32.

    MatMul(a, b)  ->  MatMul([high a, high a, low a], [high b; low b; b])

A high part has 8 bits, so TF32 holds it exactly, and the result is about 300 times closer. It
moves the last bits, and with them some codes, so it comes after level `graph` has been judged.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from trtgraft.core.arrays import BFLOAT16, Array
from trtgraft.graph.builder import Builder, Value
from trtgraft.graph.formulas.constants import weights
from trtgraft.graph.opsets.retry import edit
from trtgraft.graph.protos import reads_of
from trtgraft.graph.replace import replace_nodes
from trtgraft.graph.surgery import Surgery, op_of
from trtgraft.rewrites.program import Program, Settings

BILINEAR = frozenset({"MatMul", "Gemm", "Einsum", "Conv", "ConvTranspose"})

_QUANTISERS = ("DynamicQuantizeLinear", "DynamicQuantizeMatMul", "DynamicQuantizeLSTM")


def compensate_tf32_matmuls(program: Program, settings: Settings) -> Program | None:
    """Splits the operands of a product that feeds a dynamic quantiser, to undo TF32's rounding."""
    names = _products_before_quantisers(program.source.proto.graph)
    if not names or settings.recipe.precision == "fp32":
        return None

    def compensate(b: Builder) -> Value | None:
        return compensated(b) if b.node.name in names else None

    def change(surgery: Surgery) -> Program | None:
        changed = replace_nodes(surgery, compensate)
        return replace(program, model=surgery.export()) if changed else None

    return edit(program.model, program.source.folder, change)


def compensated(b: Builder) -> Value | None:
    """Return the compensated form of a product of two FP32 tensors, or None for another node."""
    if op_of(b.node) not in BILINEAR or len(b.node.inputs) < 2 or b.input(0).dtype != np.float32:
        return None
    left, right, *rest = b.input(0), b.input(1), *b.inputs()[2:]
    if op_of(b.node) == "Einsum" and rest:
        return None
    (high_left, low_left), (high_right, low_right) = _split(b, left), _split(b, right)
    if axes := _summed_axes(b):
        lefts = _joined(b, (high_left, high_left, low_left), axes[0])
        return b.repeat(lefts, _joined(b, (high_right, low_right, _part(b, right)), axes[1]), *rest)
    high_left, low_left, high_right, low_right = (
        weights(b, x) if isinstance(x, np.ndarray) else x
        for x in (high_left, low_left, high_right, low_right)
    )
    small = b.repeat(high_left, low_right) + b.repeat(low_left, right)
    return b.repeat(high_left, high_right, *rest) + small


def _part(b: Builder, x: Value) -> Value | Array:
    return x if (values := b.known(x)) is None else values


def _split(b: Builder, x: Value) -> tuple[Any, Any]:
    """Return the high and the low part: as arrays for weights, and otherwise as new tensors."""
    if (values := b.known(x)) is not None:
        return (high := values.astype(BFLOAT16).astype(np.float32)), values - high
    return (rounded := x.to(BFLOAT16).to(np.float32)), x - rounded


def _joined(b: Builder, parts: Sequence[Any], axis: int) -> Value:
    if isinstance(parts[0], np.ndarray):
        return weights(b, np.concatenate(parts, axis))
    return b.Concat(*parts, axis=axis)


def _summed_axes(b: Builder) -> tuple[int, int] | None:
    """Return the axis of each operand that the product sums over, if there is one such."""
    op = op_of(b.node)
    if op == "Gemm":
        return 1 - b.attribute("transA", 0), b.attribute("transB", 0)
    if op == "MatMul":
        return (-1, -2) if all(len(b.input(i).fact.shape or ()) > 1 for i in (0, 1)) else None
    return (1, int(op == "Conv")) if op != "Einsum" and b.attribute("group", 1) == 1 else None


def _products_before_quantisers(graph: onnx.GraphProto) -> set[str]:
    """Name the products of two computed tensors. Splitting a weight would store it three times."""
    stored = {tensor.name for tensor in graph.initializer}
    feeding: set[str] = set()
    names = set()
    for node in reversed(graph.node):
        if node.op_type in _QUANTISERS or not feeding.isdisjoint(node.output):
            feeding.update(reads_of(node))
            if node.op_type == "MatMul" and stored.isdisjoint(node.input):
                names.add(node.name)
    return names
