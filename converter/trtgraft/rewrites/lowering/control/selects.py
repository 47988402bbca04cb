"""Replace an If that TensorRT cannot run with both of its branches and a choice of result.

    If(c, a, b)  ->  Reshape(Slice(Concat(flat a, flat b), c ? 0 : size of a), c ? a's shape : b's)
    If(c, a, b)  ->  Where(c, a, b), for results of one shape

This is needed when a branch computes a size from data and, on TensorRT-RTX, when the branches'
shapes differ or are dynamic.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial, reduce
from operator import and_

import numpy as np

from trtgraft.core.shapes import Shape
from trtgraft.core.target import BRANCHES_OF_ONE_SHAPE, STALE_SHAPES_IN_BRANCHES
from trtgraft.graph.analysis.facts import Fact
from trtgraft.graph.analysis.flow import SIZED_BY_DATA
from trtgraft.graph.analysis.infer import Facts
from trtgraft.graph.builder import Builder, Value
from trtgraft.graph.formulas.axes import sizes_of
from trtgraft.graph.surgery import Graph, Node, Tensor, op_of, walk
from trtgraft.rewrites.context import Context, Outcome
from trtgraft.rewrites.examples import estimate_apart, estimates_of, probes_of
from trtgraft.rewrites.lowering.control.branches import BRANCHES, unlike_outputs
from trtgraft.rewrites.lowering.control.guards import guarded
from trtgraft.rewrites.lowering.control.skipping import (
    fits_in_a_loop,
    is_worth_skipping,
    only_if,
    pick_of_two,
    work_of,
)
from trtgraft.rewrites.lowering.control.speculation import call_regardless, pick
from trtgraft.rewrites.lowering.sizes.origins import data_tensors, find_sizes


def skip_costly_branches(context: Context) -> None:
    """Puts a costly branch in a loop that runs once or never, if TensorRT cannot run its If."""
    if any(op_of(node) == "If" for node in context.surgery.graph.nodes):
        estimates, data = estimates_of(context), data_tensors(context.surgery, context.shape_inputs)
        costly = {
            node.name: skipped
            for node in context.surgery.graph.nodes
            if op_of(node) == "If" and any(skipped := _worth_skipping(node, estimates, data))
        }
        if costly:
            _replace_ifs(context, costly)


def run_both_branches(context: Context) -> None:
    """Runs both branches of an If that TensorRT cannot run as one, and keeps one result."""
    if any(op_of(node) == "If" for node in walk(context.surgery.graph)):
        _replace_ifs(context, None)


def _worth_skipping(node: Node, estimates: Sequence[Facts], data: set[str]) -> list[bool]:
    """Decide for the else branch, and for the then branch."""
    branches = [node.attrs[name] for name in BRANCHES[::-1]]
    work = [work_of(branch, estimates) for branch in branches]
    pairs = zip(branches, work, work[::-1], strict=True)
    return [is_worth_skipping(*both) and fits_in_a_loop(branch, data) for branch, *both in pairs]


def _replace_ifs(context: Context, costly: Mapping[str, list[bool]] | None) -> None:
    """Replace every If that needs it or, given `costly`, only those in the Ifs that it names."""
    surgery, target = context.surgery, context.settings.target
    estimates = estimates_of(context)
    probes = [*estimates, *probes_of(context)]
    everywhere = [*estimates, estimate_apart(context)]
    sizes = {tensor.name for tensor in find_sizes(surgery, context.shape_inputs)}
    inputs_vary = any(surgery.fact(x).static_shape is None for x in surgery.graph.inputs)
    is_dynamic = inputs_vary or context.shape_inputs or sizes or _is_sized_by_data(surgery.graph)

    misfits: list[Node] = []

    def has_dynamic_shapes(nodes: list[Node]) -> bool:
        tensors = (t for node in nodes for t in (*node.inputs, *node.outputs) if t.name)
        shapes = ({_shape(t, facts) for facts in estimates} for t in tensors)
        return bool(is_dynamic) and any(len(seen) > 1 or None in seen for seen in shapes)

    def are_alike(node: Node) -> bool:
        return all(len(seen) == 1 and None not in seen for seen in _result_shapes(node, everywhere))

    def lower(b: Builder) -> Outcome:
        inside = [node for name in BRANCHES for node in walk(b.node.attrs[name])]
        outermost = (*b.enclosing, b.node)[0]
        if unlike_outputs(surgery, b.node) or (costly and outermost.name not in costly):
            return None, ""
        choose = pick
        if any(op_of(n) in SIZED_BY_DATA or sizes & {t.name for t in n.outputs} for n in inside):
            why = "one computes a size from data"
        elif target.has_fault(BRANCHES_OF_ONE_SHAPE) and any(
            len(seen) > 1 for seen in _result_shapes(b.node, estimates)
        ):
            why = "they differ in shape"
        elif target.has_fault(STALE_SHAPES_IN_BRANCHES) and has_dynamic_shapes(inside):
            why = "TensorRT-RTX may run a branch at an earlier run's shapes"
            choose = _pick_alike if are_alike(b.node) else pick
        else:
            return None, ""
        branches = [b.node.attrs[name] for name in BRANCHES[::-1]]
        emitters = [
            partial(call_regardless, b, g, probes=probes, misfits=misfits) for g in branches
        ]
        index = b.reshape(b.input(0), [1]).to(np.int64)
        if costly and not b.enclosing:
            results = _skipping(b, index, emitters, costly[b.node.name])
            return results, f"a costly branch becomes a loop that runs once or never, since {why}"
        pairs = zip(*(emit() for emit in emitters), strict=True)
        return [choose(b, index, pair) for pair in pairs], f"both branches run, since {why}"

    context.apply("if", {"If"}, lower, mishandled=True)
    context.input_limits += [
        f"{node.op} {node.name!r} fits only some shapes, so the engine fails at the others even "
        "where its branch is not taken. Fix the condition, with --fix or --dim."
        for node in misfits[:1]
    ]


def _skipping(
    b: Builder, index: Value, emitters: Sequence[Callable[[], list[Value]]], skipped: Sequence[bool]
) -> list[Value]:
    conditions = (~b.input(0), b.input(0))
    ways = zip(conditions, emitters, skipped, strict=True)
    results = [only_if(b, holds, emit) if skip else emit() for holds, emit, skip in ways]
    index = b.Max(b.Min(index, 1), 0)  # This changes nothing, but bounds the sizes that it picks.
    weights, pairs = (1 - index, index), zip(*results, strict=True)
    return [pick_of_two(b, weights, pair, b.rank(pair[0]) - skipped[0]) for pair in pairs]


def _is_sized_by_data(graph: Graph) -> bool:
    return any(op_of(node) in SIZED_BY_DATA for node in walk(graph))


def _shape(tensor: Tensor, facts: Facts) -> Shape | None:
    return facts.get(tensor.name, Fact()).static_shape


def _result_shapes(node: Node, estimates: Sequence[Facts]) -> Iterator[set[Shape | None]]:
    """Yield the set of shapes that the two branches give, for each output and each estimate."""
    pairs = zip(*(node.attrs[name].outputs for name in BRANCHES), strict=True)
    return ({_shape(t, facts) for t in pair} for pair in pairs for facts in estimates)


def _pick_alike(b: Builder, index: Value, choices: Sequence[Value]) -> Value:
    """Choose between two results of one shape. A run in which their shapes differ fails."""
    one, other = choices
    result = b.Where(b.scalar(b.Equal(index, 1)), other, one)
    if one.fact.static_shape is not None and one.fact.static_shape == other.fact.static_shape:
        return result
    agreements = (b.Equal(*pair) for pair in zip(sizes_of(b, one), sizes_of(b, other), strict=True))
    return guarded(b, result, reduce(and_, agreements))
