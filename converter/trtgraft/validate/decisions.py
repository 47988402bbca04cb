"""Find a model's decisions, and make a form of it that takes them on values that are fed in.

A decision is a node whose result jumps when its operand crosses a threshold, such as a TopK or a
quantiser. Rounding within any limit can flip one, and all that follows it then differs.
"""

from copy import deepcopy
from pathlib import Path

import onnx
from onnx.helper import make_node

from trtgraft.core.arrays import is_float
from trtgraft.graph.analysis.facts import Fact
from trtgraft.graph.builder import Builder, Value
from trtgraft.graph.io.tidy import Names, tensor_names
from trtgraft.graph.opsets.retry import edit
from trtgraft.graph.parts.wiring import Wiring
from trtgraft.graph.protos import all_nodes, subgraphs_of
from trtgraft.graph.replace import replace_nodes
from trtgraft.graph.surgery import Surgery

_DECIDING = frozenset(
    {"ArgMax", "ArgMin", "Hardmax", "NonMaxSuppression", "NonZero", "Unique"}
    | {"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Sign"}
    | {"Ceil", "Floor", "Round", "QuantizeLinear", "ThresholdedRelu", "Shrink"}
)
# Vendors' operators of the same kinds have one of these in their names.
_DECIDING_WORDS = ("topk", "nms", "dynamicquantize")


def decision_operands(wiring: Wiring) -> dict[int, list[str]]:
    """Return, by the index of each deciding node, the float tensors that it decides on.

    A node with subgraphs counts as one decision if it holds any, on all that it reads.
    """
    data = {name for name in wiring.data_tensors() if _holds_floats(wiring.facts[name])}
    angles = {name for node in wiring.nodes if node.op_type == "Atan" for name in node.input}
    found = {}
    for index, node in enumerate(wiring.nodes):
        inner = (each for body in subgraphs_of(node) for each in all_nodes(body))
        # The quotient in an atan2 is the phase of a point, which jumps near the origin.
        is_phase = node.op_type == "Div" and node.output[0] in angles
        if is_phase or any(map(_decides, (node, *inner))):
            found[index] = [name for name in wiring.reads[index] if name in data]
    return {index: names for index, names in found.items() if names}


def _holds_floats(fact: Fact) -> bool:
    return fact.dtype is not None and is_float(fact.dtype)


def _decides(node: onnx.NodeProto) -> bool:
    settings = {each.name: each for each in node.attribute}
    if node.op_type == "Cast":
        return not is_float(onnx.helper.tensor_dtype_to_np_dtype(settings["to"].i))
    if node.op_type == "MaxPool":
        return len(node.output) > 1
    if node.op_type == "GridSample":
        return "mode" in settings and settings["mode"].s == b"nearest"
    return node.op_type in _DECIDING or any(w in node.op_type.lower() for w in _DECIDING_WORDS)


def deciding_on_fed(
    wiring: Wiring, operands: dict[int, list[str]], folder: Path
) -> tuple[onnx.ModelProto, dict[str, str]]:
    """Return a model whose decisions read new inputs, and the name of the input for each operand.

    Only the decisions read them: every other node keeps the model's own values. The model also
    outputs its own value of each operand. An input is flat, and an empty one changes nothing.
    """
    shown = list(dict.fromkeys(name for names in operands.values() for name in names))
    model, names = wiring.showing(shown), Names(tensor_names(wiring.model.graph))
    inputs = {name: names.fresh(f"{name} as fed") for name in shown}
    spliced = {name: names.fresh(f"{name} as decided on") for name in shown}
    nodes = []
    for index, node in enumerate(map(deepcopy, wiring.nodes)):
        renamed = {name: spliced[name] for name in operands.get(index, ())}
        for each in (node, *(n for body in subgraphs_of(node) for n in all_nodes(body))):
            each.input[:] = [renamed.get(name, name) for name in each.input]
        # A Sum holds the place of each splice, until the editor writes its formula.
        made = (name for name in node.output if name in inputs)
        nodes += [node, *(make_node("Sum", [n, inputs[n]], [spliced[n]], spliced[n]) for n in made)]
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    for name, fed in inputs.items():
        model.graph.input.add(name=fed, type=Fact(wiring.facts[name].dtype, (None,)).type_proto())

    def write_splices(surgery: Surgery) -> onnx.ModelProto:
        places = set(spliced.values())
        replace_nodes(surgery, lambda b: _splice(b) if b.node.name in places else None, ops={"Sum"})
        return surgery.export()

    return edit(model, folder, write_splices), inputs


def _splice(b: Builder) -> Value:
    """Give the fed values the shape of the model's own, which also fill in any that are missing."""
    own, flat = b.input(0), b.reshape(b.input(0), [-1])
    taken = b.Slice(b.Concat(b.input(1), flat, axis=0), b.vector([0]), b.Shape(flat))
    return b.reshape(taken, [b.Shape(own)])
