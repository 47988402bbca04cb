"""Compute GELU by Tanh in half precision, since Erf takes as long as the product before it.

    Erf(x)  ->  Tanh(x * (1.128 + 0.101 * x * x))

The two GELUs differ by at most 5e-4, which is the step between FP16's values just below 1.
"""

import math
from dataclasses import replace

from trtgraft.core.report import Decision
from trtgraft.graph.builder import Builder, Value
from trtgraft.graph.formulas.storage_types import is_half
from trtgraft.graph.replace import replace_nodes
from trtgraft.graph.surgery import Surgery
from trtgraft.rewrites.program import Program, Settings

_SLOPE = 2 / math.sqrt(math.pi)
_CUBIC = 2 * 0.044715 * _SLOPE


def gelu_by_tanh(program: Program, settings: Settings) -> Program | None:
    """Computes Gelu and Erf by Tanh where they are in half precision."""
    decisions, surgery = [], Surgery(program.model, program.source.folder)

    def approximate(b: Builder) -> Value | None:
        x = b.input(0)
        if not is_half(x.dtype) or b.attribute("approximate") == "tanh":
            return None
        node = program.origins.get(b.node.name, b.node.name)
        decisions.append(Decision(node, b.node.op, "speed", "rewritten", "approximated by Tanh"))
        if b.node.op == "Gelu":
            return b.Gelu(x, approximate="tanh")
        return b.Tanh(x * (x * x * _CUBIC + _SLOPE))

    if not replace_nodes(surgery, approximate, ops={"Gelu", "Erf"}):
        return None
    return replace(program, model=surgery.export(), decisions=(*program.decisions, *decisions))
