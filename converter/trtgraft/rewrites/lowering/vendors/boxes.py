"""Steps that the detection plugins share. Every shape here is known before the engine runs."""

from collections.abc import Sequence

import numpy as np

from trtgraft.graph.builder import Builder, Value
from trtgraft.graph.formulas.axes import full, known_size

_LARGEST_K = 3840  # The limit of TensorRT's TopK layer.


def best(b: Builder, scores: Value, count: int) -> tuple[Value, Value]:
    """Return each row's `count` highest scores and their places. Short rows end in -inf."""
    length = b.size(scores, 1)
    if (known_size(length) or 0) < count:
        padding = full(b, b.vector([b.size(scores, 0), count]), -np.inf, np.float32)
        scores = b.Concat(scores, padding, axis=1)
    values: list[Value] = []
    places: list[Value] = []
    for start in range(0, count, _LARGEST_K):
        if places:
            gone = full(b, b.shape(places[-1]), -np.inf, np.float32)
            scores = b.ScatterElements(scores, places[-1], gone, axis=1)
        top, where = b.emit_all("TopK", 2, scores, [min(count - start, _LARGEST_K)], axis=1)
        values.append(top)
        places.append(where)
    found, at = (b.Concat(*parts, axis=1) if parts[1:] else parts[0] for parts in (values, places))
    return found, b.Where(found > -np.inf, at, 0)


def at_most_all(count: int, length: Value) -> int:
    return min(count, known_size(length) or count)


def rows_of(b: Builder, table: Value, places: Value) -> Value:
    """Gather from [batch, length, width] by [batch, count]. A batch of one serves every image."""
    batch, length = b.size(table, 0), b.size(table, 1)
    firsts = b.unsqueeze(b.arange(batch) * length, 1)
    return b.Gather(b.reshape(table, [batch * length, b.size(table, 2)]), places + firsts)


def columns(b: Builder, boxes: Value) -> list[Value]:
    return [b.Gather(boxes, b.constant(index, np.int64), axis=-1) for index in range(4)]


def stacked(b: Builder, parts: Sequence[Value]) -> Value:
    return b.Concat(*(b.unsqueeze(part, -1) for part in parts), axis=-1)


def in_order(b: Builder, edges: Sequence[Value]) -> list[Value]:
    """Put the lesser corner of each box first."""
    p, q, r, s = edges
    return [b.Min(p, r), b.Min(q, s), b.Max(p, r), b.Max(q, s)]


def shared_sides(b: Builder, one: Sequence[Value], two: Sequence[Value]) -> list[Value]:
    """Return the height and width of each pair's overlap, which are negative for a gap."""
    return [b.Min(one[a + 2], two[a + 2]) - b.Max(one[a], two[a]) for a in (0, 1)]


def as_declared(b: Builder, results: Sequence[Value]) -> list[Value]:
    """Cast to the types that the model declares. They are often a guess at the plugin's."""
    types = (b.surgery.declared(output).dtype for output in b.node.outputs)
    return [x if dtype is None else x.to(dtype) for x, dtype in zip(results, types, strict=False)]
