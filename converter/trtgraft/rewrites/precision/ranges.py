"""The range of every FP32 tensor on the sample inputs, in subgraphs too.

Each tensor is reduced to two numbers inside ONNX Runtime as soon as it is made, so a run holds no
more activations than the model's own does.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
from onnx import helper

from trtgraft.core.arrays import Array, Feeds
from trtgraft.graph.analysis.facts import Fact
from trtgraft.graph.analysis.infer import Facts, infer
from trtgraft.graph.io.tidy import Names, tensor_names
from trtgraft.graph.ort import ORT_IR_VERSION, open_session, session_options
from trtgraft.graph.protos import all_nodes, opset_of, subgraphs_of

_SAME_VALUES = ("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand")
_ROWS = "\0rows"


@dataclass(frozen=True)
class Span:
    """Of the finite values."""

    low: float
    high: float

    @property
    def peak(self) -> float:
        return max(-self.low, self.high)

    @classmethod
    def of(cls, array: Array) -> "Span":
        finite = np.isfinite(array)
        low, high = (float(end(array, where=finite, initial=0)) for end in (np.min, np.max))
        return cls(low, high)


def rows_of(softmax: str) -> str:
    """The key, among the spans, of the largest score in each row of this node's input."""
    return softmax + _ROWS


def measure_ranges(model: onnx.ModelProto, folder: Path, runs: Sequence[Feeds]) -> dict[str, Span]:
    """By tensor; without constants, and without what no run reached."""
    facts = infer(model)
    ends = _ends(model, facts, folder, runs, ())
    # Leaving out infinities and NaN takes three more passes, so it is done only where needed.
    if special := {name for name, pair in ends.items() if not np.isfinite(pair).all()}:
        ends = _ends(model, facts, folder, runs, special)
    spans = {n: Span(-float(e[1]), float(e[0])) for n, e in ends.items() if np.isfinite(e).all()}
    for node in all_nodes(model.graph):
        if node.op_type in _SAME_VALUES and node.input[0] in spans:
            spans[node.output[0]] = spans[node.input[0]]
    return spans


def _ends(
    model: onnx.ModelProto,
    facts: Facts,
    folder: Path,
    runs: Sequence[Feeds],
    special: Collection[str],
) -> dict[str, Array]:
    probed = onnx.ModelProto()
    probed.CopyFrom(model)
    probed.ir_version = min(model.ir_version, ORT_IR_VERSION)
    probes = _Probes(probed, facts, special)
    keys, vector = probes.add_to(probed.graph)
    probed.graph.output.append(_vector_info(vector, len(keys)))
    options = session_options()
    options.execution_order = ort.ExecutionOrder.PRIORITY_BASED  # the file's, not depth first
    options.enable_mem_pattern = False
    try:
        session = open_session(probed, folder, options)
    except Exception:  # ONNX Runtime's errors share no narrower base
        return {}
    types = {info.name: Fact.of_info(info).dtype for info in model.graph.input}
    found = np.full((len(keys), 2), -np.inf)
    for feeds in runs:
        try:
            [ends] = session.run([vector], {n: np.asarray(feeds[n], t) for n, t in types.items()})
        except Exception:  # the validator says which inputs the model rejects
            continue
        found = np.maximum(found, ends[1:].reshape(-1, 2))
    return {key: pair for key, pair in zip(keys, found, strict=True) if (pair != -np.inf).any()}


def _vector_info(name: str, keys: int) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1 + 2 * keys])


