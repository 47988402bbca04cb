"""The LSTM that dynamic quantisation leaves, which quantises its state again at every step.

DynamicQuantizeLSTM(x, w, r)  ->  a Loop over quantised(x) @ w, adding quantised(h) @ r

ONNX Runtime gives the state one scale for each thread's rows. Here each row has its own.
"""

import numpy as np
import onnx

from trtgraft.graph.analysis.facts import Fact
from trtgraft.graph.builder import Builder, CannotLowerError, Value
from trtgraft.graph.formulas.constants import weights
from trtgraft.graph.formulas.control_flow import LOOP_INPUTS, subgraph, with_graphs
from trtgraft.rewrites.context import Outcome
from trtgraft.rewrites.lowering.numeric.quantised.codes import IN_FLOAT, centred
from trtgraft.rewrites.lowering.numeric.quantised.linear import dynamic_codes
from trtgraft.rewrites.rule import Rule

_LENGTHS, _PEEPHOLES = 4, 7
_OPTIONS = ("activation_alpha", "activation_beta", "clip", "input_forget")
_USUAL_ACTIVATIONS = ["sigmoid", "tanh", "tanh"]
_DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


def _matrix(b: Builder, index: int, side: int) -> tuple[Value, Value]:
    """Return one direction's weights as codes less their zero point, and their scale."""
    codes, scale, zero = (
        weights(b, np.asarray(b.needs_constant(b.input(n), "weights")[side]))
        for n in (index, 6 + 2 * index, 7 + 2 * index)
    )
    return centred(b, codes, zero), scale


def _product(b: Builder, x: Value, matrix: tuple[Value, Value], by_row: bool = False) -> Value:
    codes, scale, zero = dynamic_codes(b, x, by_row)
    return b.MatMul(centred(b, codes, zero), matrix[0]) * (scale * matrix[1])


def _one_way(b: Builder, side: int, backwards: bool) -> list[Value]:
    x, size, which = b.input(0), b.attribute("hidden_size"), b.constant(side, np.int64)
    given, recurrence = _product(b, x, _matrix(b, 1, side)), _matrix(b, 2, side)
    if bias := b.optional(3):
        bias = b.Gather(bias, which)
        given = given + (b.slice(bias, 0, 0, 4 * size) + b.slice(bias, 0, 4 * size, 8 * size))
    given = _reversed(b, given) if backwards else given
    zeros = b.Expand(b.constant(0, np.float32), b.vector([b.size(x, 1), size]))
    initial = [b.Gather(state, which) if (state := b.optional(n)) else zeros for n in (5, 6)]

    def step(time: Value, go_on: Value, h: Value, c: Value) -> list[Value]:
        gates = b.Gather(given, time) + _product(b, h, recurrence, by_row=True)
        i, o, f, g = (b.slice(gates, 1, n * size, (n + 1) * size) for n in range(4))
        c = b.Sigmoid(f) * c + b.Sigmoid(i) * b.Tanh(g)
        h = b.Sigmoid(o) * b.Tanh(c)
        return [b.constant(True), h, c, h]

    steps, batch, _ = x.fact.shape or (None,) * 3
    states = [Fact(x.dtype, (batch, size))] * 2
    body = subgraph(b, [*LOOP_INPUTS, *states], step)
    operands = [b.scalar(b.size(x, 0)), None, *initial]
    results = [*states, Fact(x.dtype, (steps, batch, size))]
    h, c, y = with_graphs(b, onnx.NodeProto(op_type="Loop"), operands, {"body": body}, results)
    y = _reversed(b, y) if backwards else y
    return [b.unsqueeze(y, 1), b.unsqueeze(h, 0), b.unsqueeze(c, 0)]


def _reversed(b: Builder, x: Value) -> Value:
    return b.Gather(x, b.size(x, 0) - 1 - b.arange(b.size(x, 0)))


def _lower(b: Builder) -> Outcome:
    sides = _DIRECTIONS[b.attribute("direction", "forward")]
    activations = [name.lower() for name in b.attribute("activations", [])]
    if (
        b.optional(_LENGTHS)
        or b.optional(_PEEPHOLES)
        or any(map(b.attribute, _OPTIONS))
        or activations not in ([], _USUAL_ACTIVATIONS * len(sides))
    ):
        raise CannotLowerError(
            "it has lengths, peepholes, a clip or unusual gates; leave LSTM out of the quantisation"
        )
    results = zip(*(_one_way(b, *side) for side in enumerate(sides)), strict=True)
    joined = [b.Concat(*both, axis=int(index == 0)) for index, both in enumerate(results)]
    return joined, f"a loop, {IN_FLOAT}"


RULES = (
    Rule(
        "quantised-lstm",
        {"com.microsoft.DynamicQuantizeLSTM"},
        "A loop that quantises its state at each step.",
        _lower,
    ),
)
