"""Operators that select by value. Each gives a result of full capacity, and a count."""

import numpy as np

from trtgraft.graph.builder import Value
from trtgraft.graph.formulas.axes import flatten, from_start
from trtgraft.graph.surgery import Node
from trtgraft.rewrites.lowering.control.padded.arithmetic import worst
from trtgraft.rewrites.lowering.control.padded.moves import Lowering, replaced
from trtgraft.rewrites.lowering.control.padded.reshapes import reshaped
from trtgraft.rewrites.lowering.control.padded.scope import Scope
from trtgraft.rewrites.lowering.control.padded.sizes import ZERO, NotPaddableError, Size, Source
from trtgraft.rewrites.lowering.control.padded.tensors import Padded, capacity, positions
from trtgraft.rewrites.lowering.indexing.compaction import (
    Selection,
    coordinates,
    is_nonzero,
    scattered,
    select,
)
from trtgraft.rewrites.lowering.indexing.nms import non_max_suppression


def _chosen(scope: Scope, selection: Selection, most: Size) -> Size:
    return scope.algebra.unknown(selection.count, Source.ITERATION, 0, most)


def _non_zero(scope: Scope, node: Node) -> Padded:
    b, algebra, x = scope.b, scope.algebra, scope.tensor(node.inputs[0])
    capacities = list(map(capacity, x.sizes))
    selection = select(b, is_nonzero(b, flatten(b, x.masked(range(x.rank), 0))))
    found = coordinates(b, selection.order, list(map(algebra.value, capacities)))
    count = _chosen(scope, selection, algebra.product(*capacities))
    return Padded.stored(algebra, [Size(x.rank), count], found)


def _compress(scope: Scope, node: Node) -> Padded:
    x, mask = map(scope.tensor, node.inputs)
    x = x if "axis" in node.attrs else reshaped(x, [scope.algebra.product(*x.sizes)])
    axis, selection = node.attrs.get("axis", 0) % x.rank, select(scope.b, mask.masked([0], False))
    count = _chosen(scope, selection, capacity(mask.sizes[0]))
    y = x.read(replaced([None] * x.rank, axis, selection.order))
    return Padded.stored(scope.algebra, replaced(x.sizes, axis, count), y)


def _non_max_suppression(scope: Scope, node: Node) -> Padded:
    algebra, (boxes, scores) = scope.algebra, map(scope.tensor, node.inputs[:2])
    images, classes, length = scores.sizes
    if images.varies or classes.varies:
        raise NotPaddableError("its number of images or classes changes")
    limits = [scope.optional(node, index) for index in (2, 3, 4)]
    asked = scope.entries(node.inputs[2])[0] if limits[0] else ZERO
    each = capacity(length) if asked.varies else algebra.minimum(capacity(length), asked)
    most = algebra.product(images, classes, algebra.maximum(each, ZERO))
    counts: list[Size] = []

    def take(selection: Selection, _: Value) -> Value:
        counts.append(_chosen(scope, selection, most))
        return scope.b.Gather(selection.order, positions(algebra, most))

    operands = boxes.read_as([images, length, Size(4)]), scores.whole()
    centred, real = node.attrs.get("center_point_box", 0), algebra.value(length)
    rows = non_max_suppression(
        scope.b, *operands, limits, centred, take, real if length.varies else None
    )
    return Padded.stored(algebra, [*counts, Size(3)], rows)


def _top_k(scope: Scope, node: Node) -> list[Padded]:
    algebra, x, (k,) = scope.algebra, scope.tensor(node.inputs[0]), scope.entries(node.inputs[1])
    axis = node.attrs.get("axis", -1) % x.rank
    length = capacity(x.sizes[axis])
    most = algebra.minimum(k.most, length) if k.most else length
    blanked = x.masked([axis], worst(x.dtype, node.attrs.get("largest", 1)))
    results = scope.b.emit_all(
        "TopK", 2, blanked, algebra.value(most), axis=axis, largest=node.attrs.get("largest")
    )
    stored = (Padded.stored(algebra, replaced(x.sizes, axis, most), y) for y in results)
    sizes = replaced(x.sizes, axis, algebra.limited(k, most))
    return [Padded.stored(algebra, sizes, y.read_as(sizes)) for y in stored]


def _gather_nd(scope: Scope, node: Node) -> Padded:
    b, algebra, (x, indices) = scope.b, scope.algebra, map(scope.tensor, node.inputs)
    depth = indices.sizes[-1].number
    if node.attrs.get("batch_dims") or not depth:
        raise NotPaddableError("it has batch dimensions, or indices of unknown depth")
    lengths = b.vector(map(algebra.value, x.sizes[:depth]))
    places = from_start(indices.masked(range(indices.rank), 0), lengths)
    return Padded.stored(
        algebra, [*indices.sizes[:-1], *x.sizes[depth:]], b.GatherND(x.whole(), places)
    )


def _gather_elements(scope: Scope, node: Node) -> Padded:
    algebra, (x, indices) = scope.algebra, map(scope.tensor, node.inputs)
    axis = node.attrs.get("axis", 0) % x.rank
    data = x.read_as(replaced(indices.sizes, axis, x.sizes[axis]))
    length = scope.b.scalar(algebra.value(x.sizes[axis]))
    places = from_start(indices.masked(range(x.rank), 0).to(np.int64), length)
    return Padded.stored(algebra, indices.sizes, scope.b.GatherElements(data, places, axis=axis))


def _scatter_nd(scope: Scope, node: Node) -> Padded:
    """An assignment to a slice. The padding's updates go to a spare row."""
    b, algebra, (x, indices, updates) = scope.b, scope.algebra, map(scope.tensor, node.inputs)
    depth = indices.sizes[-1].number
    if node.attrs.get("reduction", "none") not in ("none", b"none") or not depth:
        raise NotPaddableError("it has a reduction, or indices of unknown depth")
    places = from_start(indices.whole(), b.vector(map(algebra.value, x.sizes[:depth])))
    spare = b.vector([algebra.value(capacity(x.sizes[0])), *[0] * (depth - 1)])
    is_real = Padded.stored(algebra, indices.sizes, b.Equal(places, places))
    places = b.Where(is_real.masked(range(indices.rank), False), places, spare)
    values = updates.read_as([*indices.sizes[:-1], *x.sizes[depth:]])
    return Padded.stored(algebra, x.sizes, scattered(b, x.whole(), places, values))


SELECTIONS: dict[str, Lowering] = {
    "Compress": _compress,
    "GatherElements": _gather_elements,
    "GatherND": _gather_nd,
    "NonMaxSuppression": _non_max_suppression,
    "NonZero": _non_zero,
    "ScatterND": _scatter_nd,
    "TopK": _top_k,
}
