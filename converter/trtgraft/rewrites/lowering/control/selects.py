"""Replace an If that TensorRT cannot run with both of its branches and a choice of result.

    If(c, a, b)  ->  Reshape(Slice(Concat(flat a, flat b), c ? 0 : size of a), c ? a's shape : b's)
    If(c, a, b)  ->  Where(c, a, b), for results of one shape

This is needed when a branch computes a size from data and, on TensorRT-RTX, when the branches'
shapes differ or are dynamic.
"""

from collections.abc import Iterator, Sequence
from functools import reduce
from operator import and_

import numpy as np

from trtgraft.core.shapes import Shape
from trtgraft.core.target import BRANCHES_OF_ONE_SHAPE, STALE_SHAPES_IN_BRANCHES
from trtgraft.graph.analysis.facts import Fact
from trtgraft.graph.analysis.flow import SIZED_BY_DATA
from trtgraft.graph.analysis.infer import Facts
from trtgraft.graph.builder import Builder, CannotLowerError, Value
from trtgraft.graph.formulas.axes import sizes_of
from trtgraft.graph.surgery import Graph, Node, Tensor, op_of, walk
from trtgraft.rewrites.context import Context, Outcome
from trtgraft.rewrites.examples import estimate_apart, estimates_of
from trtgraft.rewrites.lowering.control.branches import BRANCHES, unlike_outputs
from trtgraft.rewrites.lowering.control.speculation import call_regardless, guarded, pick
from trtgraft.rewrites.lowering.sizes.origins import find_sizes

_UNGUARDED = ("Reshape", "Split", "Conv", "MaxPool", "AveragePool")


def run_both_branches(context: Context) -> None:
    """Runs both branches of an If that TensorRT cannot run as one, and keeps one result."""
    surgery, target = context.surgery, context.settings.target
    if not any(op_of(node) == "If" for node in walk(surgery.graph)):
        return
    estimates = estimates_of(context)
    everywhere = [*estimates, estimate_apart(context)]
    sizes = {tensor.name for tensor in find_sizes(surgery, context.shape_inputs)}
    inputs_vary = any(surgery.fact(x).static_shape is None for x in surgery.graph.inputs)
    is_dynamic = inputs_vary or context.shape_inputs or sizes or _is_sized_by_data(surgery.graph)

    def has_dynamic_shapes(nodes: list[Node]) -> bool:
        tensors = (t for node in nodes for t in (*node.inputs, *node.outputs) if t.name)
        shapes = ({_shape(t, facts) for facts in estimates} for t in tensors)
        return bool(is_dynamic) and any(len(seen) > 1 or None in seen for seen in shapes)

    def are_alike(node: Node) -> bool:
        return all(len(seen) == 1 and None not in seen for seen in _result_shapes(node, everywhere))

    def lower(b: Builder) -> Outcome:
        inside = [node for name in BRANCHES for node in walk(b.node.attrs[name])]
        if unlike_outputs(surgery, b.node):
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
        if misfit := next((node for node in inside if _fits_only_some(node, estimates)), None):
            raise CannotLowerError(
                f"both branches must run, since {why}, and {misfit.op} {misfit.name!r} fits only "
                "some of the shapes; fix the dimension that it tests, with --dim"
            )
        results = zip(*(call_regardless(b, b.node.attrs[n]) for n in BRANCHES[::-1]), strict=True)
        index = b.reshape(b.input(0), [1]).to(np.int64)
        return [choose(b, index, pair) for pair in results], f"both branches run, since {why}"

    context.apply("if", {"If"}, lower, mishandled=True)


def _is_sized_by_data(graph: Graph) -> bool:
    return any(op_of(node) in SIZED_BY_DATA for node in walk(graph))


def _shape(tensor: Tensor, facts: Facts) -> Shape | None:
    return facts.get(tensor.name, Fact()).static_shape


def _fits_only_some(node: Node, estimates: Sequence[Facts]) -> bool:
    """Tell whether a node that cannot be guarded is valid at only some corners of the profile."""
    if op_of(node) not in _UNGUARDED:
        return False

    def has_values(tensor: Tensor, facts: Facts) -> bool:
        return (shape := _shape(tensor, facts)) is not None and min(shape, default=1) > 0

    x, y = node.inputs[0], node.outputs[0]
    return len({has_values(y, facts) for facts in estimates if has_values(x, facts)}) > 1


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
