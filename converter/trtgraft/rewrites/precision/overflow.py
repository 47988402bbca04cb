"""Find the nodes whose values the half type cannot hold.

An attention mask is the exception. Softmax gives the same for -16376 as for the float minimum, so
a mask is clamped as it is cast, and the attention stays in one type, which TensorRT can fuse.
"""

from collections.abc import Collection, Iterator

from trtgraft.graph.analysis.flow import MOVERS
from trtgraft.graph.surgery import Node, Tensor, op_of
from trtgraft.rewrites.precision.operators import NORMS
from trtgraft.rewrites.precision.ranges import rows_of
from trtgraft.rewrites.precision.view import View

Reasons = Iterator[tuple[Node, str]]

_CARRY_MASKS = MOVERS | {"Add", "Where", "Cast", "Concat"}
_MASKED = -1000.0  # a score below it has met a mask


def find_masks(view: View) -> set[str]:
    """Find the tensors that leave the range only downwards, and that end only in a Softmax."""
    harmless: set[str] = set()

    def absorbs(reader: Node) -> bool:
        if op_of(reader) == "Softmax":
            return not _masks_whole_rows(view, reader)
        return op_of(reader) in _CARRY_MASKS and all(t.name in harmless for t in reader.outputs)

    masks = set()
    for node in reversed(view.nodes):
        for tensor in view.operands(node) if absorbs(node) else ():
            if tensor.name not in view.returned and all(map(absorbs, view.readers(tensor))):
                harmless.add(tensor.name)
                span = view.span(tensor)
                if span and span.low < -view.limit and span.high <= view.limit:
                    masks.add(tensor.name)
    return masks


def _masks_whole_rows(view: View, softmax: Node) -> bool:
    """Detect a wholly masked row, whose result depends on how the mask's rounding hides scores."""
    rows = view.spans.get(rows_of(softmax.name))
    return rows is not None and rows.low < _MASKED


def wholly_masked_rows(view: View) -> Reasons:
    pending = [n for n in view.nodes if op_of(n) == "Softmax" and _masks_whole_rows(view, n)]
    seen = set()
    for node in pending:
        yield node, "a mask covers whole rows of its scores"
        for tensor in view.operands(node):
            if (span := view.span(tensor)) and span.low < _MASKED and tensor.name not in seen:
                seen.add(tensor.name)
                pending += [n for n in tensor.inputs if op_of(n) in _CARRY_MASKS]


def out_of_range(view: View, masks: Collection[str]) -> Reasons:
    smallest = float(view.format.smallest_normal)
    unmeasured: set[str] = set()  # and computed from something too large

    def too_large(tensor: Tensor) -> bool:
        return tensor.name in unmeasured or view.peak(tensor, 0) > view.limit

    for node in view.nodes:
        operands, results = view.operands(node), view.floats(node.outputs)
        if any(too_large(t) and t.name not in masks for t in (*operands, *results)):
            unmeasured.update(t.name for t in results if view.span(t) is None)
            yield node, f"its values are too large for {view.half}"
        elif any(t.name in masks for t in results) and not any(t.name in masks for t in operands):
            yield node, "it makes a mask"
        elif any(0 < abs(limit) < smallest for limit in _limits_in_attributes(node)) or any(
            0 < view.peak(t) < smallest and not _is_added(view, node, t) for t in operands + results
        ):
            yield node, f"its values are too small for {view.half}"
        elif op_of(node) in NORMS and view.peak(node.inputs[0]) ** 2 > view.limit:
            yield node, f"its variance may be too large for {view.half}"


def _limits_in_attributes(node: Node) -> list[float]:
    """Return the limits of a Clip before opset 11, which may guard against a zero."""
    return [node.attrs.get(end, 0.0) for end in ("min", "max")] if op_of(node) == "Clip" else []


def _is_added(view: View, node: Node, tensor: Tensor) -> bool:
    """Tell a tiny bias, which a sum loses anyway, from a constant that guards against a zero."""
    if op_of(node) in ("Add", "Sub"):
        lone = view.is_constant(tensor) and set(view.surgery.fact(tensor).shape or ()) <= {1}
        return not lone and any(tensor is operand for operand in node.inputs)
    biased = op_of(node) in (*NORMS, "Conv", "ConvTranspose", "Gemm", "BatchNormalization")
    return biased and any(tensor is operand for operand in node.inputs[2:4])
