"""Refuse an operator from another domain that shares its name with a standard one.

TensorRT's parser ignores domains, so it would build `my.ops.Relu` as Relu. Those that a rule
knows, such as `com.microsoft.Attention`, are left to that rule.
"""

import onnx

from trtgraft.graph.surgery import op_of, walk
from trtgraft.rewrites import numeric
from trtgraft.rewrites.context import Context

_KNOWN = {op for rule in numeric.RULES for op in rule.ops}
_CPU_LAYOUT_DOMAIN = "com.microsoft.nchwc"
_CPU_LAYOUT = (
    "ONNX Runtime laid it out for one CPU; convert the original model, or one optimised at "
    "ORT_ENABLE_EXTENDED"
)


def refuse_impostors(context: Context) -> None:
    """Refuses a foreign operator that the parser would take for the standard one of its name."""
    for node in walk(context.surgery.graph):
        if node.domain == _CPU_LAYOUT_DOMAIN:
            context.decide(node, "foreign", "refused", _CPU_LAYOUT)
        elif op_of(node) != node.op and op_of(node) not in _KNOWN and onnx.defs.has(node.op):
            why = f"TensorRT takes it for the standard {node.op}; export it as standard nodes"
            context.decide(node, "foreign", "refused", why)