class _Probes:
    """A graph's vector holds a 0, so that it is never empty, and then max(x), max(-x) for each key.

    Vectors from several iterations or runs are thus joined by a plain maximum.
    """

    def __init__(self, model: onnx.ModelProto, facts: Facts, special: Collection[str]) -> None:
        self._facts, self._special = facts, special
        self._opset = opset_of(model)
        self._main = model.graph
        self._names = Names(tensor_names(model.graph))
        self._flat, self._zero = self._constant([-1], np.int64), self._constant([0], np.float32)

    def add_to(self, graph: onnx.GraphProto) -> tuple[list[str], str]:
        nodes: list[onnx.NodeProto] = []
        keys, parts = [], [self._zero]

        def probe(key: str, x: str) -> None:
            keys.append(key)
            parts.extend(self._ends_of(nodes, x, key in self._special))

        for info in (i for i in graph.input if self._is_fp32(i.name)):
            probe(info.name, info.name)
        for node in graph.node:
            results = [name for name in node.output if self._is_fp32(name)]
            if node.op_type in ("If", "Loop", "Scan"):
                inner, vector = self._look_into(node, nodes)
                keys += inner
                parts.append(vector)
            else:
                nodes.append(node)
            if node.op_type == "Softmax" and results:
                probe(rows_of(node.name), self._row_maxima(nodes, node))
            for name in results if node.op_type not in (*_SAME_VALUES, "Constant") else ():
                probe(name, name)
        vector = self._emit(nodes, "Concat", *parts, axis=0)
        del graph.node[:]
        graph.node.extend(nodes)
        return keys, vector

    def _is_fp32(self, name: str) -> bool:
        return self._facts.get(name, Fact()).dtype == np.float32

    def _ends_of(self, nodes: list[onnx.NodeProto], x: str, special: bool) -> list[str]:
        if special:
            finite = self._emit(
                nodes, "Less", self._emit(nodes, "Abs", x), self._constant(np.inf, np.float32)
            )
            x = self._emit(nodes, "Where", finite, x, self._constant(0, np.float32))
        high, low = (self._emit(nodes, op, x, keepdims=0) for op in ("ReduceMax", "ReduceMin"))
        ends = (high, self._emit(nodes, "Neg", low))
        return [self._emit(nodes, "Reshape", end, self._flat) for end in ends]

    def _row_maxima(self, nodes: list[onnx.NodeProto], softmax: onnx.NodeProto) -> str:
        x, old = softmax.input[0], self._opset < 13
        axis = next((a.i for a in softmax.attribute if a.name == "axis"), 1 if old else -1)
        if old:
            x, axis = self._emit(nodes, "Flatten", x, axis=axis), 1
        return self._maximum(nodes, x, axis)

    def _look_into(
        self, node: onnx.NodeProto, nodes: list[onnx.NodeProto]
    ) -> tuple[list[str], str]:
        """Each body gains an output with the ends of all of the node's bodies."""
        bodies = list(subgraphs_of(node))
        found = [self.add_to(body) for body in bodies]
        keys = [key for own, _ in found for key in own]
        for body, (own, vector) in zip(bodies, found, strict=True):
            places = {key: 1 + 2 * index for index, key in enumerate(own)}
            picks = [0, *(places[k] + end if k in places else 0 for k in keys for end in (0, 1))]
            unreached = self._constant([0 if pick else -np.inf for pick in picks], np.float32)
            extra: list[onnx.NodeProto] = []
            picked = self._emit(extra, "Gather", vector, self._constant(picks, np.int64))
            body.output.append(_vector_info(self._emit(extra, "Add", picked, unreached), len(keys)))
            body.node.extend(extra)
        for attribute in node.attribute:
            if attribute.name in ("scan_output_axes", "scan_output_directions"):
                attribute.ints.append(0)
        vector = self._names.fresh("probe")
        node.output.append(vector)
        nodes.append(node)
        if node.op_type != "If":
            vector = self._maximum(nodes, vector, 0)
        rest = self._constant(range(1, 1 + 2 * len(keys)), np.int64)
        return keys, self._emit(nodes, "Gather", vector, rest)

    def _maximum(self, nodes: list[onnx.NodeProto], x: str, axis: int) -> str:
        if self._opset < 18:
            return self._emit(nodes, "ReduceMax", x, axes=[axis], keepdims=0)
        return self._emit(nodes, "ReduceMax", x, self._constant([axis], np.int64), keepdims=0)

    def _constant(self, values: object, dtype: type) -> str:
        name = self._names.fresh("probe")
        self._main.initializer.append(onnx.numpy_helper.from_array(np.array(values, dtype), name))
        return name

    def _emit(self, nodes: list[onnx.NodeProto], op: str, *inputs: str, **given: object) -> str:
        name = self._names.fresh("probe")
        nodes.append(helper.make_node(op, inputs, [name], None, None, None, None, **given))
        return name
