"""Recognise the nodes that ONNX Runtime loads but computes wrongly."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

_SLIDING_OPS = ("AveragePool", "Conv", "LpPool", "MaxPool")
_MASKED_SCORES = 2  # as Attention's `qk_matmul_output_mode`


def ort_fault(node: onnx.NodeProto) -> str | None:
    op = node.op_type
    if op in _SLIDING_OPS and _is_dilated_to_the_same_size(node):
        return f"it pads a dilated {op} as if it were not dilated"
    if op == "MaxUnpool" and len(_attribute(node, "kernel_shape", ())) > 3:
        return "it unpools at most three axes"
    if op == "Attention" and _attribute(node, "qk_matmul_output_mode", 0) == _MASKED_SCORES:
        return "it shows masked scores as finite" if any(node.output[3:]) else None
    return None


def _is_dilated_to_the_same_size(node: onnx.NodeProto) -> bool:
    is_dilated = any(gap != 1 for gap in _attribute(node, "dilations", ()))
    return is_dilated and _attribute(node, "auto_pad", b"").startswith(b"SAME")


def with_explicit_pads(pool: onnx.NodeProto, shape: Sequence[int]) -> onnx.NodeProto:
    """Spell out a dilated pool's `auto_pad` for this input shape. Both libraries get it wrong."""
    if not _is_dilated_to_the_same_size(pool):
        return pool
    kernels, gaps = (np.array(_attribute(pool, name, ())) for name in ("kernel_shape", "dilations"))
    last_start = (np.array(shape[2:]) - 1) % _attribute(pool, "strides", 1)  # from the end
    total = np.maximum((kernels - 1) * gaps - last_start, 0)
    before = (total + (_attribute(pool, "auto_pad", b"") == b"SAME_LOWER")) // 2
    pads = np.concatenate([before, total - before]).tolist()
    padded = onnx.helper.make_node(pool.op_type, pool.input, pool.output, pads=pads)
    replaced = ("auto_pad", "ceil_mode", "pads")
    padded.attribute.extend(a for a in pool.attribute if a.name not in replaced)
    return padded


def loses_updates_in_threads(node: onnx.NodeProto) -> bool:
    """Tell whether ONNX Runtime's threads would race on this node's repeated indices."""
    return node.op_type == "ScatterND" and _attribute(node, "reduction", b"none") != b"none"


def _attribute(node: onnx.NodeProto, name: str, default: Any) -> Any:
    values = (onnx.helper.get_attribute_value(a) for a in node.attribute if a.name == name)
    return next(values, default)
