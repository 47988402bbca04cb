"""Formulas with control flow: new Loop and If nodes, and copies of nodes that exist."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from trtgraft.graph.analysis.facts import Fact
from trtgraft.graph.builder import Builder, Value
from trtgraft.graph.opsets.versions import require_opset_for
from trtgraft.graph.surgery import Graph, Node, Tensor, has_subgraphs

Body = Callable[..., Sequence[Value]]

_MOST_UNROLLED_STEPS = 6
LOOP_INPUTS = Fact(np.dtype(np.int64), ()), Fact(np.dtype(bool), ())  # iteration, condition


def subgraph(b: Builder, inputs: Sequence[Fact], body: Body) -> Graph:
    """Return a graph of the nodes that `body` emits. It may read any outer value."""
    surgery, outer = b.surgery, b.nodes
    parameters = [surgery.new_variable(surgery.names.fresh("state"), fact) for fact in inputs]
    b.nodes = []
    try:
        outputs = [identity(b, result).tensor for result in body(*map(b.value, parameters))]
        return gs.Graph(b.nodes, parameters, outputs, surgery.names.fresh("body"))
    finally:
        b.nodes = outer


def identity(b: Builder, x: Value) -> Value:
    """Add an Identity, even of a constant, since a graph must compute its own outputs."""
    name = b.surgery.names.fresh("result")
    proto = onnx.NodeProto(op_type="Identity", name=b.surgery.names.fresh(f"{name}/Identity"))
    output = b.surgery.new_variable(name, x.fact)
    b.nodes.append(b.surgery.new_node(proto, [x.tensor], [output]))
    return b.value(output)


def with_graphs(
    b: Builder,
    like: onnx.NodeProto,
    operands: Sequence[Value | None],
    graphs: Mapping[str, Graph],
    results: Sequence[Fact],
) -> list[Value]:
    """Add a node with these subgraphs, and with the other attributes of `like`."""
    surgery = b.surgery
    proto = onnx.NodeProto(op_type=like.op_type, name=surgery.names.fresh(like.op_type))
    proto.attribute.extend(a for a in like.attribute if a.name not in graphs)
    for name, graph in graphs.items():
        proto.attribute.append(onnx.helper.make_attribute(name, onnx.GraphProto(name=graph.name)))
    require_opset_for(proto, [], surgery.opset)
    inputs = [x.tensor if x else gs.Variable.empty() for x in operands]
    outputs = [
        surgery.new_variable(surgery.names.fresh(f"{proto.name}_output"), f) for f in results
    ]
    node = surgery.new_node(proto, inputs, outputs)
    node.attrs.update(graphs)
    b.nodes.append(node)
    return list(map(b.value, outputs))


def repeat_counted(b: Builder, count: Value, states: Sequence[Value], step: Body) -> list[Value]:
    """Loop `count` times. `step(iteration, *states)` gives the next states, of the same shapes."""
    if count.fact.value is not None and count.fact.value.item() <= _MOST_UNROLLED_STEPS:
        for iteration in range(count.fact.value.item()):
            states = step(b.constant(iteration, np.int64), *states)
        return list(states)

    def body(iteration: Value, condition: Value, *current: Value) -> list[Value]:
        return [b.constant(True), *step(iteration, *current)]

    return _loop(b, [b.scalar(count), None], states, body)


def repeat_until_done(b: Builder, most: Value, states: Sequence[Value], step: Body) -> list[Value]:
    """Loop at most `most` times. `step(*states)` gives whether to go on, and the next states."""
    return _loop(b, [b.scalar(most), b.constant(True)], states, lambda _, __, *now: step(*now))


def _loop(
    b: Builder, limits: list[Value | None], states: Sequence[Value], body: Body
) -> list[Value]:
    facts = [Fact(state.dtype, state.fact.shape) for state in states]
    graph = subgraph(b, [*LOOP_INPUTS, *facts], body)
    return with_graphs(
        b, onnx.NodeProto(op_type="Loop"), [*limits, *states], {"body": graph}, facts
    )


def call(
    b: Builder,
    graph: Graph,
    scope: Mapping[str, Value],
    *arguments: Value,
    outputs: Sequence[Tensor] | None = None,
) -> list[Value]:
    """Emit a copy of a graph's nodes. `scope` stands in for outer tensors, by name."""
    values = {**scope, **{t.name: x for t, x in zip(graph.inputs, arguments, strict=True)}}
    copy_nodes(b, graph.nodes, values)
    return [values.get(tensor.name) or b.value(tensor) for tensor in outputs or graph.outputs]


def copy_nodes(b: Builder, nodes: Iterable[Node], values: dict[str, Value]) -> None:
    """Emit copies of nodes. `values` stands in for tensors by name, and gains the new outputs."""
    surgery = b.surgery
    for node in nodes:
        proto = surgery.proto_of(node)
        operands = [values.get(t.name) or b.value(t) if t.name else None for t in node.inputs]
        if has_subgraphs(node):
            graphs = {
                name: subgraph(b, list(map(surgery.fact, g.inputs)), partial(call, b, g, values))
                for name, g in node.attrs.items()
                if isinstance(g, gs.Graph)
            }
            # Each copy may have sizes of its own, so it must not share the original's symbols.
            facts = [surgery.fact(tensor).renamed({}) for tensor in node.outputs]
            results = with_graphs(b, proto, operands, graphs, facts)
        else:
            results = b.emit_like(proto, operands, len(node.outputs))
        values.update((t.name, x) for t, x in zip(node.outputs, results, strict=True) if t.name)
