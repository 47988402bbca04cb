"""Run the reference with an engine's amount of rounding, which falls differently on each run.

This is Monte Carlo arithmetic. A tensor is multiplied by a random factor, rounded to fewer bits and
divided again, so equal values stay equal. Whole numbers stay, since they are masks and counts.
"""

import math
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

from trtgraft.core.arrays import Feeds
from trtgraft.graph.analysis.facts import Fact
from trtgraft.graph.analysis.flow import MOVERS
from trtgraft.graph.analysis.infer import Facts, infer
from trtgraft.graph.io.tidy import Names, tensor_names
from trtgraft.graph.opsets.upgrade import upgraded
from trtgraft.graph.opsets.versions import OLDEST_OPSET
from trtgraft.graph.parts.ancestors import computing
from trtgraft.graph.protos import STANDARD_DOMAINS, all_graphs, onnx_type, opset_of, reads_of
from trtgraft.rewrites.precision.operators import NORMS, SIZES, SUMS
from trtgraft.validate.emulate import emulated
from trtgraft.validate.oracle import Oracle
from trtgraft.validate.upstream import MAY_USE_TF32


@dataclass(frozen=True)
class _Arithmetic:
    """How coarsely one precision is imitated. Each keeps fewer bits than the real thing."""

    operand_bits: int  # of the terms of a sum
    result_bits: int
    # A function of each kind errs as much near zero as at this magnitude.
    saturating: float  # Tanh, Sin, Log, a window, and any other that may cancel inside.
    underflowing: float = 0.0  # Exp and Softmax.


_ARITHMETIC = {
    "fp32": _Arithmetic(15, 21, 1.0),
    "tf32": _Arithmetic(10, 21, 16.0),
    "float16": _Arithmetic(10, 10, 2.0**-4, 2.0**-14),
    "bfloat16": _Arithmetic(7, 7, 2.0**-4),
}
_SIGNIFICANT_BITS = {"float32": 24, "float64": 53}
_SETTINGS = ("dither", "operand", "result", "saturating", "underflowing", "lowest", "highest")

_SUMS_OF_FIRST_OPERAND = (
    NORMS
    | SUMS
    | {"AveragePool", "BatchNormalization", "CumSum", "Det", "GridSample", "Resize", "RoiAlign"}
    | {"LogSoftmax", "MeanVarianceNormalization", "ReduceLogSum", "ReduceLogSumExp"}
)
_ARITHMETIC_OPS = frozenset(
    {"Add", "Sub", "Mul", "Div", "Pow", "Sqrt", "Reciprocal", "Sum", "Mean", "Mod", "Cast"}
    | {"CastLike", "DequantizeLinear", "LeakyRelu", "PRelu", "ReduceMax", "ReduceMin"}
)
_EXACT_OPS = (
    MOVERS
    | {"Abs", "Ceil", "Clip", "Concat", "Floor", "Max", "MaxPool", "Min", "Neg", "Pad", "Relu"}
    | {"Constant", "ConstantOfShape", "If", "Loop", "Round", "Scan", "Sign", "TopK", "Where"}
)
_LONGEST_SHAPE = 8


class Jitter:
    """The reference with adjustable rounding. `feeds` show the types of foreign nodes' results."""

    def __init__(self, model: onnx.ModelProto, folder: Path, feeds: Feeds) -> None:
        if opset_of(model) < OLDEST_OPSET:
            model = upgraded(model, folder, OLDEST_OPSET)
        model = emulated(_with_foreign_types(model, folder, feeds), exact=True)[0]
        self._editor = _Editor(model)
        self._oracle = Oracle(self._editor.jittered(), folder)

    def run(self, feeds: Feeds, precision: str, seed: int, gain: float = 1.0) -> Feeds:
        """Run once. `gain`, a power of two, makes the rounding that much coarser."""
        arithmetic, settings = _ARITHMETIC[precision], {}
        for dtype, bits in _SIGNIFICANT_BITS.items():
            values = {
                "dither": np.random.default_rng(seed).uniform(1, 2),
                "operand": max(2.0 ** (bits - arithmetic.operand_bits) * gain, 1) + 1,
                "result": max(2.0 ** (bits - arithmetic.result_bits) * gain, 1) + 1,
                "saturating": arithmetic.saturating,
                "underflowing": arithmetic.underflowing,
                # Every number beyond these two is whole.
                "lowest": -(2.0**bits),
                "highest": 2.0**bits,
            }
            for setting, value in values.items():
                settings[self._editor.inputs[dtype, setting]] = np.array(value, dtype)
        return self._oracle.run(feeds | settings)


def _with_foreign_types(model: onnx.ModelProto, folder: Path, feeds: Feeds) -> onnx.ModelProto:
    foreign = (node for node in model.graph.node if not onnx.defs.has(node.op_type, node.domain))
    declared = {info.name for info in (*model.graph.value_info, *model.graph.output)}
    if not (names := [n for node in foreign for n in node.output if n and n not in declared]):
        return model
    typed = deepcopy(model)
    for name, value in Oracle(computing(model, names), folder).run(feeds).items():
        if isinstance(value, np.ndarray):
            typed.graph.value_info.add(name=name, type=Fact(value.dtype).type_proto())
    return typed


