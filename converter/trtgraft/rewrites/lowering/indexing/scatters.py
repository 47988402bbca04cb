"""Lower scatters with a reduction: sort the updates by target, and reduce each run of them.

    ScatterND<add>(x, i, u)  ->  x + (sum of each run of u in argsort(i)), gathered by target

There are no atomics, so the same input gives the same bits.
"""

from functools import partial

import numpy as np
import onnx

from trtgraft.core.arrays import is_float
from trtgraft.graph.builder import Builder, CannotLowerError, Value
from trtgraft.graph.formulas.axes import flatten, from_start, move_axis, sizes_of, volume
from trtgraft.graph.formulas.control_flow import repeat_counted
from trtgraft.graph.surgery import op_of
from trtgraft.rewrites.context import Outcome
from trtgraft.rewrites.lowering.indexing.compaction import scattered
from trtgraft.rewrites.lowering.indexing.sorting import argsort, doublings, stored
from trtgraft.rewrites.rule import Rule

_REDUCTIONS = {"add": "Add", "mul": "Mul", "max": "Max", "min": "Min", "mean": "Add"}
_WHY = "a sort by target, and a reduction of each run"


def filled(b: Builder, sizes: list[Value | int], value: float, dtype: type) -> Value:
    fill = onnx.numpy_helper.from_array(np.array([value], dtype))
    return b.ConstantOfShape(b.vector(sizes), value=fill)


def _reduce_into(b: Builder, data: Value, targets: Value, updates: Value) -> Value:
    """Reduce row i of the matrix `updates` into row targets[i] of the matrix `data`."""
    by = _mean_by_target if b.attribute("reduction") == "mean" else _combine_by_target
    return by(b, data, targets, updates)


def _mean_by_target(b: Builder, data: Value, targets: Value, updates: Value) -> Value:
    """Average by target. An added column of ones counts the updates, and integers round down."""
    if data.dtype == np.uint64:
        raise CannotLowerError("TensorRT has no uint64", "export it as int64")
    wide = np.float32 if is_float(data.dtype) else np.int64
    width = b.size(data, 1)
    rows, extra = (
        b.Concat(x.to(wide), filled(b, [b.size(x, 0), 1], 1, wide), axis=1) for x in (data, updates)
    )
    totals = stored(_combine_by_target(b, rows, targets, extra))
    sums, counts = b.slice(totals, 1, 0, width), b.slice(totals, 1, width, width + 1)
    return ((sums if is_float(data.dtype) else sums - sums % counts) / counts).to(data.dtype)


def _combined(b: Builder, op: str, x: Value, y: Value) -> Value:
    if op in ("Max", "Min") and is_float(x.dtype):  # A GPU's own maximum may drop a NaN.
        return b.Where((x > y if op == "Max" else x < y) | b.IsNaN(x), x, y)
    return b.emit(op, x, y)


def _combine_by_target(b: Builder, data: Value, targets: Value, updates: Value) -> Value:
    dtype = data.dtype
    if dtype.itemsize < 4:
        data, updates = (x.to(np.float32 if is_float(dtype) else np.int32) for x in (data, updates))
    combine = partial(_combined, b, _REDUCTIONS[b.attribute("reduction")])
    # A spare update for a row past the end ensures that there is always a last run to close.
    spare = b.size(data, 0)
    targets = b.vector([targets, spare]).to(np.int32)
    blank = filled(b, [1, b.size(data, 1)], 0, np.int32).to(data.dtype)
    order = b.squeeze(argsort(b, b.unsqueeze(targets, 0)), 0)
    targets, length = b.Gather(targets, order), b.size(targets, 0)
    positions = b.arange(length)

    def widen_runs(step: Value, totals: Value) -> list[Value]:
        reach = b.Gather(b.constant(2 ** np.arange(31), np.int64), step)
        source = b.at_least(positions - reach, 0)
        in_run = (positions + 1 > reach) & b.Equal(b.Gather(targets, source), targets)
        wider = combine(b.Gather(totals, source), totals)
        return [stored(b.Where(b.unsqueeze(in_run, 1), wider, totals))]

    totals = b.Gather(b.Concat(updates, blank, axis=0), order)
    (totals,) = repeat_counted(b, doublings(b, length - 1), [totals], widen_runs)
    goes_on = b.Equal(b.Gather(targets, b.at_most(positions + 1, length - 1)), targets)
    closing = b.unsqueeze(b.Where(goes_on, spare, targets.to(np.int64)), 1)
    ends = scattered(b, filled(b, [spare], -1, np.int64), closing, positions)
    reduced = combine(data, b.Gather(totals, b.at_least(ends, 0)))
    return b.Where(b.unsqueeze(ends < 0, 1), data, reduced).to(dtype)


