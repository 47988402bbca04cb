"""The pass that finds where integers leave float64, and computes them in int64 instead.

    Cast<int64>(Floor(Cast<double>(x) / 1000))  ->  the floor division of x by 1000
    Cast<double>(x) - Cast<double>(y)           ->  Cast<double>(x - y)

An integer result that has no such form is refused, unless float32 is shown to give the same one.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from trtgraft.core.arrays import Array
from trtgraft.graph.builder import Builder, Value
from trtgraft.graph.formulas.constants import comes_from_shapes, is_constant
from trtgraft.graph.formulas.storage_types import is_integer
from trtgraft.graph.ort import evaluate
from trtgraft.graph.surgery import Node, Surgery, Tensor, op_of, walk
from trtgraft.rewrites.context import Context, Outcome
from trtgraft.rewrites.lowering.layers.fills import counted_range
from trtgraft.rewrites.lowering.numeric.float64.arithmetic import Arithmetic
from trtgraft.rewrites.lowering.numeric.float64.ratios import InexactError, require

_RULE = "float64-integers"
_WHY = "in int64, since float32 would round the integers"
_CASTS = ("Cast", "CastLike")
_COMPARISONS = ("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual")
_SEARCHES = ("ArgMax", "ArgMin")
_MOST_TRIED = 2**22
_CAUSE = "it computes an integer in float64, which TensorRT lacks, and float32 may give another"
_REMEDY = "compute it in integers or in float32 in the model"


def keep_integers_exact(context: Context) -> None:
    """Computes in int64 the integers that would pass through float64, or refuses them."""
    surgery = context.surgery
    if not any(fact.dtype == np.float64 for fact in surgery.facts.values()):
        return
    context.apply(_RULE, {"Range"}, lambda b: counted_range(b) if _reads_float64(b) else (None, ""))
    context.apply(_RULE, {*_CASTS, *_COMPARISONS, *_SEARCHES, "Add", "Sub", "Mod"}, _in_int64)
    surgery.prune()
    for node in walk(surgery.graph):
        b = Builder(surgery, node, ())
        if op_of(node) in _CASTS and _reads_float64(b) and is_integer(_result_type(b)):
            _refuse_if_inexact(context, node)


def _reads_float64(b: Builder) -> bool:
    return bool(b.input(0).dtype == np.float64) and b.surgery.fact(b.node.outputs[0]).value is None


def _result_type(b: Builder) -> Any:
    return b.surgery.fact(b.node.outputs[0]).dtype


def _in_int64(b: Builder) -> Outcome:
    if _reads_float64(b):
        with suppress(InexactError):
            return _exact_result(b), _WHY
        b.discard()
    return None, ""


def _exact_result(b: Builder) -> Value:
    arithmetic, op, inputs = Arithmetic(b), b.node.op, b.node.inputs
    if op in _CASTS:
        require(is_integer(_result_type(b)))
        return arithmetic.of(inputs[0]).rounded("Cast").top.to(_result_type(b))
    if op in _COMPARISONS:
        x = arithmetic.difference(*inputs)
    else:
        x = arithmetic.of(inputs[0] if op in _SEARCHES else b.node.outputs[0])
    require(x.bits < 64)
    if op in _COMPARISONS:
        result = b.emit(op, x.top, 0)
        is_nan = isinstance(x.bottom, Value) and b.Equal(x.top, 0) & b.Equal(x.bottom, 0)
        return result & ~is_nan if is_nan else result
    if op in _SEARCHES:
        require(x.fixed_bottom)
        return b.repeat(x.top)
    # A sum can cancel large integers, so it becomes a float only afterwards.
    y = x.top.to(np.float64)
    return y if x.is_whole else y / x.fixed_bottom


def _refuse_if_inexact(context: Context, cast: Node) -> None:
    surgery = context.surgery
    tensors = _float64_sources(surgery, cast.inputs[0])
    sources = [t for t in tensors if not is_constant(t) and surgery.fact(t).value is None]
    sources = [t for t in sources if surgery.fact(t).dtype != np.float64 or not t.inputs]
    integers = [tensor for tensor in sources if is_integer(surgery.fact(tensor).dtype)]
    if len(integers) < len(sources):  # Beside float data, only wide integers count.
        types = (surgery.fact(t).dtype for t in integers if not comes_from_shapes(t))
        is_lost = any(np.dtype(dtype).itemsize > 2 for dtype in types)
    else:
        is_lost = bool(integers) and not _is_the_same_in_float32(context, cast, integers)
    if is_lost:
        context.decide(cast, _RULE, "refused", _CAUSE, _REMEDY)


def _float64_sources(surgery: Surgery, result: Tensor) -> Iterator[Tensor]:
    """Yield the float64 tensors that `result` is computed from, and those that are cast to them."""
    pending, seen = [result], {""}
    while pending:
        if (tensor := pending.pop()).name in seen:
            continue
        seen.add(tensor.name)
        yield tensor
        for node in tensor.inputs if surgery.fact(tensor).dtype == np.float64 else ():
            inner = [output for body in node.subgraphs() for output in body.outputs]
            floats = [t for t in (*node.inputs, *inner) if surgery.fact(t).dtype == np.float64]
            pending += node.inputs[:1] if op_of(node) in _CASTS else floats


def _is_the_same_in_float32(context: Context, cast: Node, integers: list[Tensor]) -> bool:
    """Try every value of a single size, up to the largest in the profile, in both float types."""
    surgery, (size, *others) = context.surgery, integers
    if others or not comes_from_shapes(size):
        return False
    context.estimate_all()
    corners = [estimate[size.name].value for estimate in surgery.estimates]
    known = [int(number) for value in corners if value is not None for number in value.flat]
    if not known or any(value is None for value in corners) or max(known) > _MOST_TRIED:
        return False
    sizes = np.arange(min(*known, 1), max(known) + 1).astype(surgery.fact(size).dtype)
    with suppress(InexactError):
        wide, narrow = (_replay(surgery, cast.outputs[0], size, sizes, t) for t in ("f8", "f4"))
        return np.array_equal(wide, narrow)
    return False


def _replay(surgery: Surgery, tensor: Tensor, size: Tensor, sizes: Array, floats: str) -> Array:
    """Compute a pointwise function of `size` for all these sizes, with float64 held as `floats`."""
    fact = surgery.fact(tensor)
    dtype = floats if fact.dtype == np.float64 else fact.dtype
    if tensor is size or fact.value is not None:
        values = sizes if tensor is size else fact.value
        require(values is not None and (tensor is size or values.size == 1))
        return np.asarray(values, dtype).ravel()
    require(tensor.inputs)
    node = tensor.inputs[0]
    if op_of(node) in (*_CASTS, "Identity", "Unsqueeze", "Squeeze", "Reshape"):
        return _replay(surgery, node.inputs[0], size, sizes, floats).astype(dtype)
    operands = [_replay(surgery, t, size, sizes, floats) for t in node.inputs if t.name]
    results = evaluate(surgery.current_proto(node), operands, surgery.opset)
    if results is None or results[0].shape != sizes.shape:
        raise InexactError
    return results[0]
