"""Give each size that is computed from data a bound, and an overflow flag for exceeding it.

    Range(0, n, 1)  ->  Range(0, Min(CumSum(n), bound), 1), and trtgraft_overflow = n > bound

The CumSum of one element changes nothing, but TensorRT then computes `n` on the GPU and does not
try to know it in advance. The Min tells it how much memory to plan for.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from trtgraft.core.errors import InputError, suggest
from trtgraft.core.interface import OVERFLOW_OUTPUT, InterfaceChange
from trtgraft.graph.analysis.facts import Fact
from trtgraft.graph.builder import Builder, Value
from trtgraft.graph.surgery import Node, Surgery, Tensor, op_of, operand, past, producer, walk
from trtgraft.rewrites.context import Context
from trtgraft.rewrites.lowering.control.loops import scan_outputs
from trtgraft.rewrites.lowering.sizes.counts import count_first, limit_count
from trtgraft.rewrites.lowering.sizes.defaults import Size, choose_bounds
from trtgraft.rewrites.lowering.sizes.origins import data_tensors, find_sizes, is_limit

_LARGEST_USEFUL_LIMIT = 2**24


def bound_sizes(context: Context) -> None:
    """Bounds each size that is computed from data, and adds the overflow output."""
    surgery, given = context.surgery, context.settings.recipe.bound
    shape_inputs = context.shape_inputs
    tensors = find_sizes(surgery, shape_inputs)
    if tensors:
        data = data_tensors(surgery, shape_inputs)
        names = {tensor.name for tensor in tensors}
        context.apply(
            "bound",
            {"ReduceSum"},
            lambda b: limit_count(b) if b.node.outputs[0].name in names else (None, ""),
        )
        context.apply("bound", {"Range", "Resize", "Slice"}, lambda b: count_first(b, data))
        surgery.prune()
        tensors = _outside_subgraphs(context, find_sizes(surgery, shape_inputs))
    data = data_tensors(surgery, shape_inputs) if tensors else set()
    sizes = [Size(t, _label(context, t), _is_limited(surgery, t, data)) for t in tensors]
    for name, bound in given.items():
        for size in _meant_by(name, sizes, context):
            size.bound = bound if name != "*" or size.bound is None else size.bound
    for label, bound in context.settings.recipe.recorded_bounds:  # Labels may repeat, in order.
        for size in [s for s in sizes if s.label == label and s.bound is None][:1]:
            size.bound = bound
    choose_bounds(context, sizes)
    if sizes:
        _apply(context, sizes, data)


def missing_overflow_flag(context: Context) -> str | None:
    flagged = any(tensor.name == OVERFLOW_OUTPUT for tensor in context.surgery.graph.outputs)
    return "a bounded size has no overflow flag" if context.bounds and not flagged else None


def _outside_subgraphs(context: Context, tensors: list[Tensor]) -> list[Tensor]:
    graph = context.surgery.graph
    outer = {t.name for t in (*graph.inputs, *(t for node in graph.nodes for t in node.outputs))}
    for tensor in (tensor for tensor in tensors if tensor.name not in outer):
        why = "it gives a size from data inside a branch or a loop, which TensorRT cannot build"
        context.decide(tensor.inputs[0], "bound", "refused", why, "move it out, or use a mask")
    return [tensor for tensor in tensors if tensor.name in outer]


def _label(context: Context, tensor: Tensor) -> str:
    """Name a size after the nearest tensor, itself or a later one, that the original model has."""
    pending, seen = [tensor], {tensor.name}
    for current in pending:
        if context.is_original(current.name):
            return str(current.name)
        for later in (t for node in current.outputs for t in node.outputs if t.name not in seen):
            seen.add(later.name)
            pending.append(later)
    return str(tensor.name)


def _is_limited(surgery: Surgery, tensor: Tensor, data: set[str]) -> bool:
    node = producer(tensor, "Min")
    if node is None or not is_limit(node, data):
        return False
    limits = (surgery.fact(limit).value for limit in node.inputs if limit.name not in data)
    return any(limit is None or limit.max() <= _LARGEST_USEFUL_LIMIT for limit in limits)


def _meant_by(name: str, sizes: list[Size], context: Context) -> list[Size]:
    """Find the sizes that `--bound NAME` means. NAME may also be a tensor before or after one."""
    if name == "*":
        return [size for size in sizes if not size.limited]
    if exact := [size for size in sizes if name == size.label]:
        return exact
    by_name = {size.tensor.name: size for size in sizes}
    nodes = list(walk(context.surgery.graph))
    start = [t for node in nodes for t in node.outputs if t.name == name]
    for upwards in (True, False):
        pending, seen, near = list(start), set(), []
        for tensor in pending:
            if tensor.name in by_name and tensor.name not in seen:
                near.append(by_name[tensor.name])
            elif tensor.name not in seen:
                steps = tensor.inputs if upwards else tensor.outputs
                ends = (t for n in steps for t in (n.inputs if upwards else n.outputs))
                pending += [t for t in ends if t.name]
            seen.add(tensor.name)
        if len(near) == 1:
            return near
    labels = suggest(name, dict.fromkeys(size.label for size in sizes))
    raise InputError(f"--bound: {name!r} is not one size that is computed from data.", labels)


class _Edits:
    """A batch of edits, each of which puts new nodes between a tensor and its readers."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._after: dict[str, list[Node]] = {}

    def interpose(self, x: Tensor, readers: list[Node], formula: Callable[[Value], Value]) -> None:
        surgery = self._context.surgery
        b = Builder(surgery, (x.inputs or readers)[0], ())
        result = formula(b.value(x)).tensor
        for reader in readers:
            reader.inputs = [result if tensor is x else tensor for tensor in reader.inputs]
        self._context.adopt(b.node, b.nodes)
        self._after.setdefault(x.name, []).extend(b.nodes)

    def finish(self) -> None:
        graph = self._context.surgery.graph
        nodes = [new for tensor in graph.inputs for new in self._after.get(tensor.name, ())]
        for node in graph.nodes:
            nodes += [node, *(new for t in node.outputs for new in self._after.get(t.name, ()))]
        graph.nodes = nodes


