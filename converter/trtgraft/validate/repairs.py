"""Make a graph fit to be a reference: known noise, and no operator that ONNX Runtime gets wrong."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path

import numpy as np
import onnx

from trtgraft.graph.builder import Builder, Replacement, Value
from trtgraft.graph.edit import edit
from trtgraft.graph.evaluate import evaluate
from trtgraft.graph.protos import RANDOM_OPS, all_nodes
from trtgraft.graph.replace import replace_nodes
from trtgraft.graph.surgery import Surgery, op_of
from trtgraft.rewrites.distributions import SeededNoise, draw, draws
from trtgraft.rewrites.squares import Squares
from trtgraft.rewrites.streams import streams_of

# By quantised product, which operands are its weights and their zero point.
_WEIGHTS_AND_ZERO = {
    "ConvInteger": (1, 3),
    "MatMulInteger": (1, 3),
    "QLinearConv": (3, 5),
    "QLinearMatMul": (3, 5),
    "com.microsoft.QGemm": (3, 5),
}


class _PlainSquares(Squares):
    """With real shifts, as published, which puts the engine's arithmetic stand-in to the test."""

    def high_word(self, x: Value) -> Value:
        return self.b.BitShift(x.to(np.uint64), 32, direction="RIGHT").to(np.int64)


def repaired(
    model: onnx.ModelProto, folder: Path, streams: Mapping[str, int] | None = None
) -> onnx.ModelProto:
    """`streams` is for a rewritten graph, whose random nodes are no longer in their places."""
    faulty = RANDOM_OPS | {"Range"} if _miscounts_ranges() else RANDOM_OPS
    faulty |= {op.rpartition(".")[2] for op in _WEIGHTS_AND_ZERO}
    if not any(node.op_type in faulty for node in all_nodes(model.graph)):
        return model

    def repair(surgery: Surgery) -> onnx.ModelProto:
        stream = streams or streams_of(surgery)

        def replace(b: Builder) -> Replacement:
            if draws(b.node, surgery):
                return draw(b, SeededNoise(_PlainSquares(b, stream[b.node.name])))
            if op_of(b.node) == "Range" and "Range" in faulty and b.input(0).dtype == np.int64:
                start = b.input(0)
                return b.Range(start * 0, b.input(1) - start, b.input(2)) + start
            return _with_unsigned_weights(b) if op_of(b.node) in _WEIGHTS_AND_ZERO else None

        replace_nodes(surgery, replace)
        return surgery.export()

    return edit(model, folder, repair)


def _with_unsigned_weights(b: Builder) -> Value | None:
    """On a CPU without VNNI, ONNX Runtime saturates in products of uint8 and int8."""
    weights, zero = _WEIGHTS_AND_ZERO[op_of(b.node)]
    if b.input(0).dtype != np.uint8 or b.input(weights).dtype != np.int8:
        return None
    operands = b.inputs()
    operands += [None] * (zero + 1 - len(operands))
    for index in (weights, zero):
        codes = operands[index] or b.constant(0, np.int8)
        operands[index] = (codes.to(np.int32) + 128).to(np.uint8)
    return b.repeat(*operands)


@cache
def _miscounts_ranges() -> bool:
    """Some releases, 1.30 among them, take a Range's length from its bounds as doubles."""
    node = onnx.helper.make_node("Range", ["start", "limit", "delta"], ["y"])
    result = evaluate(node, [np.array(bound) for bound in (2**60, 2**60 + 3, 1)], opset=11)
    return result is None or result[0].size != 3
