"""Compute the sum of two pointwise convolutions as one, as at ResNet's projection shortcuts.

    Conv(x, v) + Conv<strides = s>(y, w)  ->  Conv(Concat(x, y[..., ::s, ::s]), [v, w])

TensorRT-RTX adds the first result inside the second convolution's kernel. On Hopper that kernel
starts early, and may read the result before it is written, so some runs are wrong.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from trtgraft.core.report import Decision
from trtgraft.core.target import RACES_ON_SHORTCUTS
from trtgraft.graph.analysis.facts import Fact
from trtgraft.graph.analysis.infer import Facts
from trtgraft.graph.builder import Builder, Value
from trtgraft.graph.formulas.constants import weights
from trtgraft.graph.formulas.kernels import Convolution, as_convolution
from trtgraft.graph.protos import all_nodes
from trtgraft.graph.replace import replace_nodes
from trtgraft.graph.surgery import Node, Surgery
from trtgraft.rewrites.context import Context
from trtgraft.rewrites.examples import estimate_apart, estimates_of
from trtgraft.rewrites.program import Program, Settings

_SUMS = ("Add", "Sum")
_WHY = "one convolution, or TensorRT may add a result before it is written"
_END = np.iinfo(np.int64).max


def join_summed_convolutions(program: Program, settings: Settings) -> Program | None:
    """Computes the sum of two pointwise convolutions as one, since TensorRT's two kernels race."""
    # The sums that our own passes make are there for accuracy, so only the model's are joined.
    own = list(all_nodes(program.source.proto.graph))
    sums = {node.name for node in own if node.op_type in _SUMS}
    has_convolutions = any(node.op_type == "Conv" for node in own)
    if not (program.target.has_fault(RACES_ON_SHORTCUTS) and sums and has_convolutions):
        return None
    decisions, surgery = [], Surgery(program.model, program.source.folder)

    @cache
    def estimates() -> list[Facts]:
        context = Context(Surgery(program.model, program.source.folder), settings)
        return [*estimates_of(context), estimate_apart(context)]

    def join(b: Builder) -> Value | None:
        name = program.origins.get(b.node.name, b.node.name)
        if name not in sums or not (pair := _pointwise_terms(surgery, b.node)):
            return None
        if _may_broadcast(b, estimates()):
            return None
        decisions.append(Decision(name, b.node.op, "summed-convolutions", "rewritten", _WHY))
        both = b.Concat(*(_pixels_read(b, each.node) for each in pair), axis=1)
        kernel = weights(b, np.concatenate([each.kernel for each in pair], axis=1))
        return b.Conv(both, kernel, weights(b, pair[0].bias + pair[1].bias))

    if not replace_nodes(surgery, join, ops=_SUMS):
        return None
    return replace(program, model=surgery.export(), decisions=(*program.decisions, *decisions))


def _pointwise_terms(surgery: Surgery, node: Node) -> list[Convolution]:
    found = (as_convolution(surgery, tensor) for tensor in node.inputs)
    pair = [each for each in found if each and _is_pointwise(each)]
    return pair if len(pair) == len(node.inputs) == 2 else []


def _may_broadcast(b: Builder, estimates: Sequence[Facts]) -> bool:
    x, y = b.node.inputs
    dims = b.surgery.fact(x).dims
    if dims and None not in dims and dims == b.surgery.fact(y).dims:
        return False
    pairs = ([each.get(t.name, Fact()).static_shape for t in (x, y)] for each in estimates)
    return {first == second for first, second in pairs if first and second} != {True}


def _is_pointwise(conv: Convolution) -> bool:
    attributes = conv.node.attrs
    is_dense = attributes.get("group", 1) == 1 and not any(attributes.get("pads", ()))
    return is_dense and math.prod(conv.kernel.shape[2:]) == 1


def _pixels_read(b: Builder, conv: Node) -> Value:
    x, strides = b.value(conv.inputs[0]), list(conv.attrs.get("strides", ()))
    if math.prod(strides) == 1:
        return x
    count = len(strides)
    limits = ([0] * count, [_END] * count, range(2, 2 + count), strides)
    return b.Slice(x, *(b.constant([*each], np.int64) for each in limits))
