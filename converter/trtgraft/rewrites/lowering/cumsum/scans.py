"""CumSum becomes TensorRT's cumulative layer, or a faster form chosen by shape.

CumSum(x, run-time axis)   ->  Where(axis == 1, CumSum(x, 1), CumSum(x, 0))
Div(CumSum(half x), n)     ->  Cast(Div(CumSum(Cast(x)), Cast(n))), in FP32
CumSum(x[2^26], 0)         ->  blocks, scanned and joined; see forms.py
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from trtgraft.core.arrays import is_float
from trtgraft.core.shapes import Shape
from trtgraft.core.target import MERGES_CUMSUMS
from trtgraft.graph.analysis.flow import ARITHMETIC, MOVERS
from trtgraft.graph.analysis.infer import infer
from trtgraft.graph.builder import Builder, Value
from trtgraft.graph.formulas.axes import move_axis
from trtgraft.graph.formulas.widen import Widener
from trtgraft.graph.surgery import Node, op_of, walk
from trtgraft.rewrites.context import Context, Outcome
from trtgraft.rewrites.lowering.cumsum import cost, forms
from trtgraft.rewrites.lowering.cumsum.forms import Scan

# These readers of a running total still depend on its full magnitude.
_SENSITIVE_OPS = (
    (MOVERS - {"Split"}) | ARITHMETIC | {"Floor", "Ceil", "Round", "Sin", "Cos", "Sqrt", "Log"}
)
_MOST_WIDENED_CONSUMERS = 8  # in a chain, so that a residual stream does not end up in FP32

_WITHOUT_THE_LAYER = (cost.SHIFTED, cost.STAGED, cost.CHAINED)
_EXPLANATIONS = {
    cost.NATIVE: "cumulative layer",
    cost.SHIFTED: "shifted adds, since the rows are short",
    cost.STAGED: "shifted adds in two stages, since the rows are short",
    cost.CHAINED: "chained adds in blocks, since the rows are strided",
    cost.TRANSPOSED: "cumulative layer on a transposed copy, since the rows are strided",
    cost.BLOCKED: "cumulative layer in blocks, since the rows are long and few",
}


def widen_half_cumsums(context: Context) -> None:
    """Accumulates half types in FP32, with up to eight pointwise steps that read the total."""
    widener = Widener(np.float32)
    distance: dict[str, int] = {}

    def widen(b: Builder) -> Outcome:
        dtype, output = b.input(0).dtype, b.node.outputs[0].name
        if dtype is None or not is_float(dtype) or dtype.itemsize != 2:
            return None, ""
        if b.node.op == "CumSum":
            distance[output] = 0
            return widener.recompute(b), "accumulates in FP32"
        near = [distance[x.name] for x in b.node.inputs if widener.has_twin(x)]
        if not near or min(near) >= _MOST_WIDENED_CONSUMERS:
            return None, ""
        distance[output] = min(near) + 1
        return widener.recompute(b), "reads a running total, so it runs in FP32"

    context.apply("cumsum-half", _SENSITIVE_OPS | {"CumSum"}, widen)


def lower_cumsums(context: Context) -> None:
    """Chooses the fastest form of each CumSum for the profile."""
    nodes = [node for node in walk(context.surgery.graph) if op_of(node) == "CumSum"]
    if nodes:
        context.apply("cumsum", {"CumSum"}, _Lowering(context, nodes).lower)


def on_each_axis(b: Builder, rank: int, scan: Callable[[int], Value]) -> Value:
    """Scan every axis and pick one result, for an axis that is known only at run time."""
    wanted, y = b.Reshape(b.input(1).to(np.int64), [1]) % rank, scan(0)
    for axis in range(1, rank):
        y = b.Where(b.Equal(wanted, axis), scan(axis), y)
    return y


class _Lowering:
    """Chooses and emits the form of each CumSum in one model."""

    def __init__(self, context: Context, nodes: list[Node]) -> None:
        surgery = context.surgery
        self._context = context
        context.estimate(node.inputs[0] for node in nodes)
        dynamic = any(surgery.fact(node.inputs[0]).static_shape is None for node in nodes)
        self._facts = infer(surgery.export()) if dynamic else surgery.facts
        self._input_dims = {d for x in surgery.graph.inputs for d in self._facts[x.name].dims}
        several = len(nodes) > 1 or surgery.fact(nodes[0].inputs[1]).value is None
        self._must_be_alike = several and context.settings.target.has_fault(MERGES_CUMSUMS)

    def lower(self, b: Builder) -> Outcome:
        x, axis = b.input(0), b.input(1)
        shapes = self._context.shapes_of(x.tensor)
        known = shapes[0] if shapes else x.fact.shape
        if not known or x.dtype is None:
            return None, "cumulative layer, since its input's rank is unknown"
        flags = (bool(b.node.attrs.get(flag, 0)) for flag in ("exclusive", "reverse"))
        scan = Scan(len(known), 0, *flags)
        if axis.fact.value is None:
            return self._any_axis(b, x, scan, shapes), "one scan for each axis, picked at run time"
        index = axis.fact.value.ravel()
        if index.size != 1 or not -scan.rank <= index[0] < scan.rank:
            return None, "its axis is out of range"
        scan = replace(scan, axis=int(index[0]) % scan.rank)
        if x.fact.static_shape and x.fact.static_shape[scan.axis] == 1 and not scan.exclusive:
            return None, "cumulative layer"  # it may be what keeps a size on the GPU
        form = self._form(x, scan, shapes)
        why = _EXPLANATIONS[form]
        if self._must_be_alike and form not in _WITHOUT_THE_LAYER:
            why += "; made forward on the last axis, since this TensorRT merges unlike scans"
        elif form == cost.NATIVE and axis.fact.shape == ():
            return None, why
        return self._emit(b, x, scan, form, shapes), why

    def _form(self, x: Value, scan: Scan, shapes: list[Shape]) -> str:
        if not shapes:
            return cost.NATIVE
        static = x.fact.shape is not None and x.fact.shape[scan.axis] is not None
        workload = (shapes, scan.axis, x.dtype.itemsize, static)
        form = cost.choose_form(*workload, self._unbounded(x, scan.rank))
        self._context.suggest_plugin("CumSum", cost.plugin_gain(form, *workload))
        return form

    def _unbounded(self, x: Value, rank: int) -> set[int]:
        """Return the axes of computed size, which can be largest between the profile's corners."""
        sizes = x.fact.shape or (None,) * rank
        dims = self._facts.get(x.tensor.name, x.fact).dims
        bounded = {axis for axis, dim in enumerate(dims) if dim in self._input_dims}
        return {axis for axis, size in enumerate(sizes) if size is None} - bounded

    def _any_axis(self, b: Builder, x: Value, scan: Scan, shapes: list[Shape]) -> Value:
        def along(axis: int) -> Value:
            chosen = replace(scan, axis=axis)
            return self._emit(b, x, chosen, self._form(x, chosen, shapes), shapes)

        return on_each_axis(b, scan.rank, along)

    def _emit(self, b: Builder, x: Value, scan: Scan, form: str, shapes: list[Shape]) -> Value:
        dtype = x.dtype
        if dtype.kind == "u":
            x = x.to(np.int64)  # wraps alike, and every operator below takes it
        longest = max((shape[scan.axis] for shape in shapes), default=0)
        if form == cost.CHAINED:
            y = forms.chained(b, x, scan, longest)
        elif form in _WITHOUT_THE_LAYER:
            y = forms.shifted_adds(b, x, scan, longest, staged=form == cost.STAGED)
        elif form == cost.NATIVE and not self._must_be_alike:
            y = forms.native(b, x, scan)
        else:
            rows = move_axis(b, x, scan.axis, scan.rank - 1, scan.rank)
            rows = self._on_rows(b, rows, scan.on_last_axis, form)
            y = move_axis(b, rows, scan.rank - 1, scan.axis, scan.rank)
        return y.to(dtype)

    def _on_rows(self, b: Builder, x: Value, scan: Scan, form: str) -> Value:
        emit = forms.blocked if form == cost.BLOCKED else forms.native
        if not self._must_be_alike:
            return emit(b, x, scan)
        # With the direction moved into the data, two layers on one tensor are the same sum.
        x = forms.delay(b, x, scan, 1) if scan.exclusive else x
        x = forms.flip(b, x, scan.axis) if scan.reverse else x
        y = emit(b, x, replace(scan, exclusive=False, reverse=False))
        return forms.flip(b, y, scan.axis) if scan.reverse else y
