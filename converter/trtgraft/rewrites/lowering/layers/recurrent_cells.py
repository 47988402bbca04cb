"""RNN, GRU and LSTM step by step, for fixed lengths that the parser cannot loop over."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from trtgraft.graph.builder import Builder, CannotLowerError, Value
from trtgraft.graph.formulas.axes import column, full

# The parameters that each activation takes, and their defaults.
DEFAULTS: dict[str, dict[str, float]] = {
    "Relu": {},
    "Tanh": {},
    "Sigmoid": {},
    "Softsign": {},
    "Softplus": {},
    "Affine": {"alpha": 1.0, "beta": 0.0},
    "ScaledTanh": {"alpha": 1.0, "beta": 1.0},
    "HardSigmoid": {"alpha": 0.2, "beta": 0.5},
    "LeakyRelu": {"alpha": 0.01},
    "ThresholdedRelu": {"alpha": 1.0},
    "Elu": {"alpha": 1.0},
}
_USUAL = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}


@dataclass(frozen=True)
class Activation:
    """A gate's activation function: its ONNX name, and its alpha and beta if it has them."""

    name: str
    parameters: dict[str, float]

    def __call__(self, x: Value) -> Value:
        b, given = x.builder, self.parameters
        if self.name == "Affine":
            return x * given["alpha"] + given["beta"]
        if self.name == "ScaledTanh":
            return b.Tanh(x * given["beta"]) * given["alpha"]
        return b.emit(self.name, x, **given)


def directions(b: Builder) -> list[str]:
    direction = b.attribute("direction", "forward")
    return ["forward", "reverse"] if direction == "bidirectional" else [direction]


def activations(b: Builder) -> list[list[Activation]]:
    """Return each direction's activations. Alphas and betas go in order to those that use one."""
    each, count = len(_USUAL[b.node.op]), len(directions(b))
    spelt = {name.lower(): name for name in DEFAULTS}
    texts = (b.attribute("activations") or _USUAL[b.node.op] * count)[: each * count]
    if len(texts) < each * count or not all(text.lower() in spelt for text in texts):
        raise CannotLowerError(f"it needs {each * count} of ONNX's activations, not {texts}")
    found = [Activation(spelt[text.lower()], dict(DEFAULTS[spelt[text.lower()]])) for text in texts]
    for key in ("alpha", "beta"):
        values = b.attribute(f"activation_{key}", [])
        by_place = b.node.op == "RNN" and len(values) >= count  # This follows ONNX Runtime.
        takers = [a for a in found if by_place or key in a.parameters]
        for activation, value in zip(takers, values, strict=False):
            if key in activation.parameters:
                activation.parameters[key] = value
    return [found[start : start + each] for start in range(0, len(found), each)]


class _Cell:
    """The weights of one direction, with a method for one time step of each operator."""

    def __init__(self, b: Builder, inputs: Sequence[Value | None], acts: list[Activation]) -> None:
        x, w, r, bias = inputs[:4]
        assert x and w and r
        self.b, self.acts, self.r = b, acts, b.Transpose(b.squeeze(r, 0))
        self.width = b.size(r, 2)
        self.peepholes = inputs[7] if len(inputs) > 7 else None
        self.driven = b.MatMul(x, b.Transpose(b.squeeze(w, 0)))
        self.bias: Value | None = None
        if bias:
            gates = b.size(r, 1)
            self.driven = self.driven + b.slice(bias, 1, 0, gates)
            self.bias = b.slice(bias, 1, gates, gates * 2)

    def gate(self, joined: Value, index: int) -> Value:
        return self.b.slice(joined, 1, self.width * index, self.width * (index + 1))

    def recur(self, h: Value, index: int) -> Value:
        product = self.b.MatMul(h, self.gate(self.r, index))
        return product + self.gate(self.bias, index) if self.bias else product

    def act(self, index: int, x: Value) -> Value:
        clip = self.b.attribute("clip")
        return self.acts[index](x if clip is None else self.b.Clip(x, -clip, clip))

    def rnn(self, x: Value, h: Value) -> list[Value]:
        return [self.act(0, x + self.recur(h, 0))]

    def gru(self, x: Value, h: Value) -> list[Value]:
        update, reset = (self.act(0, self.gate(x, i) + self.recur(h, i)) for i in (0, 1))
        linear_first = self.b.attribute("linear_before_reset", 0)
        recalled = reset * self.recur(h, 2) if linear_first else self.recur(reset * h, 2)
        return [(1 - update) * self.act(1, self.gate(x, 2) + recalled) + update * h]

    def lstm(self, x: Value, h: Value, c: Value) -> list[Value]:
        def opening(index: int, cell: Value) -> Value:
            total = self.gate(x, index) + self.recur(h, index)
            if self.peepholes:
                total = total + self.gate(self.peepholes, index) * cell
            return self.act(0, total)

        take = opening(0, c)
        keep = 1 - take if self.b.attribute("input_forget", 0) else opening(2, c)
        c = keep * c + take * self.act(1, self.gate(x, 3) + self.recur(h, 3))
        return [opening(1, c) * self.acts[2](c), c]


def unrolled(
    b: Builder, inputs: Sequence[Value | None], acts: list[Activation], times: Sequence[int]
) -> list[Value]:
    """Return the outputs of one direction, which visits `times` in order along the first axis."""
    cell, lengths = _Cell(b, inputs, acts), inputs[4]
    step: Callable[..., list[Value]] = getattr(cell, b.node.op.lower())
    zeros = full(b, b.vector([b.size(cell.driven, 1), cell.width]), 0, cell.driven.dtype)
    initial = inputs[5 : 7 if b.node.op == "LSTM" else 6]
    state = [b.squeeze(given, 0) if given else zeros for given in initial]
    outputs = {}
    for time in times:
        new = step(b.Gather(cell.driven, b.constant(time, np.int64)), *state)
        outputs[time] = new[0]
        if lengths:
            live = column(b, lengths > time)
            outputs[time] = b.Where(live, new[0], 0)
            new = [b.Where(live, now, before) for now, before in zip(new, state, strict=True)]
        state = new
    y = b.Concat(*(b.unsqueeze(outputs[time], 0) for time in sorted(outputs)), axis=0)
    return [b.unsqueeze(y, 1), *(b.unsqueeze(last, 0) for last in state)]
