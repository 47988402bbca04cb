"""If nodes whose branches TensorRT cannot run as branches: both run, and one result is kept.

    If(c, a, b)  ->  Reshape(Slice(Concat(flat a, flat b), c ? 0 : size of a), c ? a's shape : b's)

That is so where a branch computes a size from data, and on TensorRT-RTX where they differ in shape.
"""

import numpy as np

from trtgraft.core.target import BRANCHES_OF_ONE_SHAPE
from trtgraft.graph.builder import Builder
from trtgraft.graph.facts import Fact
from trtgraft.graph.flow import SIZED_BY_DATA
from trtgraft.graph.surgery import Node, op_of, walk
from trtgraft.rewrites.context import Context, Outcome
from trtgraft.rewrites.control.branches import BRANCHES, unlike_outputs
from trtgraft.rewrites.control.speculation import call_regardless, pick
from trtgraft.rewrites.examples import estimates_of
from trtgraft.rewrites.sizes.origins import find_sizes


def run_both_branches(context: Context) -> None:
    """Runs both branches of an If that TensorRT cannot run as one, and keeps one result."""
    surgery = context.surgery
    if not any(op_of(node) == "If" for node in walk(surgery.graph)):
        return
    estimates = estimates_of(context)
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
        results = zip(*(call_regardless(b, b.node.attrs[n]) for n in BRANCHES[::-1]), strict=True)
        index = b.reshape(b.input(0), [1]).to(np.int64)
        return [pick(b, index, pair) for pair in results], f"both branches run, since {why}"

    context.apply("if", {"If"}, lower)
