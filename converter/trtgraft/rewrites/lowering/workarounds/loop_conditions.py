"""Have the host read a loop's condition as a number, and compare it there.

    go  ->  ReduceMax(Cast<int32>(go)) > 0

The host waits for the condition after each iteration. TensorRT-RTX 1.6 gave no answer for a loop in
which it waited for a one-byte bool, and runs those in which it waits for four bytes.
"""

import numpy as np

from trtgraft.core.target import BOOL_LOOP_CONDITIONS
from trtgraft.graph.analysis.flow import ancestors
from trtgraft.graph.builder import Builder, Value
from trtgraft.graph.formulas.control_flow import identity
from trtgraft.graph.surgery import Graph, Surgery, op_of, producer, walk
from trtgraft.rewrites.context import Context


def widen_loop_conditions(context: Context) -> None:
    """Has the host read a loop's stop condition as an int32, and not as a bool."""
    surgery = context.surgery
    if not context.settings.target.has_fault(BOOL_LOOP_CONDITIONS):
        return
    for loop in [node for node in walk(surgery.graph) if op_of(node) == "Loop"]:
        body = loop.attrs["body"]
        if _is_a_bool_from_the_gpu(surgery, body):
            b = Builder(surgery, loop, ())
            body.outputs[0] = identity(b, read_as_int32(b, b.value(body.outputs[0]))).tensor
            body.nodes = [*body.nodes, *b.nodes]
            context.adopt(loop, b.nodes)
            context.decide(loop, "loop", "rewritten", "the host reads its condition as an int32")


def read_as_int32(b: Builder, condition: Value) -> Value:
    """Return an equal scalar. The builder keeps a comparison after a reduction on the host."""
    return b.reduce("ReduceMax", b.reshape(condition, [1]).to(np.int32), [0]) > 0


def _is_a_bool_from_the_gpu(surgery: Surgery, body: Graph) -> bool:
    """The host itself computes with integer scalars, and makes a last comparison of numbers."""
    if producer(body.outputs[0], "Greater", "Less"):
        return False
    inner = {tensor.name for node in body.nodes for tensor in node.outputs}
    facts = (surgery.fact(t) for t in ancestors(body.outputs[:1]) if t.name in inner)
    return any(f.shape not in ((), (1,)) or f.dtype is None or f.dtype.kind == "f" for f in facts)
