"""Make a graph fit to be a reference: known noise, and no operator that ONNX Runtime gets wrong."""

from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path

import numpy as np
import onnx

from trtgraft.core.arrays import is_float
from trtgraft.graph.builder import Builder, Replacement, Value
from trtgraft.graph.formulas.axes import along, full, known_size
from trtgraft.graph.opsets.retry import edit
from trtgraft.graph.ort import evaluate
from trtgraft.graph.protos import RANDOM_OPS, all_nodes
from trtgraft.graph.replace import replace_nodes
from trtgraft.graph.surgery import Surgery, op_of
from trtgraft.rewrites.lowering.layers.pooling import is_unsettled
from trtgraft.rewrites.lowering.random.distributions import SeededNoise, draw, draws
from trtgraft.rewrites.lowering.random.squares import Squares
from trtgraft.rewrites.noise_streams import streams_of
from trtgraft.validate.cpu_forms import interleaved_experts, unpacked_attention
from trtgraft.validate.oracle import OracleError

# By quantised product, which operands are its weights and their zero point.
_WEIGHTS_AND_ZERO = {
    "ConvInteger": (1, 3),
    "MatMulInteger": (1, 3),
    "QLinearConv": (3, 5),
    "QLinearMatMul": (3, 5),
    "com.microsoft.QGemm": (3, 5),
}
_UNSETTLED_POOL = (
    "ONNX Runtime and onnx.reference disagree on a dilated AveragePool with `ceil_mode` and "
    "`count_include_pad`; pad its input, so that it needs no `ceil_mode`"
)


class _PlainSquares(Squares):
    """The Squares generator with real bit shifts, which tests the engine's arithmetic version."""

    def high_word(self, x: Value) -> Value:
        return self.b.BitShift(x.to(np.uint64), 32, direction="RIGHT").to(np.int64)


def repaired(
    model: onnx.ModelProto, folder: Path, streams: Mapping[str, int] | None = None
) -> onnx.ModelProto:
    """Return the model with seeded noise, and without the nodes that ONNX Runtime gets wrong.

    A rewritten graph needs `streams`. Raises OracleError if there is no one right result."""
    faulty = RANDOM_OPS | {op.rpartition(".")[2] for op in _REPAIRS}
    if not any(node.op_type in faulty for node in all_nodes(model.graph)):
        return model

    def repair(surgery: Surgery) -> onnx.ModelProto:
        stream = streams or streams_of(surgery)

        def replace(b: Builder) -> Replacement:
            if draws(b.node, surgery):
                return draw(b, SeededNoise(_PlainSquares(b, stream[b.node.name])))
            return mend(b) if (mend := _REPAIRS.get(op_of(b.node))) else None

        return surgery.export() if replace_nodes(surgery, replace) else model

    return edit(model, folder, repair)


def _with_unsigned_weights(b: Builder) -> Value | None:
    operands = _unsigned_operands(b)
    return b.repeat(*operands) if operands else None


def _unsigned_operands(b: Builder) -> list[Value | None] | None:
    """On a CPU without VNNI, ONNX Runtime saturates in products of uint8 and int8."""
    weights, zero = _WEIGHTS_AND_ZERO[op_of(b.node)]
    if b.input(0).dtype != np.uint8 or b.input(weights).dtype != np.int8:
        return None
    operands = b.inputs()
    operands += [None] * (zero + 1 - len(operands))
    for index in (weights, zero):
        codes = operands[index] or b.constant(0, np.int8)
        operands[index] = (codes.to(np.int32) + 128).to(np.uint8)
    return operands


def _integer_conv(b: Builder) -> Value | None:
    """Subtract per-channel zero points, which ONNX Runtime rejects, by a second convolution."""
    x, weights, x_zero, zero = (_unsigned_operands(b) or [*b.inputs(), None, None])[:4]
    if not (weights and zero and weights.fact.shape) or zero.fact.shape in (None, (), (1,)):
        return _with_unsigned_weights(b)
    zeros = b.Expand(along(b, zero, 0, weights), b.shape(weights))
    return b.repeat(x, weights, x_zero) - b.repeat(x, zeros, x_zero)


def _with_a_whole_mask(b: Builder) -> list[Value] | None:
    """From opset 24, the keys past the end of a mask are masked. ONNX Runtime rejects that."""
    mask, operands = b.optional(3), b.inputs()
    if b.surgery.opset < 24 or not (mask and mask.fact.shape and b.optional(6)):
        return None
    missing = b.at_least(b.size(b.input(1), -2) - b.size(mask, -1), 0)
    if known_size(missing) == 0:
        return None
    shape = b.vector([b.shape(mask, range(b.rank(mask) - 1)), missing])
    fill = full(b, shape, -np.inf if is_float(mask.dtype) else 0, mask.dtype)
    operands[3] = b.Concat(mask, fill, axis=-1)
    return b.emit_like(b.surgery.proto_of(b.node), operands, len(b.node.outputs))


def _extreme_of_booleans(b: Builder) -> Value | None:
    """Reduce booleans as integers, since ONNX Runtime rejects an empty set of booleans."""
    if b.input(0).dtype != np.bool_:
        return None
    return b.repeat(b.input(0).to(np.int32), *b.inputs()[1:]) > 0


def _refuse_if_unsettled(b: Builder) -> None:
    if is_unsettled(b):
        raise OracleError(_UNSETTLED_POOL)


def _range_from_zero(b: Builder) -> Value | None:
    start = b.input(0)
    if start.dtype != np.int64 or not _miscounts_ranges():
        return None
    return b.Range(start * 0, b.input(1) - start, b.input(2)) + start


@cache
def _miscounts_ranges() -> bool:
    """Some releases, 1.30 among them, take a Range's length from its bounds as doubles."""
    node = onnx.helper.make_node("Range", ["start", "limit", "delta"], ["y"])
    result = evaluate(node, [np.array(bound) for bound in (2**60, 2**60 + 3, 1)], opset=11)
    return result is None or result[0].size != 3


def _extreme_by_comparing(b: Builder) -> Value | None:
    x, *others = b.inputs()
    if x is None or x.dtype != np.int64 or not _misorders_integers():
        return None
    for index, other in enumerate(others):
        is_floor = b.node.op == "Max" or (b.node.op, index) == ("Clip", 0)
        x = (b.at_least if is_floor else b.at_most)(x, other) if other else x
    return x if any(others) else None


@cache
def _misorders_integers() -> bool:
    """On some CPUs, 1.30 takes the low half of an int64 as signed in Max, Min and Clip."""
    node = onnx.helper.make_node("Max", ["a", "b"], ["y"])
    result = evaluate(node, [np.full(8, 1), np.full(8, 2**31)], opset=13)
    return result is None or result[0][0] == 1


_REPAIRS: dict[str, Callable[[Builder], Replacement]] = {
    **dict.fromkeys(_WEIGHTS_AND_ZERO, _with_unsigned_weights),
    **dict.fromkeys(("Clip", "Max", "Min"), _extreme_by_comparing),
    "Attention": _with_a_whole_mask,
    "AveragePool": _refuse_if_unsettled,
    "ConvInteger": _integer_conv,
    "com.microsoft.MoE": interleaved_experts,
    "com.microsoft.MultiHeadAttention": unpacked_attention,
    "Range": _range_from_zero,
    "ReduceMax": _extreme_of_booleans,
    "ReduceMin": _extreme_of_booleans,
}
