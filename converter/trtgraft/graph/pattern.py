"""Match patterns of several nodes, backwards from the tensor that they compute.

    norm = op("Sqrt", maybe("Cast", op("ReduceSum", op("Mul", "x", "x"), ..., name="sum")))
    found = match(norm, tensor, check=lambda found: found["sum"].attrs.get("keepdims", 1))

A string captures a tensor, and must be the same tensor wherever it appears. None matches anything.
Identity nodes are always skipped. Matching changes nothing: the caller writes the replacement.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import permutations
from types import EllipsisType
from typing import Any

from trtgraft.graph.surgery import Tensor, past_identities, producer

Match = dict[str, Any]  # the captured tensors and nodes, by name
# A function yields each way in which it matches a tensor, so that a later failure can backtrack.
Pattern = str | Callable[[Tensor, Match], Iterator[Match]] | None

_COMMUTATIVE = frozenset({"Add", "Mul", "And", "Or", "Xor", "Equal", "Min", "Max"})


def match(
    pattern: Pattern, tensor: Tensor, check: Callable[[Match], Any] = lambda _: True, **given: Any
) -> Match | None:
    """Return the first match that passes `check`. `given` binds some captures in advance."""
    return next(filter(check, _matches([pattern], [tensor], given)), None)


def op(ops: str | Collection[str], *operands: Pattern | EllipsisType, name: str = "") -> Pattern:
    """Match an output of one of these operators, and capture its node as `name`.

    The node must have exactly these operands, unless the last is `...`. The two operands of a
    commutative operator match in either order.
    """
    listed = [operand for operand in operands if not isinstance(operand, EllipsisType)]

    def matches(tensor: Tensor, found: Match) -> Iterator[Match]:
        node = producer(tensor, *([ops] if isinstance(ops, str) else ops))
        if node is None or (name and found.get(name, node) is not node):
            return
        if len(node.inputs) == len(listed) or (len(node.inputs) > len(listed) and ... in operands):
            commutes = node.op in _COMMUTATIVE and len(node.inputs) == 2
            for inputs in permutations(node.inputs) if commutes else [node.inputs]:
                yield from _matches(listed, inputs, found | {name: node} if name else found)

    return matches


def either(*choices: Pattern) -> Pattern:
    """Match any of these patterns, trying them in order."""
    return lambda tensor, found: (m for one in choices for m in _matches([one], [tensor], found))


def maybe(ops: str | Collection[str], source: Pattern) -> Pattern:
    """Match `source`, directly or through the first input of one node of these operators."""
    return either(op(ops, source, ...), source)


def _matches(patterns: Sequence[Pattern], tensors: Any, found: Match) -> Iterator[Match]:
    if not patterns:
        yield found
    elif callable(first := patterns[0]):
        for more in first(tensors[0], found):
            yield from _matches(patterns[1:], tensors[1:], more)
    elif not first or past_identities(found.get(first, tensors[0])) is past_identities(tensors[0]):
        captured = {first: tensors[0]} if first else {}
        yield from _matches(patterns[1:], tensors[1:], captured | found)
