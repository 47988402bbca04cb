"""Reductions that TensorRT's parser skips, or builds from steps that can overflow.

ReduceLogSumExp(x)                 ->  top + Log(ReduceSum(Exp(x - top)))
ReduceL2(x: float16)               ->  the same in float32
ReduceL1<noop_with_empty_axes>(x)  ->  Abs(x), where the parser gives x
"""

import numpy as np

from trtgraft.core.arrays import is_float
from trtgraft.graph.builder import Builder, Value
from trtgraft.graph.formulas.storage_types import is_half, widened
from trtgraft.rewrites.context import Outcome
from trtgraft.rewrites.rule import Rule


def _reduces_nothing(b: Builder) -> bool:
    axes = b.optional(1)
    return bool(b.attribute("noop_with_empty_axes", 0)) and (not axes or axes.fact.shape == (0,))


def _of_one_element(b: Builder) -> Outcome:
    if not _reduces_nothing(b):
        return None, ""
    x, op = b.input(0), b.node.op
    if op == "ReduceLogSumExp":
        return x, "a copy, since it has no axes"
    y = x * x if op == "ReduceSumSquare" else b.Log(x) if op == "ReduceLogSum" else b.Abs(x)
    return y, "a pointwise operator, since it has no axes"


def _axes(b: Builder, x: Value) -> list[int]:
    given = b.optional(1)
    axes = b.needs_constant(given, "list of axes").tolist() if given else b.attribute("axes")
    return list(axes or range(b.rank(x)))


def _log_sum_exp(b: Builder) -> Outcome:
    given = b.input(0)
    if b.rank(given) == 0:
        return given, "a copy, since it has no axes"
    x = widened(given) if is_float(given.dtype) else given.to(np.float32)
    axes, keep = _axes(b, x), bool(b.attribute("keepdims", 1))
    top = b.reduce("ReduceMax", x, axes, keep=True)
    top = b.Where(b.Abs(top) < np.inf, top, 0)
    y = b.Log(b.reduce("ReduceSum", b.Exp(x - top), axes, keep=True)) + top
    for axis in [] if keep else sorted((axis % b.rank(x) for axis in axes), reverse=True):
        y = b.squeeze(y, axis)
    return y.to(given.dtype), "with the largest term taken out, so that Exp cannot overflow"


def _may_overflow(b: Builder) -> bool:
    x = b.input(0)
    return b.rank(x) == 0 or 0 not in (x.fact.shape or ())


def _of_a_scalar(b: Builder) -> Outcome:
    x = b.input(0)
    if x.fact.shape != ():
        return None, ""
    return b.scalar(b.repeat(b.reshape(x, [1]))), "as a vector of one"


def _index_in_a_vector(b: Builder) -> Outcome:
    x = b.input(0)
    if b.rank(x) != 1:
        return None, ""
    last = b.attribute("select_last_index")
    index = b.emit(b.node.op, b.unsqueeze(x, 0), axis=1, keepdims=0, select_last_index=last)
    return index if b.attribute("keepdims", 1) else b.scalar(index), "as a matrix of one row"


def _in_float32(b: Builder) -> Outcome:
    x, *rest = b.inputs()
    if x is None or not is_half(x.dtype):
        return None, ""
    return b.repeat(widened(x), *rest).to(x.dtype), "in float32, where its sum cannot overflow"


def _sums_in_float16(b: Builder) -> bool:
    return bool(b.input(0).dtype == np.float16)


RULES = (
    Rule(
        "reduce-nothing",
        {"ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceLogSum", "ReduceLogSumExp"},
        "With `noop_with_empty_axes`, keeps the pointwise step that the parser drops.",
        _of_one_element,
        _reduces_nothing,
    ),
    Rule(
        "log-sum-exp",
        {"ReduceLogSumExp"},
        "Takes the largest term out, since the parser's Exp overflows above 88.",
        _log_sum_exp,
        _may_overflow,
    ),
    Rule(
        "reduce-scalar",
        {
            f"Reduce{kind}"
            for kind in ("L1", "L2", "LogSum", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare")
        },
        "Gives a scalar the axis that the layer needs.",
        _of_a_scalar,
    ),
    Rule("vector-index", {"ArgMax", "ArgMin"}, "Gives a vector a second axis.", _index_in_a_vector),
    Rule(
        "wide-sum",
        {"ReduceL2", "ReduceLogSum", "LpNormalization", "LpPool", "GlobalLpPool"},
        "Computes float16 in float32, since the sum may overflow where the result does not.",
        _in_float32,
        _sums_in_float16,
    ),
)
