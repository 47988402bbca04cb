"""Indices from ArgMax, ArgMin and TopK may differ where their scores tie."""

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
    axis = node.attrs.get("axis", -1 if node.op == "TopK" else 0) % scores.ndim
    layout = (*scores.shape[:axis], -1, *scores.shape[axis + 1 :])
    ours, theirs = (indices.astype(np.int64).reshape(layout) for indices in (got, want))
    if ours.min() < 0 or ours.max() >= scores.shape[axis]:
        return False
    if np.any(np.diff(np.sort(ours, axis), axis=axis) == 0):
        return False
    chosen, best = (np.take_along_axis(scores, indices, axis) for indices in (ours, theirs))
    if not is_float(scores.dtype):
        return bool(np.all(chosen == best))
    limit = tolerance.limit(signal_of(scores))
    return bool(np.allclose(chosen.astype(float), best.astype(float), tolerance.rtol, limit))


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
