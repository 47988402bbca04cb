"""Operators that compute. Those that combine values along an axis first blank its padding."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from trtgraft.core.arrays import is_float
from trtgraft.graph.analysis.flow import POINTWISE
from trtgraft.graph.builder import Value
from trtgraft.graph.formulas.axes import lowest
from trtgraft.graph.surgery import Node
from trtgraft.rewrites.lowering.control.padded.moves import (
    Lowering,
    broadcast_sizes,
    expanded,
    replaced,
    squeezed,
    unsqueezed,
)
from trtgraft.rewrites.lowering.control.padded.scope import Scope
from trtgraft.rewrites.lowering.control.padded.sizes import ONE, NotPaddableError, Size, Source
from trtgraft.rewrites.lowering.control.padded.tensors import Padded, Places

# These treat each slice of their first input's first axis alone.
_BY_ROWS = {"Gemm", "Conv", "ConvTranspose", "MaxPool", "AveragePool", "GlobalAveragePool"}
_BY_ROWS |= {"BatchNormalization", "InstanceNormalization"}
_SUMS = ("ReduceSum", "ReduceMean", "ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceLogSum")


def repeated(scope: Scope, node: Node, *first: Value | None) -> list[Value]:
    """Copy the node, with these operands in the place of its first ones."""
    rest = (scope.optional(node, index) for index in range(len(first), len(node.inputs)))
    return scope.b.emit_like(scope.b.surgery.proto_of(node), [*first, *rest], len(node.outputs))


def worst(dtype: Any, for_largest: bool) -> Any:
    """Return the value that loses to every other."""
    if dtype == np.bool_:
        return not for_largest
    return lowest(dtype) if for_largest else np.inf if is_float(dtype) else np.iinfo(dtype).max


def _broadcast_to(x: Padded, sizes: Sequence[Size]) -> Padded:
    """Expand it, apart from the axes that ONNX's own broadcasting is sure to get right."""
    own = [ONE] * (len(sizes) - x.rank) + x.sizes
    pairs = zip(own, sizes, strict=True)
    return expanded(x, [p if p == ONE or not (p.varies or q.varies) else q for p, q in pairs])


def _unless_repeated(own: Size, size: Size, place: Value | None) -> Value | None:
    return None if own == ONE != size else place


def _pointwise(scope: Scope, node: Node) -> Padded:
    b, given = scope.b, [scope.tensor(tensor) for tensor in node.inputs if tensor.name]
    sizes = broadcast_sizes(scope, *(x.sizes for x in given))
    operands = [_broadcast_to(x, sizes) if x.rank else x for x in given]

    def read(places: Places) -> Value:
        values = [x.read([*map(_unless_repeated, x.sizes, sizes, places)]) for x in operands]
        if node.op in ("Div", "Mod") and not is_float(values[1].dtype):  # The padding may hold 0.
            values[1] = b.Where(b.Equal(values[1], 0), 1, values[1])
        pending = iter(values)
        return repeated(scope, node, *(next(pending) if t.name else None for t in node.inputs))[0]

    return Padded(scope.algebra, sizes, b.surgery.fact(node.outputs[0]).dtype, read)


def _reduced(x: Padded, axes: Sequence[int], node: Node, y: Value) -> Padded:
    kept = [ONE] * node.attrs.get("keepdims", 1)
    sizes = [s for axis, size in enumerate(x.sizes) for s in (kept if axis in axes else [size])]
    return Padded.stored(x.algebra, sizes, y)


def _reduce(scope: Scope, node: Node) -> Padded:
    b, x, listed = scope.b, scope.tensor(node.inputs[0]), scope.numbers(node, 1, "axes")
    if not listed and node.attrs.get("noop_with_empty_axes"):
        raise NotPaddableError("it reduces no axis")
    axes = [axis % x.rank for axis in listed or range(x.rank)]
    fill = 0 if node.op in _SUMS else 1 if node.op == "ReduceProd" else None
    blanked = x.masked(axes, worst(x.dtype, node.op != "ReduceMin") if fill is None else fill)
    count = scope.algebra.product(*(x.sizes[axis] for axis in axes))
    if node.op != "ReduceMean" or not count.varies:
        return _reduced(x, axes, node, repeated(scope, node, blanked)[0])
    wide = np.float32 if x.dtype.itemsize < 4 else x.dtype
    total = b.reduce("ReduceSum", blanked.to(wide), axes, bool(node.attrs.get("keepdims", 1)))
    mean = total / b.scalar(b.Max(scope.algebra.value(count), 1)).to(wide)
    return _reduced(x, axes, node, mean.to(x.dtype))


