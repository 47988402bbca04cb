"""Measure the range of every FP32 tensor on the sample inputs, in subgraphs too.

Each tensor is reduced to two numbers inside ONNX Runtime as soon as it is made, so a run holds no
more activations than the model's own does.
"""

from collections.abc import Collection, Sequence
from copy import copy
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort

from trtgraft.core.arrays import Array, Feeds
from trtgraft.graph.analysis.facts import Fact
from trtgraft.graph.builder import Builder, Value
from trtgraft.graph.formulas.control_flow import identity
from trtgraft.graph.io.tidy import tidy
from trtgraft.graph.ort import ORT_IR_VERSION, open_session, session_options
from trtgraft.graph.protos import all_nodes
from trtgraft.graph.surgery import Graph, Node, Surgery, Tensor

_SAME_VALUES = ("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand")
_ROWS = "\0rows"


@dataclass(frozen=True)
class Span:
    """The least and the greatest of a tensor's finite values."""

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
    """Return the key, among the spans, of the row maxima of this Softmax node's input."""
    return softmax + _ROWS


def measure_ranges(model: onnx.ModelProto, folder: Path, runs: Sequence[Feeds]) -> dict[str, Span]:
    """Return each tensor's range, leaving out constants and the tensors that no run reached."""
    # Leaving out infinities and NaN takes three more passes, so it is done only where needed.
    ends = _ends(model, folder, runs, likely := _infinite_masks(Surgery(model, folder)))
    if special := {name for name, pair in ends.items() if not np.isfinite(pair).all()}:
        ends = _ends(model, folder, runs, special | likely)
    spans = {n: Span(-float(e[1]), float(e[0])) for n, e in ends.items() if np.isfinite(e).all()}
    for node in all_nodes(model.graph):
        if node.op_type in _SAME_VALUES and node.input[0] in spans:
            spans[node.output[0]] = spans[node.input[0]]
    return spans


def _infinite_masks(surgery: Surgery) -> set[str]:
    """Name the tensors that a mask of infinities reaches, which saves a run to find them."""
    names: set[str] = set()
    for node in surgery.graph.nodes:
        given = (surgery.fact(tensor).value for tensor in node.inputs)
        is_source = any(
            x is not None and x.dtype == np.float32 and np.isinf(x).any() for x in given
        )
        if not (is_source or any(tensor.name in names for tensor in node.inputs)):
            continue
        if node.op in (*_SAME_VALUES, "Where", "Add", "Cast", "Slice"):
            names.add(node.outputs[0].name)
        elif node.op == "Softmax":
            names.add(rows_of(node.name))
    return names


def _ends(
    model: onnx.ModelProto, folder: Path, runs: Sequence[Feeds], special: Collection[str]
) -> dict[str, Array]:
    tidy(copied := copy(model))
    keys, probed = _Probes(Surgery(copied, folder), special).export()
    probed.ir_version = min(model.ir_version, ORT_IR_VERSION)
    vector = probed.graph.output[-1].name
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


class _Probes:
    """Adds to a graph one output, a vector that holds a 0 and then max(x), max(-x) for each key.

    The 0 keeps the vector from being empty. A plain maximum joins those of several runs.
    """

    def __init__(self, surgery: Surgery, special: Collection[str]) -> None:
        self._surgery, self._special = surgery, special
        namesake = surgery.new_node(onnx.NodeProto(name=surgery.names.fresh("probe")), [], [])
        self._b = Builder(surgery, namesake, ())
        self._b.may_raise_opset = False  # That would rename some tensors.
        self._one = self._b.constant([1], np.int64)

    def export(self) -> tuple[list[str], onnx.ModelProto]:
        keys, parts = self._probe(self._surgery.graph)
        self._return(self._surgery.graph, parts)
        return keys, self._surgery.export()

    def _probe(self, graph: Graph) -> tuple[list[str], list[Value]]:
        b, outer = self._b, self._b.nodes
        originals, keys, parts = graph.nodes, list[str](), list[Value]()
        b.nodes = graph.nodes = []

        def probe(key: str, x: Value) -> None:
            if key in self._special:
                x = b.Where(b.Abs(x) < np.inf, x, 0)
            ends = (b.ReduceMax(x, keepdims=0), -b.ReduceMin(x, keepdims=0))
            keys.append(key)
            parts.extend(b.Reshape(end, self._one) for end in ends)

        for x in self._floats(graph.inputs):
            probe(x.tensor.name, x)
        for node in originals:
            results = self._floats(node.outputs)
            b.nodes.append(node)
            if node.op in ("If", "Loop", "Scan"):
                parts.append(self._look_into(node, keys))
            if node.op == "Softmax" and results:
                x, is_old = b.value(node.inputs[0]), self._surgery.opset < 13
                axis = node.attrs.get("axis", 1 if is_old else -1)
                rows, axis = (b.Flatten(x, axis=axis), 1) if is_old else (x, axis)
                probe(rows_of(node.name), b.reduce("ReduceMax", rows, [axis]))
            for y in results if node.op not in (*_SAME_VALUES, "Constant") else ():
                probe(y.tensor.name, y)
        b.nodes = outer
        return keys, parts

    def _floats(self, tensors: Sequence[Tensor]) -> list[Value]:
        return [x for x in map(self._b.value, tensors) if x.dtype == np.float32]

    def _return(self, graph: Graph, parts: Sequence[Value]) -> None:
        b, outer = self._b, self._b.nodes
        b.nodes = graph.nodes
        graph.outputs.append(identity(b, b.vector([b.constant([0], np.float32), *parts])).tensor)
        b.nodes = outer

    def _look_into(self, node: Node, keys: list[str]) -> Value:
        """Give each body one more output, with the ends of all the node's bodies, and add keys."""
        b, found = self._b, [self._probe(body) for body in node.subgraphs()]
        keys += (inner := [key for own, _ in found for key in own])
        unreached = [b.constant([-np.inf] * 2 * len(own), np.float32) for own, _ in found]
        for index, (body, (_, parts)) in enumerate(zip(node.subgraphs(), found, strict=True)):
            self._return(body, [*unreached[:index], *parts, *unreached[index + 1 :]])
        for attribute in self._surgery.proto_of(node).attribute:
            if attribute.name in ("scan_output_axes", "scan_output_directions"):
                attribute.ints.append(0)
        fact = Fact(np.dtype(np.float32), self._surgery.fact(body.outputs[-1]).shape)
        name = self._surgery.names.fresh("probe")
        node.outputs.append(
            self._surgery.new_variable(name, fact if node.op == "If" else fact.stacked())
        )
        vector = b.value(node.outputs[-1])
        vector = vector if node.op == "If" else b.reduce("ReduceMax", vector, [0])
        return b.Gather(vector, list(range(1, 1 + 2 * len(inner))))
