"""Refuse an operator from an unknown domain that shares its name with a standard one.

TensorRT's parser ignores domains, so it would build `my.ops.Relu` as Relu, and ONNX Runtime, which
cannot run the node, would never show the difference.
"""

import onnx

from trtgraft.graph.protos import STANDARD_DOMAINS
from trtgraft.graph.surgery import walk
from trtgraft.rewrites.context import Context

_CHECKABLE_DOMAINS = (*STANDARD_DOMAINS, "com.microsoft", "ai.onnx.ml")


def refuse_impostors(context: Context) -> None:
    for node in walk(context.surgery.graph):
        if node.domain not in _CHECKABLE_DOMAINS and onnx.defs.has(node.op):
            why = f"TensorRT takes it for the standard {node.op}; export it as standard nodes"
            context.decide(node, "foreign", "refused", why)
