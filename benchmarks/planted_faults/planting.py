"""Plant many faults in one graph. An extra input selects the one that acts."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from trtgraft.core.arrays import Feeds
from trtgraft.core.interface import TensorSpec
from trtgraft.graph.protos import all_graphs

SELECTOR = TensorSpec("planted_fault", "float32", (1,))
NO_FAULT = 0


class Writer:
    """Collects new nodes. An operand is a tensor's name, or an array that becomes a constant."""

    def __init__(self, prefix: str) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self._prefix = prefix

    def __call__(self, op: str, *operands: Any, **attributes: Any) -> str:
        inputs = [x if isinstance(x, str) else self._constant(x) for x in operands]
        name = f"{self._prefix}/{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def _constant(self, value: Any) -> str:
        return self("Constant", value=numpy_helper.from_array(np.asarray(value)))


@dataclass(frozen=True)
class Sizes:
    """Some sizes of one axis of an input: those from `low` to `high` that leave this remainder."""

    input: str
    axis: int
    low: int
    high: int
    step: int = 1
    remainder: int = 0

    @property
    def members(self) -> list[int]:
        return [n for n in range(self.low, self.high + 1) if n % self.step == self.remainder]

    def hold_now(self, write: Writer) -> str:
        size = write("Gather", write("Shape", self.input), np.int64(self.axis))
        above = write("Greater", size, np.int64(self.low - 1))
        below = write("Less", size, np.int64(self.high + 1))
        fits = write("Equal", write("Mod", size, np.int64(self.step)), np.int64(self.remainder))
        return write("And", write("And", above, below), fits)

    def __str__(self) -> str:
        span = str(self.low) if self.low == self.high else f"{self.low} to {self.high}"
        rest = f" and {self.remainder} modulo {self.step}" * (self.step > 1)
        return f"axis {self.axis} of {self.input} is {span}{rest}"


@dataclass(frozen=True)
class Fault:
    """A wrong value in place of one output of a node, or of one operand as that node reads it."""

    kind: str
    what: str
    node: str
    slot: int
    wrong: Callable[[Writer, str], str]  # Writes the wrong value, given the right one.
    in_operand: bool = False
    only_at: Sizes | None = None

    def __str__(self) -> str:
        return f"{self.node}: {self.what}" + (f", where {self.only_at}" if self.only_at else "")


def selecting(number: int) -> Feeds:
    return {SELECTOR.name: np.full(1, number, np.float32)}


def planted(model: onnx.ModelProto, faults: Sequence[Fault]) -> onnx.ModelProto:
    """Return a copy in which the selector's value n makes fault n act, counting from 1.

    A faulted tensor keeps its name, so a form that outputs it shows the wrong value.
    """
    model, gates = deepcopy(model), Writer("planted")
    selected = gates("Gather", SELECTOR.name, np.int64(0))
    for number, fault in enumerate(faults, start=1):
        gate = gates("Equal", selected, np.float32(number))
        if fault.only_at:
            gate = gates("And", gate, fault.only_at.hold_now(gates))
        _plant(model.graph, fault, gate, f"fault {number}")
    _insert(model.graph, 0, gates.nodes)
    kind = onnx.TensorProto.FLOAT
    model.graph.input.append(helper.make_tensor_value_info(SELECTOR.name, kind, SELECTOR.shape))
    return model


def _plant(main: onnx.GraphProto, fault: Fault, gate: str, prefix: str) -> None:
    places = ((g, i, node) for g in all_graphs(main) for i, node in enumerate(g.node))
    graph, index, node = next(place for place in places if place[2].name == fault.node)
    write = Writer(prefix)
    right = node.input[fault.slot] if fault.in_operand else f"{prefix}/right"
    chosen = write("Where", gate, fault.wrong(write, right), right)
    if fault.in_operand:
        node.input[fault.slot] = chosen
    else:
        write.nodes[-1].output[0], node.output[fault.slot] = node.output[fault.slot], right
    _insert(graph, index + (not fault.in_operand), write.nodes)


def _insert(graph: onnx.GraphProto, index: int, nodes: Sequence[onnx.NodeProto]) -> None:
    for node in reversed(nodes):
        graph.node.insert(index, node)