def _apply(context: Context, sizes: list[Size], data: set[str]) -> None:
    edits = _Edits(context)
    flags: list[Value] = []

    def bounded(size: Size, bound: int, x: Value) -> Value:
        b = x.builder
        result = (x if size.limited else _on_the_gpu(x)).to(np.int64)
        flags.append(b.ReduceMax(b.reshape((b.Abs(result) > bound).to(np.int32), [-1])))
        _stop_past_the_bound(b, bound)
        context.decide(b.node, "bound", "rewritten", f"the size {size.label!r} is at most {bound}")
        context.bounds.append((size.label, bound))
        return b.Max(b.Min(result, bound), -bound).to(x.dtype)

    for size in sizes:
        if size.limited and (limit := producer(size.tensor, "Min")):
            x = next(tensor for tensor in limit.inputs if tensor.name in data)
            edits.interpose(x, [limit], _on_the_gpu)
        if size.bound is not None:
            formula = partial(bounded, size, size.bound)
            edits.interpose(size.tensor, list(size.tensor.outputs), formula)
    edits.finish()
    if flags:
        _add_overflow_flag(context, flags)


def _on_the_gpu(x: Value) -> Value:
    b = x.builder
    if producer(past(x.tensor, "Reshape", "Cast"), "CumSum"):
        return x
    shape = x.fact.static_shape or ()
    count = math.prod(shape)
    line, axis = (b.reshape(x, [1]), 0) if count == 1 else (b.reshape(x, [count, 1]), 1)
    return b.reshape(b.CumSum(line.to(np.int64), b.constant(axis, np.int64)), shape).to(x.dtype)


def _stop_past_the_bound(b: Builder, bound: int) -> None:
    """If the size counts a loop's iterations, set a trip count, which sizes its scan outputs."""
    loop = b.node
    if op_of(loop) == "Loop" and operand(loop, 0) is None and scan_outputs(loop):
        loop.inputs[0] = b.constant(bound + 1, np.int64).tensor


def _add_overflow_flag(context: Context, flags: list[Value]) -> None:
    """Add the output that holds the number, from 1, of the first size to exceed its bound."""
    surgery = context.surgery
    if any(tensor.name == OVERFLOW_OUTPUT for tensor in surgery.graph.outputs):
        raise InputError(
            "The model's sizes are bounded already.", "Convert the original with --bound."
        )
    b = Builder(surgery, surgery.graph.nodes[-1], ())
    first = b.constant([0], np.int32)
    for number, flag in reversed(list(enumerate(flags, start=1))):
        first = b.Where(b.value(flag.tensor) > 0, number, first)
    output = b.nodes[-1].outputs[0]
    output.name = OVERFLOW_OUTPUT
    surgery.facts[OVERFLOW_OUTPUT] = Fact(np.dtype(np.int32), (1,))
    surgery.graph.nodes = [*surgery.graph.nodes, *b.nodes]
    surgery.graph.outputs.append(output)
    context.interface_changes.append(InterfaceChange(OVERFLOW_OUTPUT, "added", "int32[1]"))
