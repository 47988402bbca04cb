"""Store a loop's next state before a reduction reads it.

    next = f(state), ReduceMin(next)  ->  next = fence(f(state)), ReduceMin(next)

TensorRT-RTX may write the next state over the old one, and then compute it again inside the
reduction's kernel. The reduction then sees f(f(state)).
"""

from collections.abc import Iterator

from trtgraft.core.arrays import is_float
from trtgraft.core.target import OVERWRITES_STATES
from trtgraft.graph.analysis.flow import POINTWISE
from trtgraft.graph.builder import Builder
from trtgraft.graph.formulas.fence import fence
from trtgraft.graph.surgery import Graph, Node, Tensor, op_of, past_identities, walk
from trtgraft.rewrites.context import Context, Outcome


def store_reduced_states(context: Context) -> None:
    """Stores a loop's next state before a reduction reads it, which TensorRT would get wrong."""
    if not context.settings.target.has_fault(OVERWRITES_STATES):
        return
    bodies = (node.attrs["body"] for node in walk(context.surgery.graph) if op_of(node) == "Loop")
    # The loops that our own rules write are known to be right, and a fence would slow them.
    states = {t.name for body in bodies for t in _reduced(body) if context.is_original(t.name)}

    def lower(b: Builder) -> Outcome:
        result = b.node.outputs[0]
        dtype = b.surgery.fact(result).dtype
        if result.name not in states or dtype is None or not is_float(dtype):
            return None, ""
        return fence(b, b.repeat(*b.inputs())), "stored, or TensorRT would compute it twice"

    if states:
        context.apply("overwritten-states", POINTWISE, lower)


def _reduced(body: Graph) -> Iterator[Tensor]:
    """Yield each next state that is an elementwise function of the old one, and is reduced."""
    for old, new in zip(body.inputs[2:], map(past_identities, body.outputs[1:]), strict=False):
        is_update = any(op_of(n) in POINTWISE and n.outputs[0] is new for n in _fused_readers(old))
        if is_update and any(op_of(node).startswith("Reduce") for node in _fused_readers(new)):
            yield new


def _fused_readers(tensor: Tensor) -> Iterator[Node]:
    """Yield the nodes that read a tensor, directly or through elementwise ones."""
    pending, seen = [tensor], {tensor.name}
    while pending:
        for node in pending.pop().outputs:
            yield node
            if op_of(node) in POINTWISE and node.outputs[0].name not in seen:
                seen.add(node.outputs[0].name)
                pending.append(node.outputs[0])
