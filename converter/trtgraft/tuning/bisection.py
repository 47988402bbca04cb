"""The search over precisions, apart from how a candidate is built, run and judged."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from trtgraft.core.precision import Choice, Quantisation

MOST_BISECTIONS = 5
MOST_BUILDS = MOST_BISECTIONS + 5  # with TF32, and both forms of FP16 and of strict FP32
_MOST_GROUPS = 2**MOST_BISECTIONS


@dataclass(frozen=True)
class Candidate:
    """The part of a recipe that the search varies."""

    precision: str
    choice: Choice | None = None
    moved: int = 0  # nodes moved back to FP32, or layers to FP16, for their error
    quantisation: Quantisation | None = None
    enabled: tuple[str, ...] = ()  # The optional passes, if it needs more exact sums.


TF32, STRICT = Candidate("tf32"), Candidate("fp32")


@dataclass(frozen=True)
class Group:
    """Some nodes, and the error that they give when they alone are in the narrow type."""

    nodes: tuple[str, ...]
    error: float


def rank(nodes: Sequence[str], error_of: Callable[[Sequence[str]], float]) -> list[Group]:
    """Halve the worst group again and again. Those with most error for each node come first."""
    groups = [Group(tuple(nodes), math.inf)]
    while len(groups) < _MOST_GROUPS and (divisible := [g for g in groups if len(g.nodes) > 1]):
        worst = max(divisible, key=lambda group: group.error)
        middle = len(worst.nodes) // 2
        groups.remove(worst)
        groups += [Group(n, error_of(n)) for n in (worst.nodes[:middle], worst.nodes[middle:])]
    # Independent errors add as squares.
    return sorted(groups, key=lambda group: -group.error / math.sqrt(len(group.nodes) or 1))


def candidates(
    first: Candidate | None,
    passes: Callable[[Candidate], bool],
    ranked: Callable[[Candidate], Sequence[Group]],
    moving: Callable[[Candidate, Sequence[Group]], Candidate],
) -> Iterator[Candidate]:
    """Those that pass, with the most half precision first, and then strict FP32 in any case.

    Nothing is tried until it is needed, so the caller pays only for what it takes.
    """
    if first and passes(first):
        yield first
        first = None
    if passes(TF32):  # else no mixture of it with FP16 can
        if first:
            yield from fewest_moved(ranked(first), passes, partial(moving, first))
        yield TF32
    yield STRICT


def fewest_moved(
    groups: Sequence[Group],
    passes: Callable[[Candidate], bool],
    moving: Callable[[Sequence[Group]], Candidate],
) -> list[Candidate]:
    """Bisect for how many groups must move, short of all. Those that pass come fewest first."""
    too_few, enough, found = 0, len(groups), []
    while enough - too_few > 1:
        count = (too_few + enough) // 2
        if passes(candidate := moving(groups[:count])):
            enough = count
            found.append(candidate)
        else:
            too_few = count
    return found[::-1]