class _Editor:
    """Adds the rounding nodes. It writes plain protos, as they outnumber the model's own."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._model, self._names = model, Names(tensor_names(model.graph))
        facts = infer(model)
        sizes = _size_arithmetic(model, facts)
        self._types = {
            name: str(fact.dtype)
            for name, fact in facts.items()
            if str(fact.dtype) in _SIGNIFICANT_BITS and name not in sizes
        }
        self.inputs = {
            (dtype, setting): self._names.fresh(setting)
            for dtype in _SIGNIFICANT_BITS
            for setting in _SETTINGS
        }

    def jittered(self) -> onnx.ModelProto:
        main = self._model.graph
        # Rounding a float64 input would excuse what an engine loses by taking it as float32.
        given = {info.name for info in main.input if self._types.get(info.name) == "float32"}
        for graph in reversed(list(all_graphs(main))):  # Bodies come first, as nodes are copied.
            rounded: dict[tuple[str, str], str] = {}
            nodes = [new for node in graph.node for new in self._around(node, given, rounded)]
            del graph.node[:]
            graph.node.extend(nodes)
        for (dtype, _), name in self.inputs.items():
            main.input.append(helper.make_tensor_value_info(name, onnx_type(dtype), ()))
        return self._model

    def _around(
        self, node: onnx.NodeProto, given: set[str], rounded: dict[tuple[str, str], str]
    ) -> Iterator[onnx.NodeProto]:
        """Yield the node, with the nodes that round its operands and its results."""
        op = node.op_type
        sums_all = op in MAY_USE_TF32 or node.domain not in STANDARD_DOMAINS
        for index, name in enumerate(node.input):
            is_term = sums_all or (index == 0 and op in _SUMS_OF_FIRST_OPERAND)
            if name in self._types and (is_term or name in given) and op not in SIZES:
                key = (name, "operand" if is_term else "result")
                if key not in rounded:
                    rounded[key] = self._names.fresh(name)
                    yield from self._rounding(name, rounded[key], self._types[name], key[1])
                node.input[index] = rounded[key]
        after = []
        for index, name in enumerate(node.output):
            if name in self._types and op not in _EXACT_OPS:
                node.output[index] = raw = self._names.fresh(name)
                dtype, kind = self._types[name], _kind_of(op)
                after += self._rounding(raw, name, dtype, "result", kind)
        yield from (node, *after)

    def _rounding(
        self, x: str, result: str, dtype: str, role: str, kind: str | None = None
    ) -> list[onnx.NodeProto]:
        nodes: list[onnx.NodeProto] = []

        def emit(op: str, *operands: str) -> str:
            nodes.append(helper.make_node(op, operands, [self._names.fresh(f"{result}/{op}")]))
            return str(nodes[-1].output[0])

        def shortened(value: str) -> str:
            """Round by Veltkamp's split."""
            split = emit("Mul", value, self.inputs[dtype, role])
            return emit("Sub", split, emit("Sub", split, value))

        dither = self.inputs[dtype, "dither"]
        if dtype == "float32" and not kind:
            # ONNX Runtime runs a Where on one thread. So the commonest rounding does without one:
            # it rounds a zero in place of each whole number, and then adds that number back.
            finite = emit("Clip", x, self.inputs[dtype, "lowest"], self.inputs[dtype, "highest"])
            part = emit("Mul", finite, emit("Sub", emit("Ceil", finite), emit("Floor", finite)))
            moved = emit("Div", shortened(emit("Mul", part, dither)), dither)
            last = helper.make_node("Sub", [moved, emit("Sub", part, x)], [result])
            return [*nodes, last]
        dithered = emit("Mul", x, dither)
        if kind:
            # The offset is added after the dither, or its own rounding would fall alike each time.
            offset = emit("Mul", self.inputs[dtype, kind], dither)
            size = emit("Sub", shortened(emit("Add", emit("Abs", dithered), offset)), offset)
            # The sign is kept, since a Log or a Sqrt may follow.
            moved = emit("Div", emit("Mul", emit("Abs", size), emit("Sign", x)), dither)
        else:
            moved = emit("Div", shortened(dithered), dither)
        has_fraction = emit("Greater", x, emit("Floor", x))
        return [*nodes, helper.make_node("Where", [has_fraction, moved, x], [result])]


def _kind_of(op: str) -> str | None:
    """Say how an operator errs near zero. With None, its error shrinks with its result."""
    if op in ("Exp", "Softmax"):
        return "underflowing"
    is_sum = op in MAY_USE_TF32 or (op in _SUMS_OF_FIRST_OPERAND and op != "LogSoftmax")
    return None if is_sum or op in _ARITHMETIC_OPS else "saturating"


def _size_arithmetic(model: onnx.ModelProto, facts: Facts) -> set[str]:
    """Return the short vectors that no input's values reach. Rounding one would change a shape."""
    graphs = list(all_graphs(model.graph))
    from_data = {info.name for graph in graphs for info in graph.input}
    for node in (node for graph in graphs for node in graph.node):
        if node.op_type not in SIZES and not from_data.isdisjoint(reads_of(node)):
            from_data.update(node.output)
    return {
        name
        for graph in graphs
        for node in graph.node
        if node.op_type in _ARITHMETIC_OPS or node.op_type in _EXACT_OPS
        for name in node.output
        if name not in from_data
        and (shape := facts.get(name, Fact()).static_shape) is not None
        and math.prod(shape) <= _LONGEST_SHAPE
    }
