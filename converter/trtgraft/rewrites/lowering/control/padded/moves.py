"""Operators that move or repeat elements. Each says how to read its result at given places."""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import accumulate
from operator import add
from typing import TypeVar

import numpy as np

from trtgraft.graph.builder import Builder, Value
from trtgraft.graph.formulas.axes import along, flatten, from_start
from trtgraft.graph.surgery import Node, operand
from trtgraft.rewrites.lowering.control.padded.scope import Scope
from trtgraft.rewrites.lowering.control.padded.sizes import ONE, ZERO, NotPaddableError, Size
from trtgraft.rewrites.lowering.control.padded.tensors import (
    Padded,
    Places,
    positions,
    selected,
    taken,
)
from trtgraft.rewrites.lowering.layers.fills import fill_value

Item = TypeVar("Item")
Lowering = Callable[[Scope, Node], Padded | list[Padded]]
_TO_THE_END = 2**31 - 1


def replaced(items: Sequence[Item], axis: int, *new: Item) -> list[Item]:
    return [*items[:axis], *new, *items[axis + 1 :]]


def unsqueezed(x: Padded, axis: int) -> Padded:
    def read(places: Places) -> Value:
        y = x.algebra.b.unsqueeze(x.read(replaced(places, axis)), axis)
        return taken(x.algebra, y, axis, ONE, places[axis])

    return Padded(x.algebra, [*x.sizes[:axis], ONE, *x.sizes[axis:]], x.dtype, read)


def squeezed(x: Padded, axis: int) -> Padded:
    b = x.algebra.b
    first = None if x.sizes[axis] == ONE else b.constant([0], np.int64)

    def read(places: Places) -> Value:
        return b.squeeze(x.read([*places[:axis], first, *places[axis:]]), axis)

    return Padded(x.algebra, replaced(x.sizes, axis), x.dtype, read)


def expanded(x: Padded, sizes: Sequence[Size]) -> Padded:
    """Broadcast to these sizes. An axis that varies may have size 1 in only some iterations."""
    algebra = x.algebra
    while x.rank < len(sizes):
        x = unsqueezed(x, 0)

    def place_in(own: Size, size: Size, place: Value | None) -> Value | None:
        if own == size:
            return place
        return algebra.b.Min(positions(algebra, size, place), algebra.value(own - 1))

    return Padded(algebra, sizes, x.dtype, lambda at: x.read([*map(place_in, x.sizes, sizes, at)]))


def broadcast_sizes(scope: Scope, *shapes: Sequence[Size]) -> list[Size]:
    rank = max(map(len, shapes))
    aligned = ([ONE] * (rank - len(shape)) + list(shape) for shape in shapes)
    return [reduce(scope.algebra.broadcast, sizes) for sizes in zip(*aligned, strict=True)]


def _strided(x: Padded, axis: int, start: Size, step: int, size: Size) -> Padded:
    def read(places: Places) -> Value:
        place = positions(x.algebra, size, places[axis]) * step + x.algebra.value(start)
        return x.read(replaced(places, axis, place))

    return Padded(x.algebra, replaced(x.sizes, axis, size), x.dtype, read)


