"""Bring a graph into the form that all later steps rely on: sorted, with unique names."""

import heapq
from collections import ChainMap, defaultdict
from collections.abc import Iterable
from typing import Any

import onnx

from trtgraft.core.errors import InputError
from trtgraft.graph.protos import all_graphs, all_nodes, subgraphs_of


class Names:
    """Hands out names that nothing else has."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(taken)
        self._suffixes: dict[str, int] = defaultdict(int)

    def fresh(self, wish: str) -> str:
        name = wish
        while name in self._taken:
            self._suffixes[wish] += 1
            name = f"{wish}_{self._suffixes[wish]}"
        self._taken.add(name)
        return name


def tensor_names(graph: onnx.GraphProto) -> list[str]:
    return [name for scope in all_graphs(graph) for name in _defined_in(scope)]


def tidy(model: onnx.ModelProto) -> None:
    graph = model.graph
    # TensorRT treats an initializer that is listed as an input as a constant, and so do we.
    constants = {tensor.name for tensor in graph.initializer}
    _assign(graph.input, [info for info in graph.input if info.name not in constants])
    model.ir_version = max(model.ir_version, 4)
    for name in sorted(_sort(graph)):
        raise InputError(
            f"Tensor {name!r} is used, but nothing produces it.", "Export the model again."
        )
    _rename_shadows(graph, ChainMap(), set(), Names(tensor_names(graph)))
    _name_nodes(graph)


def _assign(field: Any, items: list[Any]) -> None:
    del field[:]
    field.extend(items)


def _defined_in(graph: onnx.GraphProto) -> list[str]:
    constants = [tensor.name for tensor in graph.initializer]
    defaults = set(constants)
    inputs = [info.name for info in graph.input if info.name not in defaults]
    return [*inputs, *constants, *(name for node in graph.node for name in node.output if name)]


def _sort(graph: onnx.GraphProto) -> set[str]:
    """Sort the nodes, moving as few as possible. Returns the names read from outer graphs."""
    defined: set[str] = set()
    for name in _defined_in(graph):
        if name in defined:
            raise InputError(f"Tensor {name!r} is produced twice.", "Export the model again.")
        defined.add(name)
    nodes = list(graph.node)
    producer = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    read = {info.name for info in graph.output}
    followers: list[list[int]] = [[] for _ in nodes]
    waiting = []
    for index, node in enumerate(nodes):
        needs = set(filter(None, node.input)).union(*map(_sort, subgraphs_of(node)))
        read |= needs
        before = {producer[name] for name in needs if name in producer}
        waiting.append(len(before))
        for earlier in before:
            followers[earlier].append(index)
    ready = [index for index, count in enumerate(waiting) if count == 0]
    order = []
    while ready:
        order.append(heapq.heappop(ready))
        for later in followers[order[-1]]:
            waiting[later] -= 1
            if waiting[later] == 0:
                heapq.heappush(ready, later)
    if len(order) < len(nodes):
        stuck = next(node for node, count in zip(nodes, waiting, strict=True) if count)
        label = stuck.name or next(iter(stuck.output), "")
        raise InputError(
            f"The graph has a cycle: {stuck.op_type} node {label!r} can never run.",
            "Export the model again.",
        )
    if order != sorted(order):
        _assign(graph.node, [nodes[index] for index in order])
    return read - defined


def _rename_shadows(
    graph: onnx.GraphProto, outer: ChainMap[str, str], seen: set[str], names: Names
) -> None:
    """Rename the tensors whose names subgraphs reuse, so that one name means one tensor."""
    local = {name: names.fresh(name) if name in seen else name for name in _defined_in(graph)}
    is_nested = len(outer.maps) > 1
    seen.update(local)
    scope = outer.new_child(local)
    for tensor in (*graph.input, *graph.initializer, *graph.value_info):
        tensor.name = scope.get(tensor.name, tensor.name)
    for node in graph.node:
        if is_nested:  # the main graph keeps its names
            for field in (node.input, node.output):
                field[:] = [scope.get(name, name) for name in field]
        for subgraph in subgraphs_of(node):
            _rename_shadows(subgraph, scope, seen, names)
    computed = {name for node in graph.node for name in node.output}
    for info in graph.output:
        info.name = scope[info.name]
        if is_nested and info.name not in computed:
            # A subgraph must compute its own outputs, wherever their constants come to live.
            source, info.name = info.name, names.fresh(info.name)
            graph.node.append(onnx.helper.make_node("Identity", [source], [info.name]))


def _name_nodes(graph: onnx.GraphProto) -> None:
    nodes = list(all_nodes(graph))
    names = Names(node.name for node in nodes)
    seen = {""}
    for node in nodes:
        if node.name in seen:
            node.name = names.fresh(node.name or "_".join([node.op_type, *node.output[:1]]))
        seen.add(node.name)
