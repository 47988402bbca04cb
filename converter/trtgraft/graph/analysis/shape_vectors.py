"""Follow dimensions through the small vectors in which a graph computes shapes.

In `Reshape(y, Concat(Slice(Shape(x), 0, 2), [12, 64]))`, the result's first two axes are x's.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest

import numpy as np
import onnx

from trtgraft.graph.analysis.facts import Entry, Fact

_SAME_ENTRIES = ("Identity", "Reshape", "Squeeze", "Unsqueeze", "Cast")
_SHAPED_BY_A_VECTOR = ("Reshape", "Expand", "ConstantOfShape")
VECTOR_OPS = frozenset({"Shape", "Concat", "Gather", "Slice", *_SAME_ENTRIES, *_SHAPED_BY_A_VECTOR})


def through_vectors(node: onnx.NodeProto, inputs: Sequence[Fact], result: Fact) -> Fact:
    """Add to `result` the entries of a shape vector, or the symbols that one gives to a tensor."""
    if result.is_short_vector:
        return replace(result, known_entries=tuple(_entries(node, inputs, result)))
    if node.op_type not in _SHAPED_BY_A_VECTOR or not (sizes := inputs[-1].entries):
        return result
    if node.op_type == "Expand":
        pairs = zip_longest(inputs[0].dims[::-1], sizes[::-1], fillvalue=1)
        sizes = tuple(a if b in (1, a) else b if a == 1 else None for a, b in pairs)[::-1]
    # In a Reshape, 0 and -1 are instructions and not sizes.
    symbols = [s if isinstance(s, str) or (isinstance(s, int) and s > 0) else None for s in sizes]
    if len(symbols) != len(result.dims):
        return result
    return replace(result, symbols=tuple(a or b for a, b in zip(result.dims, symbols, strict=True)))


def _entries(node: onnx.NodeProto, inputs: Sequence[Fact], result: Fact) -> Sequence[Entry]:
    op, source = node.op_type, inputs[0].entries
    if op == "Shape":
        bounds = {attribute.name: attribute.i for attribute in node.attribute}
        return inputs[0].dims[bounds.get("start") : bounds.get("end")]
    if op == "Concat":
        return [entry for part in inputs for entry in part.entries]
    if op in _SAME_ENTRIES:
        return source if inputs[0].dtype == result.dtype else ()
    known = [np.ravel(fact.value).tolist() for fact in inputs[1:] if fact.value is not None]
    if not source or not known or len(known) < len(inputs) - 1:
        return ()
    if op == "Gather":
        return [source[i] if -len(source) <= i < len(source) else None for i in known[0]]
    is_plain_slice = op == "Slice" and (len(node.input) < 5 or known[-1] == [1]) and known[0]
    return source[known[0][0] : known[1][0]] if is_plain_slice else ()
