"""Forms of an activation in half precision that cost less inside the product before it.

    gelu_by_tanh       Erf(x)  ->  Tanh(x * (1.128 + 0.101 * x * x))
    widen_activations  f(g(x))  ->  half(f(g(float(x))))

Erf takes as long as the product. The two GELUs differ by at most 5e-4, which is the step between
FP16's values just below 1. The product's kernel computes in FP32 in any case, and to round after
each step of an activation takes longer than the steps themselves.
"""

import math
from collections import defaultdict

import numpy as np

from trtgraft.graph.builder import Builder
from trtgraft.graph.formulas.storage_types import is_half
from trtgraft.graph.formulas.widen import Widener
from trtgraft.graph.surgery import Node, Surgery, op_of, past, walk
from trtgraft.rewrites.context import Outcome
from trtgraft.rewrites.program import Program, Settings
from trtgraft.rewrites.respell import respelled

_SLOPE = 2 / math.sqrt(math.pi)
_CUBIC = 2 * 0.044715 * _SLOPE
_CURVES = frozenset({"Erf", "Gelu", "Sigmoid", "Softplus", "Tanh"})
_STEPS = _CURVES | {"Add", "Sub", "Mul", "Div", "Pow"}
_LEAST_STEPS = 3  # The builder has a quick form of its own for x * Sigmoid(x).


def gelu_by_tanh(program: Program, settings: Settings) -> Program | None:
    """Computes Gelu and Erf by Tanh where they are in half precision."""
    surgery = Surgery(program.model, program.source.folder)
    return respelled(program, surgery, "speed", {"Gelu", "Erf"}, _approximated)


def _approximated(b: Builder) -> Outcome:
    x, why = b.input(0), "approximated by Tanh"
    if not is_half(x.dtype) or b.attribute("approximate") == "tanh":
        return None, ""
    if b.node.op == "Gelu":
        return b.Gelu(x, approximate="tanh"), why
    return b.Tanh(x * (x * x * _CUBIC + _SLOPE)), why


def widen_activations(program: Program, settings: Settings) -> Program | None:
    """Computes an activation of several steps in FP32, with no rounding between them."""
    surgery, widener = Surgery(program.model, program.source.folder), Widener(np.float32)
    names = {node.name for steps in _functions(surgery) if _is_long(steps) for node in steps}

    def widen(b: Builder) -> Outcome:
        if b.node.name not in names:
            return None, ""
        why = "computed in FP32, with the other steps of its activation"
        if b.node.op == "Sigmoid":  # The builder's own takes three times as long.
            logits = widener.wide(b, b.node.inputs[0])
            return widener.narrowed(b.Reciprocal(b.Exp(logits * -1) + 1), b.node.outputs[0]), why
        return widener.recompute(b), why

    return respelled(program, surgery, "speed", _STEPS, widen)


def _functions(surgery: Surgery) -> list[list[Node]]:
    """Group the steps in half precision that depend on one tensor, and otherwise on numbers."""
    sources, steps = dict[str, str](), defaultdict[str, list[Node]](list)
    for node in walk(surgery.graph):
        if op_of(node) not in _STEPS or not is_half(surgery.fact(node.outputs[0]).dtype):
            continue
        varying = (x for x in node.inputs if len(surgery.fact(past(x, "Cast")).entries) != 1)
        if len(found := {sources.get(x.name, x.name) for x in varying}) == 1:
            sources[node.outputs[0].name] = source = found.pop()
            steps[source].append(node)
    return [*steps.values()]


def _is_long(steps: list[Node]) -> bool:
    ops = {node.op for node in steps}
    return "Gelu" in ops or (len(steps) >= _LEAST_STEPS and not ops.isdisjoint(_CURVES))
