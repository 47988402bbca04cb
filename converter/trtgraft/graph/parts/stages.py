"""Cut a graph into stages at the nodes that an engine cannot hold.

A node goes into the first engine that has its inputs. Arithmetic on shapes and constants is
repeated in each engine that needs it, because TensorRT cannot take a shape from GPU memory.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

import onnx

from trtgraft.core.errors import ConversionError
from trtgraft.core.shapes import Profile, ShapeRange
from trtgraft.graph.analysis.facts import Fact
from trtgraft.graph.plugin_nodes import plugin_of
from trtgraft.graph.protos import RANDOM_OPS, onnx_type, reads_of


@dataclass(frozen=True)
class Piece:
    """The part of the graph that one engine runs."""

    model: onnx.ModelProto
    profile: Profile


def cut(
    model: onnx.ModelProto,
    is_separate: Callable[[onnx.NodeProto], bool],
    profile: Profile,
    measure: Callable[[list[str]], Sequence[Mapping[str, Fact]]],
) -> list[Piece | onnx.NodeProto]:
    """Return the engines' pieces and the separate nodes, in the order in which they run.

    `measure` gives the named tensors' least, usual and greatest shapes.
    """
    graph = _Levels(model, is_separate, {n for n, span in profile.items() if span.of_values})
    stages: list[onnx.NodeProto | tuple[list[onnx.NodeProto], list[str], list[str]]] = []
    graph.request([info.name for info in model.graph.output])
    for level in range(max(graph.level.values()), -1, -1):
        for node in reversed(graph.separate[level]):
            stages.append(node)
            graph.request(reads_of(node), constants=bool(plugin_of(node)))
        if outputs := list(graph.wanted[level]):
            nodes, inputs = graph.slice(outputs, level)
            graph.request(inputs)
            stages.append((nodes, inputs, outputs))
    pieces = [stage for stage in stages if isinstance(stage, tuple)]
    estimates = measure([name for _, inputs, outputs in pieces for name in (*inputs, *outputs)])
    return [
        _piece(model, stage[0], stage[1], stage[2], profile, estimates)
        if isinstance(stage, tuple)
        else stage
        for stage in reversed(stages)
    ]


class _Levels:
    """Sorts tensors into levels, by the number of separate nodes on the longest path to each."""

    def __init__(
        self,
        model: onnx.ModelProto,
        is_separate: Callable[[onnx.NodeProto], bool],
        shape_inputs: Collection[str],
    ) -> None:
        self._nodes = list(model.graph.node)
        self._constants = {tensor.name for tensor in model.graph.initializer}
        self._producer: dict[str, int] = {}
        self._portable = self._constants | set(shape_inputs)
        self.level = dict.fromkeys([*self._constants, *(i.name for i in model.graph.input)], 0)
        self.separate: dict[int, list[onnx.NodeProto]] = defaultdict(list)
        self.wanted: dict[int, dict[str, None]] = defaultdict(dict)
        for index, node in enumerate(self._nodes):
            reads = [name for name in reads_of(node) if name in self.level]
            level = max((self.level[name] for name in reads), default=0)
            if is_separate(node):
                self.separate[level].append(node)
                level += 1
            else:
                self._producer.update(dict.fromkeys(node.output, index))
                repeatable = self._portable.issuperset(reads) and node.op_type not in RANDOM_OPS
                if repeatable or node.op_type in ("Shape", "Size"):
                    self._portable.update(node.output)
            self.level.update(dict.fromkeys(filter(None, node.output), level))

    def request(self, names: Sequence[str], constants: bool = True) -> None:
        """Have engines output those of `names` that no caller or separate node supplies."""
        for name in names:
            if name in self._producer or (constants and name in self._constants):
                self.wanted[self.level[name]][name] = None

    def slice(self, outputs: list[str], level: int) -> tuple[list[onnx.NodeProto], list[str]]:
        """Return the nodes of this level's engine, and its inputs."""
        pending, seen, chosen, inputs = list(outputs), set(self._constants), set(), []
        while pending:
            name = pending.pop()
            if name in seen or name not in self.level:
                continue
            seen.add(name)
            if name in self._producer and (self.level[name] == level or name in self._portable):
                chosen.add(self._producer[name])
                pending += reads_of(self._nodes[self._producer[name]])
            else:
                inputs.append(name)
        return [self._nodes[index] for index in sorted(chosen)], inputs


def _piece(
    model: onnx.ModelProto,
    nodes: list[onnx.NodeProto],
    inputs: list[str],
    outputs: list[str],
    given: Profile,
    estimates: Sequence[Mapping[str, Fact]],
) -> Piece:
    read = {name for node in nodes for name in reads_of(node)} | set(outputs)
    graph = onnx.GraphProto(name=model.graph.name, node=nodes)
    graph.initializer.extend(t for t in model.graph.initializer if t.name in read)
    graph.output.extend(_info(name, estimates[0][name], None) for name in outputs)
    profile = {}
    for name in inputs:
        span = _span(name, [estimate[name] for estimate in estimates])
        sizes = [low if low == high else None for low, high in zip(span.min, span.max, strict=True)]
        graph.input.append(_info(name, estimates[0][name], sizes))
        if name in given and given[name].of_values:
            profile[name] = given[name]
        elif None in sizes:
            profile[name] = span
    piece = onnx.ModelProto(ir_version=model.ir_version, opset_import=model.opset_import)
    piece.graph.CopyFrom(graph)
    return Piece(piece, profile)


def _info(name: str, fact: Fact, sizes: list[int | None] | None) -> onnx.ValueInfoProto:
    if fact.dtype is None or fact.dtype == object:
        raise ConversionError(
            f"{name!r} would pass between an engine and another stage, and is no numeric tensor.",
            "Export the model without that part.",
        )
    return onnx.helper.make_tensor_value_info(name, onnx_type(fact.dtype), sizes)


def _span(name: str, facts: Sequence[Fact]) -> ShapeRange:
    shapes = [shape for fact in facts if (shape := fact.static_shape) is not None]
    if len(shapes) < len(facts):
        raise ConversionError(
            f"The size of {name!r}, which would pass from one stage to the next, is not known in "
            "advance.",
            "Use `--lower native`, or give --inputs on which the model runs.",
        )
    axes = list(zip(*shapes, strict=True))
    return ShapeRange(tuple(map(min, axes)), shapes[len(shapes) // 2], tuple(map(max, axes)))