def _sliced(x: Padded, axis: int, start: Size, end: Size, step: int) -> Padded:
    algebra, length = x.algebra, x.sizes[axis]
    last = length if step > 0 else length - 1

    def clamped(index: Size, floor: int) -> Size:
        if abs(index.number or 0) >= _TO_THE_END:
            return last if index.constant > 0 else Size(floor)
        return algebra.maximum(
            algebra.minimum(algebra.from_start(index, length), last), Size(floor)
        )

    first, stop = clamped(start, 0), clamped(end, 0 if step > 0 else -1)
    if (first, stop, step) == (ZERO, length, 1):
        return x
    span = algebra.maximum((stop - first) * int(np.sign(step)), ZERO)
    # A window such as x[i : i + 2], x[:8] or x[-8:] has a limit of its own.
    widths = [(end - start).number, end.number, -(start.number or 0)] if step > 0 else []
    limits = [Size(width) for width in widths if width and 0 < width < _TO_THE_END // 2]
    span = algebra.limited(span, *limits, length.most)
    return _strided(x, axis, first, step, algebra.quotient(span + abs(step) - 1, Size(abs(step))))


def _slice(scope: Scope, node: Node) -> Padded:
    x, (starts, ends) = scope.tensor(node.inputs[0]), map(scope.entries, node.inputs[1:3])
    axes, steps = scope.numbers(node, 3, "axes"), scope.numbers(node, 4, "steps")
    for index, (start, end) in enumerate(zip(starts, ends, strict=True)):
        axis, step = axes[index] % x.rank if axes else index, steps[index] if steps else 1
        x = _sliced(x, axis, start, end, step)
    return x


def _split(scope: Scope, node: Node) -> list[Padded]:
    x, count = scope.tensor(node.inputs[0]), len(node.outputs)
    axis = node.attrs.get("axis", 0) % x.rank
    if (given := operand(node, 1)) is not None:
        parts = [scope.algebra.limited(p, x.sizes[axis].most) for p in scope.entries(given)]
    elif "split" in node.attrs:
        parts = list(map(Size, node.attrs["split"]))
    else:
        part = scope.algebra.quotient(x.sizes[axis] + count - 1, Size(count))
        parts = [*[part] * (count - 1), x.sizes[axis] - part * (count - 1)]
    starts = accumulate(parts, add, initial=ZERO)
    return [_strided(x, axis, start, 1, part) for start, part in zip(starts, parts, strict=False)]


def _concat(scope: Scope, node: Node) -> Padded:
    b, algebra = scope.b, scope.algebra
    parts = [scope.tensor(tensor) for tensor in node.inputs]
    axis = node.attrs["axis"] % parts[0].rank
    parts = [part for part in parts if part.sizes[axis] != ZERO] or parts[:1]
    starts = list(accumulate((part.sizes[axis] for part in parts), add, initial=ZERO))
    # The other axes agree, so the best known of their sizes stands for all.
    columns = zip(*(part.sizes for part in parts), strict=True)
    sizes = [
        min(sizes, key=lambda s: (s.varies, s.most is None, bool(s.terms))) for sizes in columns
    ]
    sizes[axis] = starts[-1]

    def piece(part: Padded, places: Places, place: Value | None) -> Value:
        return part.read_as(replaced(sizes, axis, part.sizes[axis]), replaced(places, axis, place))

    def read(places: Places) -> Value:
        if places[axis] is None and not any(part.sizes[axis].varies for part in parts):
            return b.Concat(*(piece(part, places, None) for part in parts), axis=axis)
        place = positions(algebra, sizes[axis], places[axis])
        result = piece(parts[0], places, place)
        for part, start in zip(parts[1:], map(algebra.value, starts[1:]), strict=False):
            is_earlier = along(b, place < start, axis, result)
            result = selected(is_earlier, result, piece(part, places, place - start))
        return result

    return Padded(algebra, sizes, parts[0].dtype, read)


def _pad(scope: Scope, node: Node) -> Padded:
    x, pads = scope.tensor(node.inputs[0]), scope.entries(node.inputs[1])
    mode = Builder(scope.b.surgery, node, ()).attribute("mode", "constant")
    if mode not in ("constant", "edge"):
        raise NotPaddableError(f"it has the mode {mode!r}")
    fill = scope.b.scalar(scope.optional(node, 2) or scope.b.constant(0, x.dtype))
    axes = scope.numbers(node, 3, "axes") or range(x.rank)
    for axis, before, after in zip(axes, pads, pads[len(axes) :], strict=False):
        if (before, after) != (ZERO, ZERO):
            x = _padded(x, axis % x.rank, before, after, None if mode == "edge" else fill)
    return x


def _padded(x: Padded, axis: int, before: Size, after: Size, fill: Value | None) -> Padded:
    b, algebra, size = x.algebra.b, x.algebra, x.sizes[axis] + before + after

    def read(places: Places) -> Value:
        place = positions(algebra, size, places[axis]) - algebra.value(before)
        inside = b.Max(b.Min(place, algebra.value(x.sizes[axis] - 1)), 0)
        y = x.read(replaced(places, axis, inside))
        is_real = (place > -1) & (place < algebra.value(x.sizes[axis]))
        return y if fill is None else selected(along(b, is_real, axis, y), y, fill)

    return Padded(algebra, replaced(x.sizes, axis, size), x.dtype, read)


def _gather(scope: Scope, node: Node) -> Padded:
    b, algebra = scope.b, scope.algebra
    x, indices = map(scope.tensor, node.inputs)
    axis = node.attrs.get("axis", 0) % x.rank
    end = axis + indices.rank

    def read(places: Places) -> Value:
        chosen = indices.read(places[axis:end]).to(np.int64)
        place = from_start(flatten(b, chosen), algebra.value(x.sizes[axis]))
        y = x.read([*places[:axis], place, *places[end:]])
        if indices.rank <= 1:
            return y if indices.rank else b.squeeze(y, axis)
        own = [b.size(y, each) for each in range(x.rank)]
        return b.reshape(y, replaced(own, axis, *(b.size(chosen, a) for a in range(indices.rank))))

    return Padded(algebra, replaced(x.sizes, axis, *indices.sizes), x.dtype, read)


def _transpose(scope: Scope, node: Node) -> Padded:
    x = scope.tensor(node.inputs[0])
    order = list(node.attrs.get("perm") or range(x.rank)[::-1])

    def read(places: Places) -> Value:
        return scope.b.Transpose(
            x.read([places[order.index(a)] for a in range(x.rank)]), perm=order
        )

    return Padded(scope.algebra, [x.sizes[axis] for axis in order], x.dtype, read)


def _unsqueeze(scope: Scope, node: Node) -> Padded:
    x, axes = scope.tensor(node.inputs[0]), scope.numbers(node, 1, "axes") or []
    return reduce(unsqueezed, sorted(axis % (x.rank + len(axes)) for axis in axes), x)


def _squeeze(scope: Scope, node: Node) -> Padded:
    x, axes = scope.tensor(node.inputs[0]), scope.numbers(node, 1, "axes")
    if axes is None:
        raise NotPaddableError("it names no axes")
    return reduce(squeezed, sorted((axis % x.rank for axis in axes), reverse=True), x)


def _expand(scope: Scope, node: Node) -> Padded:
    x = scope.tensor(node.inputs[0])
    sizes = [scope.algebra.limited(size) for size in scope.entries(node.inputs[1])]
    return expanded(x, broadcast_sizes(scope, x.sizes, sizes))


def _tile(scope: Scope, node: Node) -> Padded:
    algebra, x = scope.algebra, scope.tensor(node.inputs[0])
    sizes = list(map(algebra.product, x.sizes, scope.entries(node.inputs[1])))

    def place_in(own: Size, size: Size, place: Value | None) -> Value | None:
        if own == size:
            return place
        return positions(algebra, size, place) % algebra.value(algebra.maximum(own, ONE))

    return Padded(algebra, sizes, x.dtype, lambda at: x.read([*map(place_in, x.sizes, sizes, at)]))


def _constant_of_shape(scope: Scope, node: Node) -> Padded:
    fill = scope.b.constant(fill_value(Builder(scope.b.surgery, node, ())).reshape(()))
    return expanded(Padded.stored(scope.algebra, [], fill), scope.entries(node.inputs[0]))


def _range(scope: Scope, node: Node) -> Padded:
    algebra, dtype = scope.algebra, scope.value(node.inputs[0]).dtype
    (start,), (limit,), (stride,) = map(scope.entries, node.inputs)
    if not (step := stride.number):
        raise NotPaddableError("its step is computed at run time")
    span = algebra.maximum((limit - start) * int(np.sign(step)), ZERO)
    size = algebra.quotient(span + abs(step) - 1, Size(abs(step)))

    def read(places: Places) -> Value:
        return (positions(algebra, size, places[0]) * step + algebra.value(start)).to(dtype)

    return Padded(algebra, [size], dtype, read)


MOVES: dict[str, Lowering] = {
    "Concat": _concat,
    "ConstantOfShape": _constant_of_shape,
    "Expand": _expand,
    "Gather": _gather,
    "Identity": lambda scope, node: scope.tensor(node.inputs[0]),
    "Pad": _pad,
    "Range": _range,
    "Slice": _slice,
    "Split": _split,
    "Squeeze": _squeeze,
    "Tile": _tile,
    "Transpose": _transpose,
    "Unsqueeze": _unsqueeze,
}