def _arg_extreme(scope: Scope, node: Node) -> Padded:
    x = scope.tensor(node.inputs[0])
    axis = node.attrs.get("axis", 0) % x.rank
    if node.attrs.get("select_last_index") and x.sizes[axis].varies:
        raise NotPaddableError("it selects the last index")
    (y,) = repeated(scope, node, x.masked([axis], worst(x.dtype, node.op == "ArgMax")))
    return _reduced(x, [axis], node, y)


def _same_shape(scope: Scope, node: Node) -> Padded:
    x = scope.tensor(node.inputs[0])
    if "Softmax" in node.op:
        is_old = scope.b.surgery.opset < 13
        axis = node.attrs.get("axis", 1 if is_old else -1) % x.rank
        blanked = x.masked(range(axis, x.rank) if is_old else [axis], -np.inf)
    else:
        blanked = x.masked(range(x.rank), 0) if node.op == "CumSum" else x.whole()
    is_norm = node.op == "LayerNormalization"
    if is_norm and (
        len(node.outputs) > 1 or any(s.varies for s in x.sizes[node.attrs.get("axis", -1) :])
    ):
        raise NotPaddableError("it normalises along an axis whose size changes")
    return Padded.stored(scope.algebra, x.sizes, repeated(scope, node, blanked)[0])


def _by_rows(scope: Scope, node: Node) -> Padded:
    x = scope.tensor(node.inputs[0])
    if any(size.varies for size in x.sizes[1:]) or node.attrs.get("transA") or node.outputs[1:]:
        raise NotPaddableError("more than the number of its rows changes")
    (y,) = repeated(scope, node, x.whole())
    return Padded.stored(scope.algebra, replaced(scope.sizes_of(y, Source.BODY), 0, x.sizes[0]), y)


def _mat_mul(scope: Scope, node: Node) -> Padded:
    given = [scope.tensor(tensor) for tensor in node.inputs]
    x = unsqueezed(given[0], 0) if given[0].rank == 1 else given[0]
    w = unsqueezed(given[1], 1) if given[1].rank == 1 else given[1]
    batch = broadcast_sizes(scope, x.sizes[:-2], w.sizes[:-2])
    inner = min(x.sizes[-1], w.sizes[-2], key=lambda size: (size.varies, size.most is None))

    def blanked(matrix: Padded, axis: int) -> Value:
        if any(size.varies for size in (*batch, *matrix.sizes[:-2])) and matrix.rank > 2:
            matrix = _broadcast_to(matrix, [*batch, *matrix.sizes[-2:]])
        sizes = replaced(matrix.sizes, matrix.rank + axis, inner)
        return Padded.stored(scope.algebra, sizes, matrix.read_as(sizes)).masked([axis], 0)

    product = scope.b.MatMul(blanked(x, -1), blanked(w, -2))
    y = Padded.stored(scope.algebra, [*batch, x.sizes[-2], w.sizes[-1]], product)
    y = squeezed(y, len(batch) + 1) if given[1].rank == 1 else y
    return squeezed(y, len(batch)) if given[0].rank == 1 else y


ARITHMETIC: dict[str, Lowering] = {
    **dict.fromkeys(POINTWISE - {"Identity"}, _pointwise),
    **dict.fromkeys((*_SUMS, "ReduceProd", "ReduceMax", "ReduceMin", "ReduceLogSumExp"), _reduce),
    **dict.fromkeys(("ArgMax", "ArgMin"), _arg_extreme),
    **dict.fromkeys(
        ("Softmax", "LogSoftmax", "CumSum", "Trilu", "LayerNormalization"), _same_shape
    ),
    **dict.fromkeys(_BY_ROWS, _by_rows),
    "MatMul": _mat_mul,
}
