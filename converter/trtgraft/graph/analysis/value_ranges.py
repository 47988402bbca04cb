"""Interval arithmetic: the least and greatest value that the graph lets a tensor hold."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from trtgraft.graph.analysis.facts import Fact
from trtgraft.graph.analysis.flow import MOVERS
from trtgraft.graph.analysis.infer import Facts
from trtgraft.graph.surgery import Node, Surgery, Tensor, op_of, operand, producer

_DEEPEST = 100


class Span(NamedTuple):
    """A closed interval, either end of which may be infinite."""

    low: float = -math.inf
    high: float = math.inf

    @property
    def magnitude(self) -> float:
        return max(-self.low, self.high)


def _hull(spans: Iterable[Span]) -> Span:
    ends = [end for span in spans for end in span]
    return Span(min(ends), max(ends)) if ends else Span()


def _sum(x: Span, y: Span) -> Span:
    return Span(x.low + y.low, x.high + y.high)


def _negated(x: Span) -> Span:
    return Span(-x.high, -x.low)


def _product(x: Span, y: Span) -> Span:
    ends = [p * q if p and q else 0 for p in x for q in y]
    return Span(min(ends), max(ends))


def _quotient(x: Span, y: Span) -> Span:
    return Span() if y.low <= 0 <= y.high else _product(x, Span(1 / y.high, 1 / y.low))


def _least(*spans: Span) -> Span:
    return Span(min(s.low for s in spans), min(s.high for s in spans))


def _greatest(*spans: Span) -> Span:
    return Span(max(s.low for s in spans), max(s.high for s in spans))


def _rising(function: Callable[[float], float]) -> Callable[[Span], Span]:
    return lambda x: Span(*(float(function(end)) for end in x))


_OF_OPERANDS: dict[str, Callable[..., Span]] = {
    "Abs": lambda x: Span(max(x.low, -x.high, 0), x.magnitude),
    "Add": _sum,
    "Ceil": _rising(np.ceil),
    "Concat": lambda *parts: _hull(parts),
    "Div": _quotient,
    "Exp": _rising(np.exp),
    "Floor": _rising(np.floor),
    "Max": _greatest,
    "Min": _least,
    "Mod": lambda _, y: Span(-y.magnitude, y.magnitude),
    "Mul": _product,
    "Neg": _negated,
    "Range": lambda start, limit, _: _hull([start, limit]),
    "Relu": lambda x: _greatest(x, Span(0, 0)),
    "Round": _rising(np.round),
    "Softplus": _rising(lambda x: np.logaddexp(0, x)),
    "Sqrt": _rising(lambda x: np.sqrt(max(x, 0))),
    "Sub": lambda x, y: _sum(x, _negated(y)),
    "Sum": lambda *terms: reduce(_sum, terms),
}
_FIXED = dict.fromkeys(("Sigmoid", "HardSigmoid", "Softmax", "Hardmax", "Bernoulli"), Span(0, 1))
_FIXED |= dict.fromkeys(("Tanh", "Sin", "Cos", "Erf", "Sign", "Softsign"), Span(-1, 1))
_LIKE_FIRST = ("Cast", "Compress", "ReduceMean", "MaxPool", "GlobalAveragePool", "TopK", "Unique")
_COMPARISONS = ("Greater", "GreaterOrEqual", "Less", "LessOrEqual")


class ValueRanges:
    """The span of each tensor's values. `estimates` give the shapes at the profile's corners."""

    def __init__(self, surgery: Surgery, estimates: Sequence[Facts] = ()) -> None:
        self._surgery, self._estimates = surgery, estimates
        self._spans: dict[str, Span] = {}
        self._depth = 0

    def of(self, tensor: Tensor) -> Span:
        if tensor.name not in self._spans and self._depth < _DEEPEST:
            self._depth += 1
            with np.errstate(all="ignore"):
                span = self._find(tensor)
                self._spans[tensor.name] = _as_type(span, self._surgery.fact(tensor))
            self._depth -= 1
        return self._spans.get(tensor.name, Span())

    def _at_corners(self, tensor: Tensor) -> list[Fact]:
        facts = [each.get(tensor.name, Fact()) for each in self._estimates]
        return facts or [self._surgery.fact(tensor)]

    def _find(self, tensor: Tensor) -> Span:
        values = self._surgery.values_of(tensor)
        if values is not None and values.size and self._surgery.fact(tensor).is_plain:
            return Span(float(values.min()), float(values.max()))
        node = tensor.inputs[0] if tensor.inputs else None
        # Arithmetic on sizes may peak between the corners, so only the sizes themselves are read.
        if node is None or op_of(node) in ("Shape", "Size") or self._holds_sizes(node):
            seen = [fact.value for fact in self._at_corners(tensor)]
            known = [v for v in seen if v is not None and v.size and v.dtype.kind in "iu"]
            if len(known) == len(seen):
                return _hull(Span(float(v.min()), float(v.max())) for v in known)
        return Span() if node is None else self._of_node(node, tensor)

    def _holds_sizes(self, node: Node) -> bool:
        return op_of(node) in MOVERS and producer(node.inputs[0], "Shape") is not None

    def _of_node(self, node: Node, output: Tensor) -> Span:
        op = op_of(node)
        if op in _OF_OPERANDS:
            return _OF_OPERANDS[op](*map(self.of, node.inputs))
        if op in MOVERS or (op in _LIKE_FIRST and output is node.outputs[0]):
            return self.of(node.inputs[0])
        if op in ("ArgMax", "ArgMin", "TopK"):
            axis = node.attrs.get("axis", -1 if op == "TopK" else 0)
            return Span(0, self._most(node.inputs[0], lambda shape: shape[axis]) - 1)
        if op in ("ReduceSum", "CumSum"):
            return _product(self.of(node.inputs[0]), Span(0, self._terms(node)))
        if op in ("ReduceMin", "ReduceMax"):
            return self._extreme(node)
        if op == "Clip":
            return self._clipped(node)
        if op == "Where":
            return _hull(self._chosen(node, holds) for holds in (True, False))
        return Span(0) if op in ("Shape", "Size", "NonZero") else _FIXED.get(op, Span())

    def _most(self, tensor: Tensor, measure: Callable[[tuple[int, ...]], float]) -> float:
        shapes = (fact.static_shape for fact in self._at_corners(tensor))
        return max(math.inf if shape is None else measure(shape or (1,)) for shape in shapes)

    def _terms(self, node: Node) -> float:
        """Return the most values that one of the node's sums adds up."""
        given = operand(node, 1)
        axes = node.attrs.get("axes", ()) if given is None else self._surgery.fact(given).value
        listed = [] if axes is None else np.ravel(axes).tolist()
        return self._most(node.inputs[0], lambda s: math.prod([s[a] for a in listed] or s))

    def _extreme(self, node: Node) -> Span:
        """Exporters write min(a, b) as a reduction of Concat(a, b)."""
        joined = producer(node.inputs[0], "Concat")
        if joined is None or self._surgery.fact(node.outputs[0]).static_shape not in ((), (1,)):
            return self.of(node.inputs[0])
        pick = _least if node.op == "ReduceMin" else _greatest
        return pick(*map(self.of, joined.inputs))

    def _clipped(self, node: Node) -> Span:
        span = self.of(node.inputs[0])
        for index, name, pick in ((1, "min", _greatest), (2, "max", _least)):
            if (limit := operand(node, index)) is not None:
                span = pick(span, self.of(limit))
            elif name in node.attrs:
                span = pick(span, Span(node.attrs[name], node.attrs[name]))
        return span

    def _chosen(self, where: Node, holds: bool) -> Span:
        """Return the span of one choice, narrowed by the comparison that selects it."""
        choice = where.inputs[1 if holds else 2]
        span = self.of(choice)
        if (test := producer(where.inputs[0], *_COMPARISONS)) is None:
            return span
        greater, lesser = (
            test.inputs if test.op.startswith("Greater") == holds else test.inputs[::-1]
        )
        if choice is greater:
            return _greatest(span, Span(self.of(lesser).low, self.of(lesser).low))
        if choice is lesser:
            return _least(span, Span(self.of(greater).high, self.of(greater).high))
        return span


def _as_type(span: Span, fact: Fact) -> Span:
    """Round a span as its tensor's type does. A narrow integer may also wrap around."""
    if math.isnan(span.low) or math.isnan(span.high):
        span = Span()
    if fact.dtype is None or fact.dtype.kind not in "biu":
        return span
    if fact.dtype.kind == "b":
        return Span(0, 1)
    # The slack covers a float's rounding, as when 0.7 * 10 comes to 7 in float32.
    low, high = (float(np.trunc(end * (1 + 2**-22))) for end in span)
    limits = np.iinfo(fact.dtype)
    if limits.bits > 16 or limits.min <= low <= high <= limits.max:
        return Span(low, high)
    return Span(limits.min, limits.max)


def upper_limit(surgery: Surgery, tensor: Tensor) -> float:
    """Return the greatest value that the tensor can hold, whatever the inputs' shapes."""
    return ValueRanges(surgery).of(tensor).high
