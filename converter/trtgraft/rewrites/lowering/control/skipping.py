"""Skip a costly branch that is not taken, by running it in a loop of one iteration or none.

    If(c, a, b)  ->  pick(c, a, Loop(1, not c) { b })

TensorRT-RTX follows dynamic shapes through such a loop, which it does not do for an If. A merged
decoder's first branch, which projects the encoder's output, then costs its later steps nothing.
"""

import math
from collections.abc import Callable, Collection, Sequence
from itertools import takewhile

import numpy as np
import onnx

from trtgraft.graph.analysis.facts import Fact
from trtgraft.graph.analysis.flow import SIZED_BY_DATA, size_operands
from trtgraft.graph.analysis.infer import Facts
from trtgraft.graph.builder import END, Builder, Value
from trtgraft.graph.formulas.constants import is_constant
from trtgraft.graph.formulas.control_flow import LOOP_INPUTS, subgraph, with_graphs
from trtgraft.graph.surgery import Graph, Node, op_of, walk

_PRODUCTS = ("MatMul", "Gemm", "Conv", "ConvTranspose")
_WORTH_SKIPPING = 2**22  # multiplications


def work_of(branch: Graph, probes: Sequence[Facts]) -> int:
    """Return the most multiplications that the branch's products do at any probe."""
    return max(sum(_multiplications(node, facts) for node in branch.nodes) for facts in probes)


def _multiplications(node: Node, facts: Facts) -> int:
    if op_of(node) not in _PRODUCTS:
        return 0
    x, weights, y = (
        facts.get(t.name, Fact()).static_shape for t in (*node.inputs[:2], *node.outputs)
    )
    if not (x and weights and y):
        return 0
    return math.prod(y) * (math.prod(weights[1:]) if "Conv" in node.op else x[-1])


def is_worth_skipping(work: int, other_work: int) -> bool:
    return work >= max(_WORTH_SKIPPING, other_work // 5)


def fits_in_a_loop(branch: Graph, data: Collection[str]) -> bool:
    """A loop's body can have no size from data."""
    nodes = list(walk(branch))
    sizes = [*size_operands(nodes), *(node.inputs[0] for node in nodes if op_of(node) == "If")]
    is_plain = not any(op_of(node) in (*SIZED_BY_DATA, "Loop", "Scan") for node in nodes)
    return is_plain and not any(tensor.name in data for tensor in sizes)


def only_if(b: Builder, holds: Value, emit: Callable[[], list[Value]]) -> list[Value]:
    """Return `emit`'s results with a new first axis. They hold nothing of use unless `holds`."""

    def body(iteration: Value, condition: Value) -> list[Value]:
        results = emit()
        _tie_products(b, iteration)
        return [condition, *results]  # The builder crashes on a constant False here.

    graph = subgraph(b, LOOP_INPUTS, body)
    facts = [b.surgery.fact(tensor).stacked() for tensor in graph.outputs[1:]]
    # The builder keeps a comparison after a reduction on the host.
    on_host = b.reduce("ReduceMax", b.reshape(holds, [1]).to(np.int32), [0]) > 0
    operands = [b.constant(1, np.int64), on_host]
    return with_graphs(b, onnx.NodeProto(op_type="Loop"), operands, {"body": graph}, facts)


def _tie_products(b: Builder, iteration: Value) -> None:
    """Add the iteration, 0, to each product's input. TensorRT would else hoist it from the loop."""
    nodes, tied = list(b.nodes), {}
    inside = {iteration.tensor.name}
    b.nodes.clear()
    for node in nodes:
        is_inside = any(tensor.name in inside for tensor in node.inputs)
        if op_of(node) in _PRODUCTS and not is_inside:
            index = int(is_constant(node.inputs[0]))
            x = b.value(node.inputs[index])
            if x.tensor.name not in tied:
                tied[x.tensor.name] = x + iteration.to(x.dtype)
            node.inputs[index], is_inside = tied[x.tensor.name].tensor, True
        if is_inside and op_of(node) not in ("Shape", "Size"):
            inside.update(tensor.name for tensor in node.outputs)
        b.nodes.append(node)


def pick_of_two(b: Builder, weights: Sequence[Value], choices: Sequence[Value], rank: int) -> Value:
    """Choose between two results, either of which may come from `only_if`.

    One of the `weights` is 1 and the other 0. The sizes are arithmetic on them, so the host waits
    for the GPU once for all the outputs.
    """
    shapes = [b.Shape(x) if b.rank(x) == rank else b.slice(b.Shape(x), 0, 1, END) for x in choices]
    one, other = (x.fact.dims[b.rank(x) - rank :] for x in choices)
    fixed = [p if p == q and isinstance(p, int) else None for p, q in zip(one, other, strict=True)]
    plain = [shape for shape, x in zip(shapes, choices, strict=True) if b.rank(x) == rank]
    alike = [
        p == q and isinstance(p, (int, str) if plain else int)
        for p, q in zip(one, other, strict=True)
    ]
    shape = plain[0] if plain else b.constant([size or 0 for size in fixed], np.int64)
    if not all(alike):
        picked = b.Max(shapes[0] * weights[0], shapes[1] * weights[1])
        shape = b.Where(b.constant(alike), shape, picked)
    width = math.prod(size or 1 for size in takewhile(bool, reversed(fixed)))
    rows = [b.reshape(x, [-1, width]) for x in choices]
    places = b.arange(b.reduce("ReduceProd", shape, [0]) / width) + b.size(rows[0], 0) * weights[1]
    result = b.Reshape(b.Gather(b.Concat(*rows, axis=0), places), shape, allowzero=1)
    b.surgery.learn(result.tensor.name, Fact(choices[0].dtype, tuple(fixed)))
    return result
