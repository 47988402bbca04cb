"""Find the most iterations that a loop's condition allows, as in `while len(tokens) < 100`."""

from collections.abc import Iterator, Mapping

from trtgraft.graph.surgery import Tensor, past, producer
from trtgraft.rewrites.lowering.control.padded.scope import Scope
from trtgraft.rewrites.lowering.control.padded.sizes import ZERO, Size, Unknown

_VIEWS = ("Cast", "Reshape", "Squeeze", "Unsqueeze")
_COMPARISONS = ("Less", "LessOrEqual", "Greater", "GreaterOrEqual")


def most_trips(
    scope: Scope, condition: Tensor, counters: Mapping[Unknown, tuple[Size, Size]]
) -> Size | None:
    """`counters` gives some unknowns' first values, and what each iteration adds to them."""
    for gap in _gaps(scope, condition, holds=True):
        start, closing = gap, 0
        for unknown, count in gap.terms.items():
            first, step = counters.get(unknown, (ZERO, ZERO))
            if unknown in counters and count < 0 and step.is_at_least(1):
                start, closing = start + (first - Size(0, {unknown: 1})) * count, 1
        if closing and not start.source:
            return scope.algebra.maximum(start, ZERO) + 2
    return None


def _gaps(scope: Scope, condition: Tensor, holds: bool) -> Iterator[Size]:
    """Yield differences that are not negative as long as the loop goes on."""
    node = producer(past(condition, *_VIEWS), "And" if holds else "Or", "Not", *_COMPARISONS)
    if node is None:
        return
    if node.op not in _COMPARISONS:
        for tensor in node.inputs:
            yield from _gaps(scope, tensor, holds != (node.op == "Not"))
    elif all(scope.holds_entries(t) and len(scope.entries(t)) == 1 for t in node.inputs):
        (left,), (right,) = map(scope.entries, node.inputs)
        yield right - left if node.op.startswith("Less") == holds else left - right
