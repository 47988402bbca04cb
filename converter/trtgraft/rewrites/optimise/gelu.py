"""Compute GELU by Tanh in half precision, since Erf takes as long as the product before it.

    Erf(x)  ->  Tanh(x * (1.128 + 0.101 * x * x))

The two GELUs differ by at most 5e-4, which is the step between FP16's values just below 1.
"""

import math

from trtgraft.graph.builder import Builder
from trtgraft.graph.formulas.storage_types import is_half
from trtgraft.graph.surgery import Surgery
from trtgraft.rewrites.context import Outcome
from trtgraft.rewrites.program import Program, Settings
from trtgraft.rewrites.respell import respelled

_SLOPE = 2 / math.sqrt(math.pi)
_CUBIC = 2 * 0.044715 * _SLOPE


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
