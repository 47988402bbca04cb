"""Rearrange the operands of a node that ONNX Runtime's CPU provider takes in only one layout."""

import onnx

from trtgraft.graph.builder import Builder, Value
from trtgraft.graph.formulas.axes import product


def unpacked_attention(b: Builder) -> list[Value] | None:
    """Give MultiHeadAttention its query, key and value apart."""
    first = 1 if b.optional(1) else 0
    packed, operands = b.input(first), [*b.inputs(), None, None]
    if len(packed.fact.shape or ()) != 5:
        return None
    for index in range(first, 3):
        part = b.Gather(packed, b.constant(index - first, "i8"), axis=3)
        operands[index] = b.Reshape(part, [0, 0, -1])
    return b.emit_like(b.surgery.proto_of(b.node), operands, len(b.node.outputs))


def interleaved_experts(b: Builder) -> Value | None:
    """Give a gated MoE one first layer, in which gate and linear rows alternate."""
    kind, is_apart = b.attribute("activation_type"), b.optional(6) is not None
    if not (is_apart and kind in ("silu", "swiglu")) and (
        kind != "swiglu" or b.attribute("swiglu_fusion") != 2
    ):
        return None

    def interleaved(gate: Value | None, linear: Value | None) -> Value | None:
        if is_apart and (either := gate or linear):
            gate = b.Concat(gate or either * 0, linear or either * 0, axis=1)
        if gate is None:
            return None
        halves = b.reshape(gate, [b.size(gate, 0), 2, -1, product(b, gate, range(2, b.rank(gate)))])
        return b.reshape(b.Transpose(halves, perm=[0, 2, 1, 3]), [b.shape(gate)])

    kept = ("k", "normalize_routing_weights", "use_sparse_mixer")
    attributes = b.surgery.proto_of(b.node).attribute
    given = {a.name: b.attribute(a.name) for a in attributes if kind == "swiglu" or a.name in kept}
    given |= {"activation_type": "swiglu", "swiglu_fusion": 1}
    like = onnx.helper.make_node("MoE", [], [], domain="com.microsoft", **given)
    first = [interleaved(b.optional(index), b.optional(index + 4)) for index in (2, 3)]
    return b.repeat(b.input(0), b.input(1), *first, b.input(4), b.optional(5), like=like)
