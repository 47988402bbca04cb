"""Which tensors of the types that TensorRT lacks are carried, and which it takes as they are."""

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
    """With those at the boundaries of its subgraphs, whose types must agree with its own."""
    inner = (tensor for body in node.subgraphs() for tensor in (*body.inputs, *body.outputs))
    return (tensor for tensor in (*node.inputs, *node.outputs, *inner) if tensor.name)


def carried_tensors(surgery: Surgery) -> dict[str, Any]:
    """Their types, by name. Tensors of one type that meet at a node move together.

    A constant is not among them, since each of its readers can have a copy of its own.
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
        for tensor in group:  # grows as it goes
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
        return True  # a plugin knows its own types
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
    """TensorRT takes bytes that are cast straight to float, and a carrier is 4 times larger."""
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
