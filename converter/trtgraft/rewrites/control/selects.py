"""If nodes whose branches TensorRT cannot run as branches: both run, and one result is kept.

    If(c, a, b)  ->  Reshape(Slice(Concat(flat a, flat b), c ? 0 : size of a), c ? a's shape : b's)

That is so where a branch computes a size from data, and on TensorRT-RTX where they differ in shape.
"""

import numpy as np

from trtgraft.core.target import BRANCHES_OF_ONE_SHAPE
from trtgraft.graph.bodies import copy_nodes
from trtgraft.graph.builder import Builder, Value
from trtgraft.graph.facts import Fact
from trtgraft.graph.infer import infer
from trtgraft.graph.surgery import Graph, Node, Surgery, op_of, operand, walk
from trtgraft.rewrites.context import Context, Outcome
from trtgraft.rewrites.control.branches import BRANCHES, unlike_outputs
from trtgraft.rewrites.control.loops import SIZED_BY_DATA
from trtgraft.rewrites.indexing.compaction import flatten
from trtgraft.rewrites.sizes.origins import find_sizes


def run_both_branches(context: Context) -> None:
    """Runs both branches of an If that TensorRT cannot run as one, and keeps one result."""
    surgery = context.surgery
    if not any(op_of(node) == "If" for node in walk(surgery.graph)):
        return
    model = surgery.export()
    estimates = [infer(model, example) for example in context.settings.examples or [{}]]
    sizes = {tensor.name for tensor in find_sizes(surgery, context.shape_inputs)}

    def differ_in_shape(node: Node) -> bool:
        pairs = zip(*(node.attrs[name].outputs for name in BRANCHES), strict=True)
        shapes = ({f.get(t.name, Fact()).static_shape for t in p} for p in pairs for f in estimates)
        return any(len(seen) > 1 for seen in shapes)

    def lower(b: Builder) -> Outcome:
        inside = [node for name in BRANCHES for node in walk(b.node.attrs[name])]
        if unlike_outputs(surgery, b.node):
            return None, ""
        if any(op_of(n) in SIZED_BY_DATA or sizes & {t.name for t in n.outputs} for n in inside):
            why = "one computes a size from data"
        elif context.settings.target.has_fault(BRANCHES_OF_ONE_SHAPE) and differ_in_shape(b.node):
            why = "they differ in shape"
        else:
            return None, ""
        results = zip(*(_regardless(b, b.node.attrs[name]) for name in BRANCHES), strict=True)
        condition = b.scalar(b.input(0))
        return [_either(b, condition, *pair) for pair in results], f"both branches run, since {why}"

    context.apply("if", {"If"}, lower)


def _regardless(b: Builder, branch: Graph) -> list[Value]:
    """A copy of the branch. Its Squeezes, which the condition often guards, take any size."""
    values: dict[str, Value] = {}
    for node in branch.nodes:
        if (axes := _squeezed_axes(b.surgery, node)) is None:
            copy_nodes(b, [node], values)
            continue
        x = values.get(node.inputs[0].name) or b.value(node.inputs[0])
        for axis in sorted((axis % b.rank(x) for axis in axes), reverse=True):
            x = b.Gather(x, b.constant(0, np.int64), axis=axis)
        values[node.outputs[0].name] = x
    return [values.get(tensor.name) or b.value(tensor) for tensor in branch.outputs]


def _squeezed_axes(surgery: Surgery, node: Node) -> list[int] | None:
    if op_of(node) != "Squeeze":
        return None
    given = operand(node, 1)
    axes = node.attrs.get("axes") if given is None else surgery.fact(given).value
    return None if axes is None else list(map(int, axes))


def _either(b: Builder, condition: Value, one: Value, other: Value) -> Value:
    if one.fact.static_shape is not None and one.fact.static_shape == other.fact.static_shape:
        return b.Where(condition, one, other)
    sizes = []
    for axis in range(b.rank(one)):
        first, second = b.size(one, axis), b.size(other, axis)
        same = first.fact.value is not None and first.fact.value == second.fact.value
        # The Min changes nothing, but bounds a size that the data has picked.
        sizes.append(first if same else b.Min(b.Where(condition, first, second), first + second))
    flat, count = flatten(b, one), b.constant([1], np.int64)
    for size in sizes:
        count = count * size
    places = b.arange(count) + b.Where(condition, 0, b.size(flat, 0))
    return b.reshape(b.Gather(b.Concat(flat, flatten(b, other), axis=0), places), sizes)
