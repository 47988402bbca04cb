"""Refuse an operator from another domain that shares its name with a standard one.

TensorRT's parser ignores domains, so it would build `my.ops.Relu` as Relu. Those that a rule
knows, such as `com.microsoft.Attention`, are left to that rule.
"""

from collections.abc import Collection
from dataclasses import replace

import onnx

from trtgraft.graph.analysis.foreign_types import with_foreign_types
from trtgraft.graph.surgery import op_of, walk
from trtgraft.rewrites.context import Context
from trtgraft.rewrites.lowering import layers, numeric
from trtgraft.rewrites.program import Program, Settings

_KNOWN = {op for rule in (*layers.RULES, *numeric.RULES) for op in rule.ops}
_CPU_LAYOUT_DOMAIN = "com.microsoft.nchwc"
_CPU_LAYOUT = (
    "ONNX Runtime laid it out for one CPU",
    "convert the original model, or one optimised at ORT_ENABLE_EXTENDED",
)
_ATEN = "export the model with the default `operator_export_type`, at a newer opset"
_CLASSICAL_DOMAIN = "ai.onnx.ml"
_CLASSICAL = (
    "TensorRT has no operators for classical machine learning",
    "run it on the CPU with `--fallback onnxruntime`, or compile the model to tensor operators",
)


def refuse_impostors(context: Context) -> None:
    """Refuses a foreign operator that the parser would take for the standard one of its name."""
    for node in walk(context.surgery.graph):
        if node.domain == _CPU_LAYOUT_DOMAIN:
            context.decide(node, "foreign", "refused", *_CPU_LAYOUT)
        elif node.op == "ATen":
            name = node.attrs.get("operator", "an operator")
            context.decide(node, "foreign", "refused", f"only PyTorch can run its {name!r}", _ATEN)
        elif node.domain == _CLASSICAL_DOMAIN:
            context.decide(node, "foreign", "refused", *_CLASSICAL)
        elif op_of(node) != node.op and op_of(node) not in _KNOWN and onnx.defs.has(node.op):
            why = f"TensorRT takes it for the standard {node.op}"
            context.decide(node, "foreign", "refused", why, "export it as standard nodes")


def with_types(program: Program, lowered: Collection[str], settings: Settings) -> Program | None:
    """Declare the output types of unknown foreign nodes, which only running the model reveals."""
    typed = with_foreign_types(program.model, settings.observe, lowered)
    return None if typed is None else replace(program, model=typed)
