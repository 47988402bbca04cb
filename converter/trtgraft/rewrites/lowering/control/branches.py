"""Remove If nodes whose branches differ in rank, which TensorRT cannot build.

    If(true, a, b)                  ->  a
    Reshape(If(c, Squeeze(x), x))   ->  Reshape(x)
    Flatten(Relu(If(c, a, b)))      ->  If(c, Flatten(Relu(a)), Flatten(Relu(b)))

A condition that is the same at the profile's min, opt and max is fixed, with a run-time check.
So is one that has a single useful value, as the other branch's rank makes a later node fail.
"""

from collections import ChainMap
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import onnx

from trtgraft.graph.analysis.facts import Fact
from trtgraft.graph.analysis.infer import infer_node
from trtgraft.graph.builder import Builder, Value
from trtgraft.graph.formulas.control_flow import call, copy_nodes, subgraph, with_graphs
from trtgraft.graph.surgery import Graph, Node, Surgery, Tensor, has_subgraphs, op_of, past, walk
from trtgraft.rewrites.context import Context, Outcome
from trtgraft.rewrites.lowering.control.guards import guarded
from trtgraft.rewrites.lowering.control.ranks import follow_ranks

BRANCHES = ("then_branch", "else_branch")
_VIEWS = ("Squeeze", "Unsqueeze", "Reshape", "Flatten")


def _branch(node: Node, condition: object) -> Graph:
    return node.attrs[BRANCHES[0 if condition else 1]]


def _ifs(surgery: Surgery) -> list[Node]:
    return [node for node in walk(surgery.graph) if op_of(node) == "If"]


def _taken(b: Builder, condition: object) -> list[Value]:
    """Inline the branch that is taken. Its nodes are moved, so they keep their names and noise."""
    branch = _branch(b.node, condition)
    b.nodes += branch.nodes
    branch.nodes = []
    return [b.Identity(b.value(output)) for output in branch.outputs]


def resolve_fixed_branches(context: Context) -> None:
    """Inlines an If whose condition is a constant, or is decided by the profile."""

    def lower(b: Builder) -> Outcome:
        if (condition := b.input(0).fact.value) is not None:
            return _taken(b, condition.item()), "its condition is a constant"
        if not unlike_outputs(b.surgery, b.node):
            return None, ""
        both = [list(_results(b.surgery, b.node, name).values()) for name in BRANCHES]
        invalid = follow_ranks(b, lambda node, _: both if node is b.node else None).invalid
        if invalid is not None and _only_reshapes(b.node.attrs[BRANCHES[1 - invalid]]):
            return _taken(b, invalid), "a later node fails on the rank of its other branch"
        estimates = (facts.get(b.node.inputs[0].name, Fact()) for facts in b.surgery.estimates)
        seen = {None if fact.value is None else bool(fact.value.item()) for fact in estimates}
        if len(seen) != 1 or None in seen or any(op_of(n) != "If" for n in b.enclosing):
            return None, ""
        # The condition might differ between the corners, so a guard makes such a run fail.
        holds = b.scalar(b.input(0) if True in seen else ~b.input(0))
        results = [guarded(b, y, holds) for y in _taken(b, True in seen)]
        return results, "its condition is the same over the profile"

    while nodes := _ifs(context.surgery):
        if any(unlike_outputs(context.surgery, node) for node in nodes):
            context.estimate_all()
        context.apply("if", {"If"}, lower)
        if len(_ifs(context.surgery)) == len(nodes):
            return
        context.surgery.reinfer()


def _only_reshapes(branch: Graph) -> bool:
    """Such a branch needs no check of its condition, since it cannot give other values."""
    return all(op_of(node) in (*_VIEWS, "Identity", "Constant") for node in branch.nodes)


def _differ(one: Fact, other: Fact) -> bool:
    """Tell whether two tensors differ in rank or, if they may hold shapes, in length."""
    if one.shape is None or other.shape is None:
        return False
    shapes = one.dtype == np.int64 and len(one.shape) == 1 and None not in one.shape + other.shape
    return len(one.shape) != len(other.shape) or (shapes and one.shape != other.shape)


