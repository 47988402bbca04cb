"""Keep TF32's rounding out of the products that feed a dynamic quantiser, which magnifies it.

    MatMul(a, b)  ->  MatMul([high a, high a, low a], [high b; low b; b])

A high part has 8 bits, so TF32 holds it exactly, and the result is about 300 times closer. It
moves the last bits, and with them some codes, so it comes after level `graph` has been judged.
"""

from pathlib import Path

import numpy as np
import onnx

from trtgraft.core.arrays import BFLOAT16
from trtgraft.graph.builder import Builder, Value
from trtgraft.graph.opsets.retry import edit
from trtgraft.graph.protos import reads_of
from trtgraft.graph.replace import replace_nodes
from trtgraft.graph.surgery import Surgery, op_of

_QUANTISERS = ("DynamicQuantizeLinear", "DynamicQuantizeMatMul", "DynamicQuantizeLSTM")


def sharpened(
    rewritten: onnx.ModelProto, original: onnx.ModelProto, folder: Path
) -> onnx.ModelProto:
    names = _products_before_quantisers(original.graph)
    if not names:
        return rewritten

    def sharpen(b: Builder) -> Value | None:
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

    def change(surgery: Surgery) -> onnx.ModelProto:
        replace_nodes(surgery, sharpen)
        return surgery.export()

    return edit(rewritten, folder, change)


def _products_before_quantisers(graph: onnx.GraphProto) -> set[str]:
    """Of two computed tensors, as in attention. Weights would be stored three times."""
    weights = {tensor.name for tensor in graph.initializer}
    feeding: set[str] = set()
    names = set()
    for node in reversed(graph.node):
        if node.op_type in _QUANTISERS or not feeding.isdisjoint(node.output):
            feeding.update(reads_of(node))
            if node.op_type == "MatMul" and weights.isdisjoint(node.input):
                names.add(node.name)
    return names
