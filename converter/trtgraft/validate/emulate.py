"""Emulate a half-precision graph in ONNX Runtime: compute in FP32, and round each half tensor.

Left to itself, ONNX Runtime's CPU provider has no BF16, and computes FP16 chains in FP32, which
hides their overflow. The emulation does not know how a GPU's kernels accumulate or are fused.
"""

from collections.abc import Collection
from copy import deepcopy
from typing import Any

import numpy as np
import onnx
from onnx import helper

from trtgraft.graph.analysis.facts import Fact
from trtgraft.graph.analysis.flow import MOVERS
from trtgraft.graph.analysis.infer import Facts, infer
from trtgraft.graph.io.tidy import Names, tensor_names
from trtgraft.graph.protos import all_graphs, onnx_type
from trtgraft.rewrites.precision.operators import PRODUCTS

_FLOAT = onnx.TensorProto.FLOAT
_HALVES = (onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16)


def emulated(
    model: onnx.ModelProto, exact: bool = False, tf32: bool | Collection[str] = False
) -> tuple[onnx.ModelProto, dict[str, Any]]:
    """Return an FP32 copy of a model without functions, and the types of its half interface.

    With `exact`, nothing is rounded, which shows the values that the half tensors ought to hold.
    With `tf32`, the operands of the products that are left in FP32 are rounded too. It may
    name the products for which that is done.
    """
    facts, names = infer(_without_untyped_outputs(model)), Names(tensor_names(model.graph))
    types = {n: onnx_type(fact.dtype) for n, fact in facts.items() if fact.dtype is not None}
    halves = {name: kind for name, kind in types.items() if kind in _HALVES}
    result = deepcopy(model)

    def rounding(name: str, is_half_already: bool) -> tuple[str, list[onnx.NodeProto]]:
        """Return a name for the unrounded tensor, and the Casts that round it into `name`."""
        raw = narrow = names.fresh(name)
        casts = []
        if not is_half_already:
            narrow = names.fresh(name)
            casts.append(helper.make_node("Cast", [raw], [narrow], to=halves[name]))
        return raw, [*casts, helper.make_node("Cast", [narrow], [name], to=_FLOAT)]

    def shortening(node: onnx.NodeProto, index: int) -> list[onnx.NodeProto]:
        """Round one operand to 11 bits, by Veltkamp's split."""
        x, node.input[index] = node.input[index], names.fresh(node.input[index])
        factor, split, rest, short, lost = (names.fresh(x) for _ in range(5))
        value = onnx.numpy_helper.from_array(np.array(2**13 + 1, np.float32))
        return [
            helper.make_node("Constant", [], [factor], value=value),
            helper.make_node("Mul", [x, factor], [split]),
            helper.make_node("Sub", [split, x], [rest]),
            helper.make_node("Sub", [split, rest], [short]),
            helper.make_node("IsNaN", [short], [lost]),  # the split overflowed
            helper.make_node("Where", [lost, x, short], [node.input[index]]),
        ]

    for graph in reversed(list(all_graphs(result.graph))):  # bodies first: nodes are copied
        nodes: list[onnx.NodeProto] = []
        for tensor in (tensor for tensor in graph.initializer if tensor.name in halves):
            tensor.name, casts = rounding(tensor.name, True)
            nodes += casts
        for node in graph.node:
            casts = []
            is_chosen = tf32 if isinstance(tf32, bool) else node.name in tf32
            is_chosen = is_chosen and node.op_type in PRODUCTS and not _sums_nothing(node, facts)
            if is_chosen and types.get(node.input[0]) == _FLOAT:
                nodes += (new for i in range(len(node.input[:2])) for new in shortening(node, i))
            if node.op_type == "ConstantOfShape" and node.output[0] in halves:
                _fill_in_fp32(node)
            for index, name in enumerate(node.output):
                if name in halves and exact and node.op_type == "Cast":
                    node.ClearField("attribute")
                    node.attribute.append(helper.make_attribute("to", _FLOAT))
                elif name in halves and (
                    node.op_type == "Constant" or (not exact and node.op_type not in MOVERS)
                ):
                    node.output[index], more = rounding(name, node.op_type in ("Cast", "Constant"))
                    casts += more
            nodes += [node, *casts]
        del graph.node[:]
        graph.node.extend(nodes)
        for info in (*graph.input, *graph.output, *graph.value_info):
            if info.type.tensor_type.elem_type in _HALVES:
                info.type.tensor_type.elem_type = _FLOAT
    interface = (info.name for info in (*model.graph.input, *model.graph.output))
    return result, {name: facts[name].dtype for name in interface if name in halves}


def _sums_nothing(node: onnx.NodeProto, facts: Facts) -> bool:
    """TensorRT multiplies an outer product, such as a rotary embedding's angles, in full FP32."""
    shapes = [facts.get(name, Fact()).shape or () for name in node.input]
    return node.op_type == "MatMul" and (1,) in (shapes[0][-1:], shapes[1][-2:-1])


def _without_untyped_outputs(model: onnx.ModelProto) -> onnx.ModelProto:
    """Drop untyped outputs, which would hide the annotation that types a foreign node's result."""
    typed = deepcopy(model)
    typed.graph.ClearField("output")
    typed.graph.output.extend(info for info in model.graph.output if info.HasField("type"))
    return typed


def _fill_in_fp32(node: onnx.NodeProto) -> None:
    value = onnx.numpy_helper.to_array(node.attribute[0].t).astype("float32")
    node.attribute[0].t.CopyFrom(onnx.numpy_helper.from_array(value))
