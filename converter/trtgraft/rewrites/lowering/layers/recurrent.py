"""RNN, GRU and LSTM, rewritten into the forms that TensorRT's parser builds correctly.

    batch first                  ->  time first, between Transposes
    directions that differ       ->  a node for each, and a Concat
    what the loop cannot express ->  its steps, one by one

The parser ignores `layout`, and gives a GRU's or an RNN's n-th alpha to its n-th activation, where
ONNX gives it to the n-th that takes one.
"""

from collections.abc import Sequence
from typing import Any

import onnx

from trtgraft.graph.builder import Builder, CannotLowerError, Value
from trtgraft.graph.formulas.axes import move_axis
from trtgraft.rewrites.context import Outcome
from trtgraft.rewrites.lowering.layers.recurrent_cells import (
    DEFAULTS,
    Activation,
    activations,
    directions,
    unrolled,
)
from trtgraft.rewrites.rule import Rule

Inputs = list[Value | None]
_X, _LENGTHS, _STATES = 0, 4, (5, 6)
_MOST_STEPS = 128
_FEW_STEPS = 16


def _lower(b: Builder) -> Outcome:
    inputs = (b.inputs() + [None] * 8)[:8]
    batch_first = b.attribute("layout", 0)
    if batch_first:
        inputs = [
            move_axis(b, value, 0, 1) if value and index in (_X, *_STATES) else value
            for index, value in enumerate(inputs)
        ]
    outputs, why = _time_first(b, inputs)
    if batch_first:
        outputs = [move_axis(b, outputs[0], 2, 0), *(move_axis(b, y, 1, 0) for y in outputs[1:])]
    return outputs, f"time first, {why}" if batch_first else why


def _time_first(b: Builder, inputs: Inputs) -> tuple[list[Value], str]:
    sides, obstacle = activations(b), _obstacle(b)
    if not obstacle and sides[0] == sides[-1]:
        direction = b.attribute("direction", "forward")
        return _loop(b, inputs, direction, [a for side in sides for a in side]), "one loop"
    times = range(_steps(b) or 0)
    if obstacle and not 0 < len(times) <= _MOST_STEPS:
        raise CannotLowerError(
            f"TensorRT's loop cannot express {obstacle}; fix the sequence's length at "
            f"{_MOST_STEPS} or less, or export the cell as a Loop"
        )
    results = []
    for index, (direction, acts) in enumerate(zip(directions(b), sides, strict=True)):
        own = [
            b.slice(value, 0, index, index + 1) if value and place not in (_X, _LENGTHS) else value
            for place, value in enumerate(inputs)
        ]
        order = times if direction == "forward" else times[::-1]
        results.append(
            unrolled(b, own, acts, order) if obstacle else _loop(b, own, direction, acts)
        )
    joined = [
        b.Concat(*both, axis=int(i == 0)) for i, both in enumerate(zip(*results, strict=True))
    ]
    return joined, f"step by step, because of {obstacle}" if obstacle else "a loop each way"


def _loop(b: Builder, inputs: Inputs, direction: str, acts: Sequence[Activation]) -> list[Value]:
    attributes: dict[str, Any] = {
        name: b.attribute(name) for name in ("clip", "linear_before_reset")
    }
    for key in ("alpha", "beta"):
        attributes[f"activation_{key}"] = _spelling(b.node.op, acts, key) or None
    like = onnx.helper.make_node(
        b.node.op,
        [],
        [],
        direction=direction,
        activations=[activation.name for activation in acts],
        hidden_size=b.attribute("hidden_size", (b.input(2).fact.shape or [None])[-1]),
        **attributes,
    )
    return b.emit_like(like, inputs, 3 if b.node.op == "LSTM" else 2)


def _needs(activation: Activation, key: str) -> float | None:
    """Return the alpha or beta that TensorRT must be given. Its Softplus needs 1 for both."""
    return 1.0 if activation.name == "Softplus" else activation.parameters.get(key)


def _spelling(op: str, acts: Sequence[Activation], key: str) -> list[float] | None:
    """Return a list of alphas or betas that ONNX and the parser read alike, if one exists."""
    packed = [a.parameters[key] for a in acts if key in a.parameters]
    if op == "LSTM":  # The parser reads an LSTM's list as ONNX does.
        return None if any(a.name == "Softplus" for a in acts) else packed
    needs = [_needs(activation, key) for activation in acts]
    if all(need is None for need in needs):
        return []
    spare = packed + [0.0] * len(acts)
    placed = [spare[place] if need is None else need for place, need in enumerate(needs)]
    return placed if op == "RNN" or placed[: len(packed)] == packed else None


def _steps(b: Builder) -> int | None:
    shape = b.input(0).fact.shape
    return shape[b.attribute("layout", 0)] if shape else None


def _obstacle(b: Builder) -> str:
    """Name the feature of this node that the parser's loop cannot express, or return ''."""
    op, sides = b.node.op, activations(b)
    groups = [sides[0] * len(sides)] if sides[0] == sides[-1] else sides
    if b.attribute("input_forget", 0):
        return "input_forget"
    if op == "LSTM" and b.attribute("clip") is not None:
        return "a clip that spares the cell's state"
    unspelt = any(_spelling(op, acts, key) is None for acts in groups for key in ("alpha", "beta"))
    if unspelt or any(a.name == "Affine" for side in sides for a in side):
        return "these activations"
    # TensorRT-RTX 1.6 builds some of these GRUs into engines that hang.
    if op == "GRU" and not b.attribute("linear_before_reset", 0):
        return "a short GRU that resets first" if 0 < (_steps(b) or 0) <= _FEW_STEPS else ""
    return ""


def _misreads_parameters(b: Builder) -> bool:
    acts = [activation for side in activations(b) for activation in side]
    for key in ("alpha", "beta"):
        given = b.attribute(f"activation_{key}", [])
        for place, activation in enumerate(acts):
            read = given[place] if place < len(given) else DEFAULTS[activation.name].get(key, 0)
            if _needs(activation, key) not in (None, read):
                return True
    return False


def _mishandled(b: Builder) -> bool:
    misread = b.node.op != "LSTM" and _misreads_parameters(b)
    return bool(b.attribute("layout", 0) or _obstacle(b) or misread)


RULES = (
    Rule(
        "recurrent",
        {"RNN", "GRU", "LSTM"},
        "Batch-first layout, directions that differ, and every activation and its parameters.",
        _lower,
        _mishandled,
    ),
)