def _wrapped(index: Value, size: Value) -> Value:
    return from_start(index.to(np.int64), size)


def _scatter_nd(b: Builder) -> Outcome:
    if b.attribute("reduction") not in _REDUCTIONS:
        return None, ""
    data, indices, updates = b.input(0), b.input(1), b.input(2)
    *batch, depth_vector = sizes_of(b, indices)
    if depth_vector.fact.value is not None:
        depth = int(depth_vector.fact.value[0])
    else:
        depth = b.rank(data) + len(batch) - b.rank(updates)
    if not 0 < depth <= b.rank(data):
        raise CannotLowerError("its indices do not suit its data", "export the model again")
    sizes, count = sizes_of(b, data), volume(b, batch)
    indices, targets = b.reshape(indices, [count, depth]), b.constant([0], np.int64)
    for axis in range(depth):
        column = b.Gather(indices, b.constant(axis, np.int64), axis=1)
        targets = targets * sizes[axis] + _wrapped(column, sizes[axis])
    width = volume(b, sizes[depth:])
    rows = b.reshape(data, [volume(b, sizes[:depth]), width])
    return b.reshape(
        _reduce_into(b, rows, targets, b.reshape(updates, [count, width])), sizes
    ), _WHY


def _scatter_elements(b: Builder) -> Outcome:
    if b.attribute("reduction") not in _REDUCTIONS:
        return None, ""
    data, indices, updates = b.input(0), b.input(1), b.input(2)
    rank = b.rank(data)
    axis = b.attribute("axis", 0) % rank
    if (line := _repeated_line(b, indices, axis)) is not None:
        return _by_slices(b, data, line, updates, axis), _WHY
    sizes, targets = sizes_of(b, data), b.constant([0], np.int64)
    for each, size in enumerate(sizes):
        if each == axis:
            index = _wrapped(indices, size)
        else:
            extent = b.size(indices, each)
            index = b.reshape(b.arange(extent), [extent, *[1] * (rank - each - 1)])
        targets = targets * size + index
    data_column, update_column = (b.unsqueeze(flatten(b, x), 1) for x in (data, updates))
    return b.reshape(_reduce_into(b, data_column, flatten(b, targets), update_column), sizes), _WHY


def _repeated_line(b: Builder, indices: Value, axis: int) -> Value | None:
    """Return the vector that `indices` merely repeats, as in graph networks, to sort it once."""
    producers, rank = indices.tensor.inputs, b.rank(indices)
    if not producers or op_of(producers[0]) != "Expand":
        return None
    source = b.value(producers[0].inputs[0])
    if source.fact.shape is None:
        return None
    shape = (1,) * (rank - len(source.fact.shape)) + source.fact.shape
    if any(size != 1 for each, size in enumerate(shape) if each != axis):
        return None
    return b.Expand(flatten(b, source), b.size(indices, axis))


def _by_slices(b: Builder, data: Value, line: Value, updates: Value, axis: int) -> Value:
    rank = b.rank(data)
    data, updates = (move_axis(b, x, axis, 0) for x in (data, updates))
    (length, *inner), (count, *covered) = sizes_of(b, data), sizes_of(b, updates)
    # The updates may cover only a corner of each slice.
    corner = b.Slice(data, [0] * rank, b.vector([length, *covered]), list(range(rank)))
    width = volume(b, covered)
    rows = b.reshape(corner, [length, width]), b.reshape(updates, [count, width])
    result = b.reshape(
        _reduce_into(b, rows[0], _wrapped(line, length), rows[1]), [length, *covered]
    )
    for each, (size, part) in enumerate(zip(inner, covered, strict=True), start=1):
        if size.fact.value is None or part.fact.value != size.fact.value:
            ends = b.vector([length, *inner[:each], *covered[each:]])
            starts = b.vector(part if other == each else 0 for other in range(rank))
            result = b.Concat(result, b.Slice(data, starts, ends, list(range(rank))), axis=each)
    return move_axis(b, result, 0, axis, rank)


_SUMMARY = "With a reduction: a sort by target and a reduction of each run, in n log^2 n time."
RULES = (
    Rule("scatter-reduce", {"ScatterND"}, _SUMMARY, _scatter_nd),
    Rule("scatter-reduce", {"ScatterElements"}, _SUMMARY, _scatter_elements),
)
