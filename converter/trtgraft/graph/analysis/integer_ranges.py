"""Find an upper limit on an integer tensor's values, where the graph itself implies one."""

from trtgraft.graph.analysis.flow import MOVERS
from trtgraft.graph.surgery import Surgery, Tensor, op_of

_DEEPEST = 12


def upper_limit(surgery: Surgery, tensor: Tensor, depth: int = _DEEPEST) -> int | None:
    value = surgery.fact(tensor).value
    if value is not None:
        return int(value.max()) if value.size else None
    if not tensor.inputs or not depth:
        return None
    node = tensor.inputs[0]
    op, operands = op_of(node), node.inputs
    if op in MOVERS or op == "Cast":
        operands = operands[:1]
    elif op == "Clip":
        operands = [operand for operand in operands[2:] if operand.name]
    elif op == "ReduceMin" and operands[0].inputs and op_of(operands[0].inputs[0]) == "Concat":
        is_whole = surgery.fact(tensor).static_shape in ((), (1,))
        operands = operands[0].inputs[0].inputs if is_whole else []
    elif op != "Min":
        return None
    limits = (upper_limit(surgery, operand, depth - 1) for operand in operands)
    return min((limit for limit in limits if limit is not None), default=None)
