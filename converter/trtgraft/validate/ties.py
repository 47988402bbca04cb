"""Indices from ArgMax, ArgMin and TopK may differ where their scores nearly tie.

Among scores that are exactly equal, ONNX says which index comes first, so nothing is excused there.
"""

import numpy as np

from trtgraft.core.arrays import Array, Feeds, is_float
from trtgraft.graph.surgery import Node, Surgery, Tensor, op_of
from trtgraft.validate.compare import Tolerance, signal_of
from trtgraft.validate.oracle import Oracle

_KEEP_ORDER = ("Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze")


def only_ties_differ(
    surgery: Surgery, output: Tensor, feeds: Feeds, got: Array, want: Array, tolerance: Tolerance
) -> bool:
    node = _ranking_node(output)
    if node is None:
        return False
    scores = _run_to(surgery, node.inputs[0], feeds)
    if not is_float(scores.dtype):
        return False
    axis = node.attrs.get("axis", -1 if node.op == "TopK" else 0) % scores.ndim
    layout = (*scores.shape[:axis], -1, *scores.shape[axis + 1 :])
    ours, theirs = (indices.astype(np.int64).reshape(layout) for indices in (got, want))
    if ours.min() < 0 or ours.max() >= scores.shape[axis]:
        return False
    if np.any(np.diff(np.sort(ours, axis), axis=axis) == 0):
        return False
    if not _keeps_defined_order(node, scores, ours, axis):
        return False
    chosen, best = (np.take_along_axis(scores, indices, axis) for indices in (ours, theirs))
    limit = tolerance.limit(signal_of(scores))
    return bool(np.allclose(chosen.astype(float), best.astype(float), tolerance.rtol, limit))


def _keeps_defined_order(node: Node, scores: Array, picks: Array, axis: int) -> bool:
    """Tell whether equal scores were picked from the lowest index up, with none passed over."""
    scores, picks = np.moveaxis(scores.astype(np.float64), axis, -1), np.moveaxis(picks, axis, -1)
    if node.attrs.get("select_last_index", 0):
        scores, picks = scores[..., ::-1], scores.shape[-1] - 1 - picks
    if not node.attrs.get("sorted", 1):
        picks = np.sort(picks)
    due = np.take_along_axis(_earlier_equals(scores), picks, -1)
    return bool(np.array_equal(_earlier_equals(np.take_along_axis(scores, picks, -1)), due))


def _earlier_equals(values: Array) -> Array:
    """Count, for each value, the equal ones before it along the last axis."""
    order = np.argsort(values, kind="stable")
    ranked, places = np.take_along_axis(values, order, -1), np.arange(values.shape[-1])
    starts = np.where(ranked != np.roll(ranked, 1, -1), places, 0)
    counts = np.empty_like(order)
    np.put_along_axis(counts, order, places - np.maximum.accumulate(starts, -1), -1)
    return counts


def _ranking_node(tensor: Tensor) -> Node | None:
    while tensor.inputs and op_of(tensor.inputs[0]) in _KEEP_ORDER:
        tensor = tensor.inputs[0].inputs[0]
    for node in tensor.inputs:
        if op_of(node) in ("ArgMax", "ArgMin", "TopK") and tensor is node.outputs[-1]:
            return node
    return None


def _run_to(surgery: Surgery, tensor: Tensor, feeds: Feeds) -> Array:
    model = surgery.export()
    if all(info.name != tensor.name for info in model.graph.output):
        model.graph.output.add(name=tensor.name)
    return Oracle(model, surgery.folder).run(feeds)[tensor.name]
