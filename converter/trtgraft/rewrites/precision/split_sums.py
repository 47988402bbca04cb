"""Split the long sums of matrix products, which strict FP32 still runs on tensor cores.

    Conv(x, w)    ->  ReduceSum(Conv(x, w, with each slice of the channels as a group))
    MatMul(a, b)  ->  ReduceSum(MatMul(a, b, with each slice of the inner axis as a batch))

Tensor cores round a running sum toward zero, so the result shrinks by about 6e-9 for each term.
ReduceSum rounds to nearest. The partial sums cost time and memory, so this is a last resort.
"""

import math
from dataclasses import replace

import numpy as np

from trtgraft.core.errors import ConversionError
from trtgraft.graph.builder import Builder, Value
from trtgraft.graph.formulas.axes import move_axis, sizes_of
from trtgraft.graph.formulas.constants import weights
from trtgraft.graph.opsets.retry import edit
from trtgraft.graph.replace import replace_nodes
from trtgraft.graph.surgery import Surgery, op_of, with_nested
from trtgraft.rewrites.program import Program, Settings

_MOST_TERMS = 32
_MOST_PARTS = 64
_MOST_AXES = 8  # that TensorRT takes; the parts add one


def split_long_sums(program: Program, settings: Settings) -> Program | None:
    """Splits the long sums of FP32 matrix products into parts that round less."""

    def change(surgery: Surgery) -> Program | None:
        on_cpu = (node for node in surgery.graph.nodes if node.name in program.cpu_nodes)
        left_alone = {node.name for node in with_nested(on_cpu)}

        def lower(b: Builder) -> Value | None:
            form = None if b.node.name in left_alone else _FORMS.get(op_of(b.node))
            return form(b) if form and b.input(0).dtype == np.float32 else None

        return replace(program, model=surgery.export()) if replace_nodes(surgery, lower) else None

    try:
        return edit(program.model, program.source.folder, change)
    except ConversionError:  # The model's opset cannot be raised for the split.
        return None


def _parts(length: int, terms_for_each: int = 1) -> int:
    """Return the fewest equal slices whose sums are short, or else the most that there may be."""
    counts = [count for count in range(1, _MOST_PARTS + 1) if length % count == 0]
    return next((n for n in counts if length // n * terms_for_each <= _MOST_TERMS), counts[-1])


def _conv(b: Builder) -> Value | None:
    kernel, groups = b.known(b.input(1)), b.attribute("group", 1)
    if kernel is None or b.input(0).fact.shape is None:
        return None
    maps, channels, *window = kernel.shape
    if (parts := _parts(channels, math.prod(window))) == 1:
        return None
    sliced = kernel.reshape(groups, maps // groups, parts, -1).swapaxes(1, 2)
    attributes = {**b.node.attrs, "group": groups * parts}
    y = b.Conv(b.input(0), weights(b, sliced.reshape(maps * parts, -1, *window)), **attributes)
    batch, _, *places = sizes_of(b, y)
    y = b.reduce("ReduceSum", b.reshape(y, [batch, groups, parts, maps // groups, *places]), [2])
    y, bias = b.reshape(y, [batch, maps, *places]), b.optional(2)
    return y + b.reshape(bias, [maps, *[1] * len(window)]) if bias else y


def _product(b: Builder, left: Value, right: Value) -> Value | None:
    if not all(2 <= len(x.fact.shape or ()) < _MOST_AXES for x in (left, right)):
        return None
    length = (left.fact.shape or ())[-1] or (right.fact.shape or ())[-2]
    if not length or (parts := _parts(length)) == 1:
        return None
    (*rows, _), (*batch, _, columns) = sizes_of(b, left), sizes_of(b, right)
    left = b.reshape(left, [*rows, parts, length // parts])
    left = move_axis(b, left, len(rows), len(rows) - 1)
    right = b.reshape(right, [*batch, parts, length // parts, columns])
    return b.reduce("ReduceSum", b.MatMul(left, right), [-3])


def _matmul(b: Builder) -> Value | None:
    return _product(b, b.input(0), b.input(1))


def _gemm(b: Builder) -> Value | None:
    left, right = (
        b.Transpose(b.input(index), perm=[1, 0]) if b.attribute(flag) else b.input(index)
        for index, flag in enumerate(("transA", "transB"))
    )
    if (y := _product(b, left, right)) is None:
        return None
    alpha, beta = (float(b.attribute(name, 1.0)) for name in ("alpha", "beta"))
    return y * alpha + bias * beta if (bias := b.optional(2)) else y * alpha


_FORMS = {"Conv": _conv, "MatMul": _matmul, "Gemm": _gemm}
