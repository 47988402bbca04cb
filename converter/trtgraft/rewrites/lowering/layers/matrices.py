"""Matrix operators in forms that the parser lacks.

MatMul(vector, stack)        ->  Squeeze(MatMul(Unsqueeze(vector), stack))
Einsum<"...Ij,...j->...I">   ->  Einsum<"abcd,bd->abc">
Det(x)                       ->  the product of the pivots of an elimination
"""

import string
from functools import reduce

import numpy as np

from trtgraft.graph.builder import END, Builder, CannotLowerError, Value
from trtgraft.graph.formulas.axes import column, full
from trtgraft.graph.formulas.control_flow import repeat_counted
from trtgraft.graph.formulas.storage_types import is_integer, widened
from trtgraft.rewrites.context import Outcome
from trtgraft.rewrites.rule import Rule

_LARGEST_DETERMINANT = 64


def _vector_times_stack(b: Builder) -> bool:
    left, right = b.input(0), b.input(1)
    may_be_a_stack = right.fact.shape is None or len(right.fact.shape) > 2
    return may_be_a_stack and b.rank(left) == 1 and b.rank(right) > 2


def _matmul(b: Builder) -> Outcome:
    if not _vector_times_stack(b):
        return None, ""
    return b.squeeze(b.MatMul(b.unsqueeze(b.input(0), 0), b.input(1)), -2), "the vector as a row"


def _terms(b: Builder) -> tuple[list[str], str | None]:
    """Return the equation's input terms and output term, with each ellipsis as one full stop."""
    inputs, arrow, output = (
        "".join(b.attribute("equation").split()).replace("...", ".").partition("->")
    )
    return inputs.split(","), output if arrow else None


def _ellipsis_lengths(b: Builder) -> list[int]:
    pairs = zip(_terms(b)[0], b.inputs(), strict=False)
    return [b.rank(x) - len(term) + 1 if x and "." in term else 0 for term, x in pairs]


def _ellipses_differ(b: Builder) -> bool:
    pairs = zip(_terms(b)[0], _ellipsis_lengths(b), strict=False)
    return len({length for term, length in pairs if "." in term}) > 1


def _einsum(b: Builder) -> Outcome:
    (terms, output), lengths = _terms(b), _ellipsis_lengths(b)
    labels = "".join(terms).replace(".", "")
    if output is None:
        output = "." + "".join(sorted(label for label in labels if labels.count(label) == 1))
    named, longest = sorted(set(labels)), max(lengths)
    if longest + len(named) > len(string.ascii_lowercase):
        raise CannotLowerError("TensorRT has only 26 labels; split it into two Einsums")
    letters = dict(zip(named, string.ascii_lowercase[longest:], strict=False))

    def spell(term: str, length: int) -> str:
        ellipsis = string.ascii_lowercase[longest - length : longest]
        return "".join(letters.get(label, ellipsis) for label in term)

    terms, output = list(map(spell, terms, lengths)), spell(output, longest)
    if is_integer(b.input(0).dtype):
        return _broadcast_sum(b, terms, output), "a broadcast product and a sum, exact in integers"
    equation = f"{','.join(terms)}->{output}"
    return b.Einsum(*b.inputs(), equation=equation), f"spelt out as {equation}"


def _broadcast_sum(b: Builder, terms: list[str], output: str) -> Value:
    order = output + "".join(sorted(set("".join(terms)) - set(output)))
    factors = []
    for index, term in enumerate(terms):
        if len(set(term)) < len(term):
            raise CannotLowerError("it takes a diagonal of integers; cast them to float first")
        x, places = b.input(index), [term.index(label) for label in order if label in term]
        sizes = [b.size(x, term.index(label)) if label in term else 1 for label in order]
        factors.append(b.reshape(b.Transpose(x, perm=places) if places else x, sizes))
    whole, summed = reduce(b.Mul, factors), range(len(output), len(order))
    return b.reduce("ReduceSum", whole, summed) if summed else whole


def _determinant(b: Builder) -> Outcome:
    x = widened(b.input(0))
    size = next(filter(None, (x.fact.shape or ())[-2:]), None)
    if size is None or size > _LARGEST_DETERMINANT:
        raise CannotLowerError(
            f"its elimination is unrolled; fix the matrix's size at {_LARGEST_DETERMINANT} or less"
        )
    result = full(b, b.vector([b.shape(x, range(b.rank(x) - 2)), 1, 1]), 1, x.dtype)
    for rows in range(size, 1, -1):
        pivot, x = _eliminate(b, x, rows)
        result = result * pivot
    return b.squeeze(b.squeeze(result * x, -1), -1).to(b.input(0).dtype), "Gaussian elimination"


def _eliminate(b: Builder, x: Value, rows: int) -> tuple[Value, Value]:
    """Do one step of Gaussian elimination. Return the signed pivot and the remaining matrix."""
    best = b.ArgMax(b.Abs(b.slice(x, -1, 0, 1)), axis=-2)
    chosen = b.Equal(column(b, b.constant(range(rows), np.int64)), best)
    top = b.reduce("ReduceSum", b.Where(chosen, x, 0), [-2], keep=True)
    below = b.slice(b.Where(chosen, b.slice(x, -2, 0, 1), x), -2, 1, END)
    pivot = b.slice(top, -1, 0, 1)
    factors = b.slice(below, -1, 0, 1) / b.Where(b.Abs(pivot) > 0, pivot, 1)
    return b.Where(best > 0, -pivot, pivot), b.slice(below - factors * top, -1, 1, END)


def inverse(b: Builder, x: Value) -> Value:
    """Invert each matrix by Gauss-Jordan elimination with partial pivoting, a column at a time."""
    size = b.size(x, -1)
    rows = column(b, b.arange(size))
    identity = b.Expand(b.Equal(rows, b.arange(size)).to(x.dtype), b.shape(x))

    def step(index: Value, both: Value) -> list[Value]:
        here = b.reshape(index, [1])
        heights = b.Where(rows < here, -1, b.Abs(b.Gather(both, here, axis=-1)))
        chosen = b.Equal(rows, b.ArgMax(heights, axis=-2))
        top = b.reduce("ReduceSum", b.Where(chosen, both, 0), [-2], keep=True)
        top = top / b.Gather(top, here, axis=-1)
        both = b.Where(chosen, b.Gather(both, here, axis=-2), both)
        return [b.Where(b.Equal(rows, here), top, both - b.Gather(both, here, axis=-1) * top)]

    (both,) = repeat_counted(b, size, [b.Concat(x, identity, axis=-1)], step)
    return b.slice(both, -1, size, END)


RULES = (
    Rule("vector-product", {"MatMul"}, "A vector times a stack.", _matmul, _vector_times_stack),
    Rule(
        "einsum",
        {"Einsum"},
        "Integers, capitals, and ellipses of unlike ranks.",
        _einsum,
        _ellipses_differ,
    ),
    Rule("determinant", {"Det"}, "Unrolled elimination with partial pivoting.", _determinant),
)
