"""Guards, which make a run fail where its shapes break an assumption of a rewrite."""

import numpy as np

from trtgraft.graph.builder import Builder, Value
from trtgraft.graph.formulas.axes import sizes_of
from trtgraft.graph.pattern import match, op
from trtgraft.graph.surgery import Node

_GUARD = op("Reshape", "x", op("Concat", None, op("Where", None, None, "two")))


def guarded(b: Builder, x: Value, holds: Value) -> Value:
    """Pass `x` through a Reshape that fails unless `holds`, a condition on shapes alone."""
    line = b.Concat(
        b.Shape(x), b.Where(b.reshape(holds, [1]), 1, b.constant([2], np.int64)), axis=0
    )
    return b.reshape(b.Reshape(x, line), sizes_of(b, x))


def is_guard(b: Builder, node: Node) -> bool:
    found = match(_GUARD, node.outputs[0])
    return found is not None and b.surgery.fact(found["two"]).entries == (2,)
