"""Keep TensorRT-RTX from restarting a loop in which a state begins as a plain copy.

    Loop(x, buffer)  ->  Loop(Max(x, x), buffer)

If such a state has a dynamic size, and so has another, every iteration may run as if it were the
first. The loop is then wrong, or never ends. A state that a kernel computes is right.
"""

import onnx

from trtgraft.core.target import RESTARTS_LOOPS
from trtgraft.graph.builder import Builder, Value
from trtgraft.graph.formulas.control_flow import with_graphs
from trtgraft.graph.surgery import op_of, past
from trtgraft.rewrites.context import Context, Outcome

_VIEWS = ("Identity", "Reshape", "Squeeze", "Unsqueeze", "Flatten")
_TYPES = ("float32", "float16", "bfloat16", "int32", "int64")


def compute_copied_states(context: Context) -> None:
    """Computes a loop's first state of dynamic size, where TensorRT would only copy it."""

    def lower(b: Builder) -> Outcome:
        count, go, *states = b.inputs()
        dynamic = [x for x in states if x and x.fact.shape and x.fact.static_shape is None]
        copied = {x.tensor.name for x in dynamic if _is_copied(x)}
        if len(dynamic) < 2 or not copied:
            return None, ""
        firsts = [b.Max(x, x) if x and x.tensor.name in copied else x for x in states]
        graphs = {"body": b.node.attrs["body"]}
        facts = [b.surgery.fact(tensor) for tensor in b.node.outputs]
        loop = with_graphs(b, onnx.NodeProto(op_type="Loop"), [count, go, *firsts], graphs, facts)
        return loop, "its first state is computed, or TensorRT would restart the loop"

    if context.settings.target.has_fault(RESTARTS_LOOPS):
        context.apply("copied-states", {"Loop"}, lower)


def _is_copied(x: Value) -> bool:
    """A state is written over, so it is copied unless the loop alone reads it."""
    source = past(x.tensor, *_VIEWS)
    readers = [node for node in source.outputs if op_of(node) not in ("Shape", "Size")]
    return str(x.dtype) in _TYPES and (not source.inputs or len(readers) > 1)