def unlike_outputs(surgery: Surgery, node: Node) -> list[Tensor]:
    pairs = zip(node.outputs, *(node.attrs[name].outputs for name in BRANCHES), strict=True)
    ranks = ((y, [surgery.fact(t).rank_only() for t in both]) for y, *both in pairs)
    return [y for y, facts in ranks if _differ(*facts)]


@dataclass
class _Fork:
    """An If, and the later nodes whose results still differ in rank between its branches."""

    node: Node
    worlds: list[ChainMap[str, Fact]]
    followers: list[Node] = field(default_factory=list)


def join_unlike_branches(context: Context) -> None:
    """Moves an If's readers into its branches until their ranks agree."""
    surgery = context.surgery
    forks: dict[str, _Fork] = {}  # by tensor of undecided rank

    def lower(b: Builder) -> Outcome:
        node = b.node
        if op_of(node) == "If" and (unlike := unlike_outputs(surgery, node)):
            worlds = [ChainMap(_results(surgery, node, name), surgery.facts) for name in BRANCHES]
            forks.update(dict.fromkeys((y.name for y in unlike), _Fork(node, worlds)))
            return None, ""
        read = {id(fork): fork for t in node.inputs if (fork := forks.get(t.name))}
        if len(read) != 1 or has_subgraphs(node):
            return None, ""
        (fork,) = read.values()
        proto = surgery.current_proto(node)
        facts = [infer_node(proto, world, surgery.opset) for world in fork.worlds]
        if not any(map(_differ, *facts)):
            return _in_each_branch(b, fork), "moved into the branches of an If that differ in rank"
        fork.followers.append(node)
        for world, results in zip(fork.worlds, facts, strict=True):
            world.update((t.name, fact) for t, fact in zip(node.outputs, results, strict=True))
        forks.update((t.name, fork) for t in node.outputs if t.name)
        return None, ""

    if not any(unlike_outputs(surgery, node) for node in _ifs(surgery)):
        return
    context.apply("if", None, lower)
    surgery.reinfer()
    for node in _ifs(surgery):
        if any(y.outputs or y in surgery.graph.outputs for y in unlike_outputs(surgery, node)):
            why = "its branches differ in rank, and an engine's tensor has one"
            remedy = "fix what it tests, with --dim, --shapes or --fix"
            context.decide(node, "if", "refused", why, remedy)


def _results(surgery: Surgery, node: Node, branch: str) -> dict[str, Fact]:
    pairs = zip(node.outputs, node.attrs[branch].outputs, strict=True)
    return {outer.name: surgery.fact(inner) for outer, inner in pairs}


def _in_each_branch(b: Builder, fork: _Fork) -> list[Value]:
    if (source := _reshaped_source(b, fork)) is not None:
        return [b.repeat(b.value(source), b.input(1))]

    def finish(branch: Graph) -> list[Value]:
        values = {t.name: x for t, x in zip(fork.node.outputs, call(b, branch, {}), strict=True)}
        copy_nodes(b, [*fork.followers, b.node], values)
        return [values[tensor.name] for tensor in b.node.outputs]

    graphs = {name: subgraph(b, [], partial(finish, fork.node.attrs[name])) for name in BRANCHES}
    facts = [b.surgery.fact(tensor).rank_only() for tensor in graphs[BRANCHES[0]].outputs]
    return with_graphs(
        b, onnx.NodeProto(op_type="If"), [b.value(fork.node.inputs[0])], graphs, facts
    )


def _reshaped_source(b: Builder, fork: _Fork) -> Tensor | None:
    """If a Reshape reads an If whose branches only reshape one tensor, return that tensor."""
    if op_of(b.node) != "Reshape" or b.node.inputs[0] not in fork.node.outputs:
        return None
    sizes = b.input(1).fact.value
    if not b.attribute("allowzero") and (sizes is None or not sizes.all()):
        return None
    index = [t.name for t in fork.node.outputs].index(b.node.inputs[0].name)
    sources = [past(fork.node.attrs[name].outputs[index], *_VIEWS) for name in BRANCHES]
    return sources[0] if sources[0] is sources[1] else None
