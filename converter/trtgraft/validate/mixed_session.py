"""Run a graph in turns: ONNX Runtime for most nodes, and NumPy for the operators that it lacks."""

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any

import numpy as np
import onnx

from trtgraft.graph.protos import onnx_type, reads_of, with_subgraphs
from trtgraft.validate.numpy_operators import numpy_operator

Values = dict[str, Any]  # An array by name, or a list of them for a sequence.


class MixedSession:
    """A session for a graph that has NumPy operators. `load` opens a stretch of its nodes.

    A stretch is opened on its first run, since only that shows the types of its inputs.
    """

    def __init__(self, model: onnx.ModelProto, load: Callable[[onnx.ModelProto], Any]) -> None:
        self._model, self._load = model, load
        self._steps: list[list[onnx.NodeProto]] = []
        for in_numpy, group in groupby(model.graph.node, _needs_numpy):
            nodes = list(group)
            self._steps += [[node] for node in nodes] if in_numpy else [nodes]
        self._sessions: dict[tuple[int, ...], Any] = {}

    def run(self, outputs: Sequence[str], feeds: Values) -> list[Any]:
        values = dict(feeds)
        for index, nodes in enumerate(self._steps):
            node = nodes[0]
            if operator := numpy_operator(node):
                results = operator(*self._fetch(node.input, values, (index, 0)))
                values.update(zip(node.output, map(np.asarray, results), strict=False))
                continue
            later = (
                name for step in self._steps[index + 1 :] for n in step for name in reads_of(n)
            )
            needed = {*outputs, *later}
            wanted = [name for each in nodes for name in each.output if name in needed]
            values.update(self._run(nodes, wanted, values, (index, 1)))
        return self._fetch(outputs, values, ())

    def _fetch(self, names: Sequence[str], values: Values, key: tuple[int, ...]) -> list[Any]:
        """Return the named values. Initializers go through a session, which can find their data."""
        stored = [name for name in dict.fromkeys(names) if name and name not in values]
        known = values | self._run([], stored, values, key)
        return [known[name] if name else None for name in names]

    def _run(
        self, nodes: list[onnx.NodeProto], wanted: list[str], values: Values, key: tuple[int, ...]
    ) -> Values:
        if not wanted:
            return {}
        reads = dict.fromkeys([*(name for node in nodes for name in reads_of(node)), *wanted])
        feeds = {name: values[name] for name in reads if name in values}
        if key not in self._sessions:
            whole = self._model
            part = onnx.ModelProto(ir_version=whole.ir_version, opset_import=whole.opset_import)
            graph = part.graph
            graph.name = whole.graph.name
            graph.node.extend(nodes)
            graph.input.extend(_info(name, value) for name, value in feeds.items())
            graph.output.extend(onnx.ValueInfoProto(name=name) for name in wanted)
            graph.initializer.extend(t for t in whole.graph.initializer if t.name in reads)
            self._sessions[key] = self._load(part)
        return dict(zip(wanted, self._sessions[key].run(wanted, feeds), strict=True))


def _needs_numpy(node: onnx.NodeProto) -> bool:
    return any(map(numpy_operator, with_subgraphs([node])))


def _info(name: str, value: Any) -> onnx.ValueInfoProto:
    if isinstance(value, list):
        kind = onnx_type(value[0].dtype if value else np.float32)
        return onnx.helper.make_tensor_sequence_value_info(name, kind, None)
    return onnx.helper.make_tensor_value_info(name, onnx_type(value.dtype), None)
