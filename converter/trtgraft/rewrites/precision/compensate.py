"""Keep TF32's rounding out of the products that feed a dynamic quantiser, which magnifies it.

    MatMul(a, b)  ->  MatMul([high a, high a, low a], [high b; low b; b])

A high part has 8 bits, so TF32 holds it exactly, and the result is about 300 times closer. It
moves the last bits, and with them some codes, so it comes after level `graph` has been judged.
"""

from dataclasses import replace

import numpy as np
import onnx

from trtgraft.core.arrays import BFLOAT16
from trtgraft.graph.builder import Builder, Value
from trtgraft.graph.opsets.retry import edit
from trtgraft.graph.protos import reads_of
from trtgraft.graph.replace import replace_nodes
from trtgraft.graph.surgery import Surgery, op_of
from trtgraft.rewrites.program import Program, Settings

_QUANTISERS = ("DynamicQuantizeLinear", "DynamicQuantizeMatMul", "DynamicQuantizeLSTM")


def compensate_tf32_matmuls(program: Program, settings: Settings) -> Program | None:
    """Splits the operands of a product that feeds a dynamic quantiser, to undo TF32's rounding."""
    names = _products_before_quantisers(program.source.proto.graph)
    if not names or settings.recipe.precision == "fp32":
        return None

    def compensate(b: Builder) -> Value | None:
        if b.node.name not in names or op_of(b.node) != "MatMul":
            return None
        left, right = b.input(0), b.input(1)
        if left.dtype != np.float32 or min(len(x.fact.shape or ()) for x in (left, right)) < 2:
            return None
        high_left, high_right = (x.to(BFLOAT16).to(np.float32) for x in (left, right))
        return b.MatMul(
            b.Concat(high_left, high_left, left - high_left, axis=-1),
            b.Concat(high_right, right - high_right, right, axis=-2),
        )

    def change(surgery: Surgery) -> Program | None:
        changed = replace_nodes(surgery, compensate)
        return replace(program, model=surgery.export()) if changed else None

    return edit(program.model, program.source.folder, change)


def _products_before_quantisers(graph: onnx.GraphProto) -> set[str]:
    """Name the products of two computed tensors. Splitting a weight would store it three times."""
    weights = {tensor.name for tensor in graph.initializer}
    feeding: set[str] = set()
    names = set()
    for node in reversed(graph.node):
        if node.op_type in _QUANTISERS or not feeding.isdisjoint(node.output):
            feeding.update(reads_of(node))
            if node.op_type == "MatMul" and weights.isdisjoint(node.input):
                names.add(node.name)
    return names
