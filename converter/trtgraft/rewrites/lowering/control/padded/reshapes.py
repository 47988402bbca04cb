"""Reshape a padded tensor, whose padding may lie between the elements that belong together."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from trtgraft.graph.builder import Value
from trtgraft.graph.surgery import Node
from trtgraft.rewrites.lowering.control.padded.moves import Lowering, squeezed, unsqueezed
from trtgraft.rewrites.lowering.control.padded.scope import Scope
from trtgraft.rewrites.lowering.control.padded.sizes import ONE, ZERO, Size, Sizes
from trtgraft.rewrites.lowering.control.padded.tensors import Padded, Places, capacity, positions


def _reshape(scope: Scope, node: Node) -> Padded:
    algebra, x = scope.algebra, scope.tensor(node.inputs[0])
    sizes = list(scope.entries(node.inputs[1]))
    for axis, size in enumerate([] if node.attrs.get("allowzero") else sizes[: x.rank]):
        sizes[axis] = x.sizes[axis] if size == ZERO else size
    if Size(-1) in sizes:
        own, others = list(x.sizes), [size for size in sizes if size != Size(-1)]
        for size in [size for size in others if size.terms]:
            if size in own:
                own.remove(size)
                others.remove(size)
        sizes[sizes.index(Size(-1))] = algebra.quotient(
            algebra.product(*own), algebra.product(*others)
        )
    volume = algebra.product(*x.sizes).most
    return reshaped(x, [size if size.most else algebra.limited(size, volume) for size in sizes])


def _flatten(scope: Scope, node: Node) -> Padded:
    x, axis, product = (
        scope.tensor(node.inputs[0]),
        node.attrs.get("axis", 1),
        scope.algebra.product,
    )
    return reshaped(x, [product(*x.sizes[:axis]), product(*x.sizes[axis:])])


def reshaped(x: Padded, sizes: Sequence[Size]) -> Padded:
    algebra, b = x.algebra, x.algebra.b
    if [size for size in x.sizes if size != ONE] == [size for size in sizes if size != ONE]:
        bare = reduce(squeezed, [a for a in range(x.rank)[::-1] if x.sizes[a] == ONE], x)
        return reduce(unsqueezed, [a for a, size in enumerate(sizes) if size == ONE], bare)
    if _layout(algebra, x.sizes) == _layout(algebra, sizes):
        capacities = [algebra.value(capacity(size)) for size in sizes]
        return Padded.stored(algebra, sizes, b.reshape(x.whole(), capacities))

    def read(places: Places) -> Value:
        number = b.constant(0, np.int64)  # each element's place in the order of the true elements
        for axis, (size, place) in enumerate(zip(sizes, places, strict=True)):
            number = b.unsqueeze(number, axis) * algebra.value(size) + positions(
                algebra, size, place
            )
        number, stride = b.at_least(number, 0), ONE
        stored = b.constant(0, np.int64)
        for size in reversed(x.sizes):
            length = b.scalar(b.Max(algebra.value(size), 1))
            stored = stored + number % length * b.scalar(algebra.value(stride))
            number, stride = number / length, algebra.product(stride, capacity(size))
        line = Padded.stored(algebra, [stride], b.reshape(x.whole(), [algebra.value(stride)]))
        return b.reshape(
            line.read([b.reshape(stored, [-1])]), [b.size(stored, a) for a in range(len(sizes))]
        )

    return Padded(algebra, sizes, x.dtype, read)


def _layout(algebra: Sizes, sizes: Sequence[Size]) -> list[Size]:
    """Merge the fixed axes between those that vary. Equal layouts put the padding alike."""
    layout: list[Size] = []
    fixed: list[Size] = []
    for size in sizes:
        if size.varies:
            layout, fixed = [*layout, algebra.product(*fixed), size], []
        else:
            fixed.append(size)
    return [*layout, algebra.product(*fixed)]


RESHAPES: dict[str, Lowering] = {"Reshape": _reshape, "Flatten": _flatten}
