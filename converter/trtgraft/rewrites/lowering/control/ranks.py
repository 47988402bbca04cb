"""Follow a tensor whose rank may be one of two through the nodes that read it."""

from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from trtgraft.graph.analysis.facts import Fact
from trtgraft.graph.analysis.flow import POINTWISE
from trtgraft.graph.analysis.infer import infer_node
from trtgraft.graph.builder import Builder
from trtgraft.graph.surgery import Graph, Node, has_subgraphs, op_of, with_nested

World = Mapping[str, Fact]
# Gives a node's results in each of the two worlds, or None to have them inferred.
Fork = Callable[[Node, Sequence[World]], Sequence[Sequence[Fact]] | None]


@dataclass
class Fate:
    """What becomes of two worlds, which start with the same elements in tensors of two ranks."""

    invalid: int | None = None  # the world in which a later node rejects its operands
    same_elements: bool = True  # every later node computes the same elements in both
    reaches_outputs: bool = False  # an output of the graph differs in rank


def follow_ranks(b: Builder, fork: Fork) -> Fate:
    """Infer the graph that holds the builder's node in both worlds."""
    surgery, graph, fate = b.surgery, _graph_of(b), Fate()
    worlds = [ChainMap({}, surgery.facts), ChainMap({}, surgery.facts)]

    def differs(name: str) -> bool:
        one, other = (world.get(name, Fact()).shape for world in worlds)
        return name in worlds[0].maps[0] and (
            one is None or other is None or len(one) != len(other)
        )

    for node in graph.nodes:
        reads = [tensor.name for inner in with_nested([node]) for tensor in inner.inputs]
        if not (results := fork(node, worlds)):
            if worlds[0].maps[0].keys().isdisjoint(reads):
                continue
            if unlike := [name for name in reads if differs(name)]:
                fate.same_elements &= _keeps_elements(node, unlike, worlds)
            if has_subgraphs(node):
                continue
            results = [infer_node(surgery.current_proto(node), w, surgery.opset) for w in worlds]
            valid = [facts[0].dtype is not None for facts in results]
            if valid[0] != valid[1]:
                return Fate(invalid=valid.index(False))
        for world, facts in zip(worlds, results, strict=True):
            world.update((t.name, f) for t, f in zip(node.outputs, facts, strict=False) if t.name)
    fate.reaches_outputs = any(differs(tensor.name) for tensor in graph.outputs)
    return fate


def _graph_of(b: Builder) -> Graph:
    graphs = b.enclosing[-1].subgraphs() if b.enclosing else [b.surgery.graph]
    return next(graph for graph in graphs if any(node is b.node for node in graph.nodes))


def _keeps_elements(node: Node, unlike: Sequence[str], worlds: Sequence[World]) -> bool:
    """Tell whether an extra axis of size 1 in the `unlike` operands changes no element."""
    op, facts = (
        op_of(node),
        [[w.get(t.name, Fact()) for w in worlds] for t in node.inputs if t.name],
    )
    if op == "Gather":
        return node.inputs[0].name not in unlike
    if op == "Reshape":
        sizes = facts[1][0].value
        return sizes is not None and bool(sizes.all())
    if op not in POINTWISE:
        return op == "Unsqueeze"
    if sum(one.shape not in ((), (1,)) for one, _ in facts) <= 1:
        return True
    # Operands broadcast from the right, so the extra axis must come first.
    return all(
        other.shape is not None and one.dims[len(one.dims) - len(other.dims) :] == other.dims
        for one, other in facts
    )
