"""Lower Unique to a stable sort and the positions at which the sorted value changes."""

import numpy as np

from trtgraft.core.arrays import is_float
from trtgraft.graph.builder import END, Builder, CannotLowerError, Value
from trtgraft.graph.formulas.axes import flatten, move_axis, sizes_of, volume
from trtgraft.rewrites.context import Outcome
from trtgraft.rewrites.lowering.indexing.compaction import permuted, select
from trtgraft.rewrites.lowering.indexing.sorting import argsort, comparable
from trtgraft.rewrites.rule import Rule

_WIDEST_SLICE = 32  # each value of a slice costs a sort


def _unique(b: Builder) -> Outcome:
    x, axis = b.input(0), b.attribute("axis")
    if axis is None:
        x, axis = flatten(b, x), 0
    axis %= b.rank(x)
    moved = move_axis(b, x, axis, 0)
    length, *inner = sizes_of(b, moved)
    rows = comparable(b, b.reshape(moved, [length, volume(b, inner)]))
    positions = b.arange(length)
    order = _lexical_order(b, rows, positions)
    previous = b.Gather(order, b.at_least(positions - 1, 0))
    these, those = b.Gather(rows, order), b.Gather(rows, previous)
    differs = ~b.Equal(these, those)
    if is_float(x.dtype) and b.rank(x) == 1:  # As in onnx.reference, all NaNs are one value.
        differs = differs & ~b.IsNaN(those)
    opens = (b.reduce("ReduceMax", differs.to(np.int32), [1]) > 0) | b.Equal(positions, 0)

    # Tensors with one entry for each group stay padded to the input's length until the last step.
    groups = select(b, opens)
    firsts = b.Gather(order, groups.order)
    inverse = permuted(b, groups.running - 1, order)
    following = b.slice(b.vector([groups.order, length]), 0, 1, END)
    counts = b.Where(positions + 1 < groups.count, following, length) - groups.order
    if not b.attribute("sorted", 1):
        groups = select(b, permuted(b, opens.to(np.int32), order) > 0)
        counts = b.Gather(counts, b.Gather(inverse, groups.order))
        inverse = b.Gather(groups.running - 1, b.Gather(firsts, inverse))
        firsts = groups.order
    kept = groups.first(positions)
    firsts = b.Gather(firsts, kept)
    results = [b.Gather(x, firsts, axis=axis), firsts, inverse, b.Gather(counts, kept)]
    return results, "a sort, and the places where its values change"


def _lexical_order(b: Builder, rows: Value, order: Value) -> Value:
    width = (rows.fact.shape or (None, None))[1]
    if width is None or width > _WIDEST_SLICE:
        raise CannotLowerError(
            f"its slices must hold a fixed number of values, at most {_WIDEST_SLICE}",
            "pack each slice into one integer",
        )
    for column in reversed(range(width)):
        keys = b.Gather(b.Gather(rows, b.constant(column, np.int64), axis=1), order)
        order = b.Gather(order, b.squeeze(argsort(b, b.unsqueeze(keys, 0)), 0))
    return order


RULES = (
    Rule("unique", {"Unique"}, "A stable sort, and the places where its values change.", _unique),
)
