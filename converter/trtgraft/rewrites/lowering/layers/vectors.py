"""Softmax of a vector, for which TensorRT's layer needs a second axis.

Softmax(x[n])  ->  Squeeze(Softmax(Unsqueeze(x)))
"""

from trtgraft.graph.builder import Builder
from trtgraft.rewrites.context import Outcome
from trtgraft.rewrites.rule import Rule


def _as_a_row(b: Builder) -> Outcome:
    if b.rank(b.input(0)) != 1:
        return None, ""
    return b.squeeze(b.emit(b.node.op, b.unsqueeze(b.input(0), 0), axis=1), 0), "as a row"


RULES = (Rule("vector-softmax", {"Softmax", "LogSoftmax"}, "A vector becomes a row.", _as_a_row),)
