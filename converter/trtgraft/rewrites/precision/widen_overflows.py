"""Widen the nodes that overflow in a model that is already in half precision.

ONNX Runtime computes FP16 chains in FP32, so such a model can work there and not on a GPU.

    ReduceMean(Pow(half x, 2))  ->  Cast<half>(ReduceMean(Pow(Cast<float>(x), 2)))
"""

from pathlib import Path

import numpy as np
import onnx

from trtgraft.core.precision import Choice, Kept
from trtgraft.graph.builder import Builder, Replacement
from trtgraft.graph.formulas.widen import Widener
from trtgraft.graph.opsets.retry import edit
from trtgraft.graph.replace import replace_nodes
from trtgraft.graph.surgery import Surgery, Tensor, has_subgraphs, op_of
from trtgraft.rewrites.precision.operators import SIZES
from trtgraft.rewrites.precision.view import HEADROOM, View

_HIGHEST = float(np.finfo(np.float16).max) / HEADROOM
_LOWEST_MASK = -2 * float(np.finfo(np.float16).max)  # a mask, and a score added to it


def choose_repairs(view: View) -> Choice | None:
    """Choose the nodes to widen. `view.spans` must come from a run that rounded nothing."""

    def overflows(tensor: Tensor) -> bool:
        span = view.spans.get(tensor.name)
        is_half = view.surgery.fact(tensor).dtype == np.float16
        return bool(is_half and span and (span.high > _HIGHEST or span.low < _LOWEST_MASK))

    kept, wide = [], set[str]()
    for node in view.all_nodes:
        if (
            all(tensor.name for tensor in (*node.inputs, *node.outputs))
            and op_of(node) == node.op not in (*SIZES, "Constant", "ConstantOfShape", "Cast")
            and not has_subgraphs(node)
            and (any(map(overflows, node.outputs)) or any(t.name in wide for t in node.inputs))
        ):
            wide.update(tensor.name for tensor in node.outputs if overflows(tensor))
            kept.append(Kept(node.name, node.op, "its values are too large for float16"))
    return Choice(view.structure, tuple(kept), (), only_repairs=True) if kept else None


def repair(model: onnx.ModelProto, folder: Path, choice: Choice) -> onnx.ModelProto:
    names = {kept.node for kept in choice.kept}

    def widen_all(surgery: Surgery) -> onnx.ModelProto:
        widener = Widener(np.float32)

        def widen(b: Builder) -> Replacement:
            return widener.recompute(b) if b.node.name in names else None

        replace_nodes(surgery, widen)
        return surgery.export()

    return edit(model, folder, widen_all)
