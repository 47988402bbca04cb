"""Compute the sum of two pointwise convolutions as one, as at ResNet's projection shortcuts.

    Conv(x, v) + Conv<strides = s>(y, w)  ->  Conv(Concat(x, y[..., ::s, ::s]), [v, w])

TensorRT-RTX adds the first result inside the second convolution's kernel. On Hopper that kernel
starts early, and may read the result before it is written, so some runs are wrong.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from trtgraft.core.errors import ConversionError
from trtgraft.core.target import RACES_ON_SHORTCUTS
from trtgraft.graph.analysis.facts import Fact
from trtgraft.graph.analysis.infer import Facts, infer
from trtgraft.graph.builder import END, Builder, Value
from trtgraft.graph.formulas.constants import weights
from trtgraft.graph.formulas.kernels import Convolution, as_convolution
from trtgraft.graph.opsets.retry import edit
from trtgraft.graph.protos import all_nodes
from trtgraft.graph.surgery import Node, Surgery, producer
from trtgraft.rewrites.context import Outcome
from trtgraft.rewrites.program import Program, Settings
from trtgraft.rewrites.respell import respelled

_SUMS = ("Add", "Sum")
_WHY = "one convolution, or TensorRT may add a result before it is written"


def join_summed_convolutions(program: Program, settings: Settings) -> Program | None:
    """Computes the sum of two pointwise convolutions as one, since TensorRT's two kernels race."""
    # The sums that our own passes make are there for accuracy, so only the model's are joined.
    own = list(all_nodes(program.source.proto.graph))
    sums = {node.name for node in own if node.op_type in _SUMS}
    has_convolutions = any(node.op_type == "Conv" for node in own)
    if not (program.target.has_fault(RACES_ON_SHORTCUTS) and sums and has_convolutions):
        return None

    @cache
    def estimates() -> list[Facts]:
        return [infer(program.model, example) for example in settings.examples]

    def join(b: Builder) -> Outcome:
        name = program.origins.get(b.node.name, b.node.name)
        if name not in sums or not (pair := _pointwise_terms(b.surgery, b.node)):
            return None, ""
        first, second = pair
        if _may_broadcast(b, estimates) or not (shifted := first.then(1, second.bias)):
            return None, ""
        both = b.Concat(*(_pixels_read(b, each.node) for each in pair), axis=1)
        kernel = weights(b, np.concatenate([first.kernel, second.kernel], axis=1))
        return b.Conv(both, kernel, weights(b, shifted.bias)), _WHY

    def change(surgery: Surgery) -> Program | None:
        return respelled(program, surgery, "summed-convolutions", _SUMS, join)

    try:
        return edit(program.model, program.source.folder, change)
    except ConversionError:  # The graph cannot be raised to an opset whose Slice has steps.
        return None


def _pointwise_terms(surgery: Surgery, node: Node) -> list[Convolution]:
    # A term that others read too, as in an identity shortcut, would be computed twice.
    found = (as_convolution(surgery, x) for x in node.inputs if len(x.outputs) == 1)
    pair = [each for each in found if each and _is_pointwise(each)]
    # The builder may drop a Concat that joins one tensor's pieces again.
    are_pieces = all(producer(each.node.inputs[0], "Split", "Slice") for each in pair)
    return pair if len(pair) == len(node.inputs) == 2 and not are_pieces else []


def _may_broadcast(b: Builder, estimates: Callable[[], Sequence[Facts]]) -> bool:
    """An axis does not if its two sizes are provably equal, or if neither is ever 1."""
    first, second = (b.surgery.fact(tensor).dims for tensor in b.node.inputs)
    if not first or len(first) != len(second):
        return True
    doubted = [axis for axis, size in enumerate(first) if size is None or size != second[axis]]
    if not doubted:
        return False
    shapes = [each.get(t.name, Fact()).shape for each in estimates() for t in b.node.inputs]
    return not shapes or any(not s or s[axis] in (1, None) for s in shapes for axis in doubted)


def _is_pointwise(conv: Convolution) -> bool:
    attributes = conv.node.attrs
    is_dense = attributes.get("group", 1) == 1 and not any(attributes.get("pads", ()))
    # With a longer stride, ONNX Runtime's SAME padding is negative, and skips the first pixels.
    is_same = attributes.get("auto_pad", "NOTSET").startswith("SAME")
    skips = is_same and max(attributes.get("strides", [1])) > 2
    return is_dense and not skips and math.prod(conv.kernel.shape[2:]) == 1


def _pixels_read(b: Builder, conv: Node) -> Value:
    x, strides = b.value(conv.inputs[0]), list(conv.attrs.get("strides", ()))
    if math.prod(strides) == 1:
        return x
    count = len(strides)
    limits = ([0] * count, [END] * count, range(2, 2 + count), strides)
    return b.Slice(x, *(b.constant([*each], np.int64) for each in limits))
