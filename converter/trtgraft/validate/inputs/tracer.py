"""Find out which branches a set of inputs takes, by running a graph that counts them."""

from collections.abc import Sequence
from copy import deepcopy
from itertools import count
from pathlib import Path

import numpy as np
import onnx
from onnx.helper import make_node, make_tensor_value_info

from trtgraft.core.arrays import Array, Feeds
from trtgraft.graph.parts.ancestors import computing
from trtgraft.graph.protos import opset_of
from trtgraft.validate.inputs.branches import Branch
from trtgraft.validate.oracle import Oracle

_MOST_TRIPS = 2**17  # Made-up values may keep a loop going for ever.
_FIRST_OPSET_WITH_WHERE = 9


class Tracer:
    """A model that counts how often each branch runs. Raises OracleError if it cannot load."""

    def __init__(self, model: onnx.ModelProto, folder: Path, branches: Sequence[Branch]) -> None:
        self._branches = branches
        self.has_loops = any(branch.op == "Loop" for branch in branches)
        self._places = {(b.node, b.attribute): index for index, b in enumerate(branches)}
        self._names = (f"trtgraft_trace_{number}" for number in count())
        self._limits_loops = opset_of(model) >= _FIRST_OPSET_WITH_WHERE
        model = deepcopy(model)
        self._output = self._count(model.graph, None)
        model.graph.output.append(self._info(self._output))
        self._oracle = Oracle(computing(model, [self._output]), folder)

    def trace(self, feeds: Feeds) -> tuple[set[Branch], bool]:
        """Return the branches that ran, and whether every loop ended by itself."""
        counts = dict(zip(self._branches, self._oracle.run(feeds)[self._output], strict=True))
        return {b for b, times in counts.items() if times}, max(counts.values()) < _MOST_TRIPS

    def _info(self, name: str) -> onnx.ValueInfoProto:
        return make_tensor_value_info(name, onnx.TensorProto.FLOAT, [len(self._branches)])

    def _add(self, nodes: list[onnx.NodeProto], op: str, *inputs: str) -> str:
        nodes.append(make_node(op, inputs, [next(self._names)]))
        return str(nodes[-1].output[0])

    def _constant(self, nodes: list[onnx.NodeProto], values: Array) -> str:
        value = onnx.numpy_helper.from_array(values)
        nodes.append(make_node("Constant", [], [next(self._names)], value=value))
        return str(nodes[-1].output[0])

    def _count(self, graph: onnx.GraphProto, place: int | None, carried: str = "") -> str:
        """Add nodes that count this graph and those within it. Return the name of the counts."""
        nodes: list[onnx.NodeProto] = []
        own = np.array([index == place for index in range(len(self._branches))], np.float32)
        total = self._constant(nodes, own)
        total = (
            self._add(nodes, "Add", total, carried)
            if carried
            else self._add(nodes, "Identity", total)
        )
        for node in map(deepcopy, graph.node):
            inner = self._through(node, nodes) if node.op_type in ("If", "Loop", "Scan") else ""
            nodes.append(node)
            total = self._add(nodes, "Add", total, inner) if inner else total
        graph.ClearField("node")
        graph.node.extend(nodes)
        return total

    def _through(self, node: onnx.NodeProto, before: list[onnx.NodeProto]) -> str:
        """Give a node one more output, with its subgraphs' counts. A loop carries them as state."""
        result = next(self._names)
        bodies = [
            (a.g, self._places.get((node.name, a.name))) for a in node.attribute if a.HasField("g")
        ]
        if node.op_type == "If":
            for body, place in bodies:
                body.output.append(self._info(self._count(body, place)))
            node.output.append(result)
            return result
        [(body, place)], carried = bodies, next(self._names)
        inputs_before, outputs_before = (2, 1) if node.op_type == "Loop" else (0, 0)
        node.input.extend([""] * (inputs_before - len(node.input)))
        node.input.insert(inputs_before, self._constant(before, np.zeros(len(self._branches), "f")))
        body.input.insert(inputs_before, self._info(carried))
        body.output.insert(outputs_before, self._info(self._count(body, place, carried)))
        node.output.insert(0, result)
        if node.op_type == "Loop" and self._limits_loops:
            most, trips = self._constant(before, np.array(_MOST_TRIPS)), node.input[0]
            if trips:
                most = self._add(
                    before, "Where", self._add(before, "Less", trips, most), trips, most
                )
            node.input[0] = most
        return result
