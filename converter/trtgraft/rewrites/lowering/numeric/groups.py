"""Decide which tensors need a wider storage type, and which TensorRT can take as they are."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from trtgraft.graph.analysis.flow import MOVERS
from trtgraft.graph.formulas.constants import is_constant
from trtgraft.graph.formulas.storage_types import CARRIERS
from trtgraft.graph.protos import numpy_type
from trtgraft.graph.surgery import Node, Surgery, Tensor, op_of, walk
from trtgraft.rewrites.lowering.numeric.quantised.linear import ACTIVATION_TYPES, PAIR, WEIGHT_TYPES


def tensors_of(node: Node) -> Iterator[Tensor]:
    """Yield a node's inputs and outputs, and those of its subgraphs, whose types must agree."""
    inner = (tensor for body in node.subgraphs() for tensor in (*body.inputs, *body.outputs))
    return (tensor for tensor in (*node.inputs, *node.outputs, *inner) if tensor.name)


def carried_tensors(surgery: Surgery) -> dict[str, Any]:
    """Return the original type of each tensor that needs a storage type, by name.

    Tensors of one type that meet at a node change together. Constants are copied separately.
    """
    touching: dict[str, list[Node]] = defaultdict(list)
    waiting = {t.name: t for t in surgery.graph.inputs if surgery.fact(t).dtype in CARRIERS}
    for node in walk(surgery.graph):
        for tensor in tensors_of(node):
            if surgery.fact(tensor).dtype in CARRIERS and not _is_weights(tensor, surgery):
                touching[tensor.name].append(node)
                waiting[tensor.name] = tensor
    carried = {}
    while waiting:
        group = [waiting.popitem()[1]]
        dtype = surgery.fact(group[0]).dtype
        for tensor in group:  # The list grows during the loop.
            group += [
                waiting.pop(other.name)
                for node in touching[tensor.name]
                for other in tensors_of(node)
                if other.name in waiting and surgery.fact(other).dtype == dtype
            ]
        users = [node for tensor in group for node in touching[tensor.name]]
        if not _stays(group, users, surgery):
            carried.update({tensor.name: dtype for tensor in group})
    return carried


def _is_weights(tensor: Tensor, surgery: Surgery) -> bool:
    if not tensor.inputs:
        return is_constant(tensor)
    return is_constant(tensor) and all(op_of(node) in PAIR for node in tensor.outputs)


def _stays(group: list[Tensor], users: list[Node], surgery: Surgery) -> bool:
    dtype = surgery.fact(group[0]).dtype
    if dtype != np.float64 and any(op_of(node) != node.op for node in users):
        return True  # A plugin declares its own types.
    return _is_quantised(group, users, surgery) or _is_image_input(group, users, surgery)


def _is_quantised(group: list[Tensor], users: list[Node], surgery: Surgery) -> bool:
    dtype = surgery.fact(group[0]).dtype
    pairs = [node for node in users if op_of(node) in PAIR]
    if dtype == np.int8:
        moves = (op_of(n) in MOVERS and not is_constant(n.inputs[0]) for n in users)
        return bool(pairs) and sum(moves) + len(pairs) == len(users)
    outer = {tensor.name for tensor in (*surgery.graph.inputs, *surgery.graph.outputs)}
    of_weights = all(is_constant(n.inputs[0]) for n in pairs if n.op == "QuantizeLinear")
    return (
        dtype in (WEIGHT_TYPES if of_weights else ACTIVATION_TYPES)
        and len(pairs) == len(users)
        and outer.isdisjoint(tensor.name for tensor in group)
    )


def _is_image_input(group: list[Tensor], users: list[Node], surgery: Surgery) -> bool:
    """Is this an input of bytes that is only cast to float? TensorRT takes that unchanged."""
    return (
        len(group) == 1
        and any(group[0] is tensor for tensor in surgery.graph.inputs)
        and not any(group[0] is tensor for tensor in surgery.graph.outputs)
        and surgery.fact(group[0]).dtype in (np.uint8, np.int8)
        and bool(users)
        and all(
            node.op == "Cast" and numpy_type(node.attrs["to"]) in (np.float32, np.float16)
            for node in users
        )
    )
