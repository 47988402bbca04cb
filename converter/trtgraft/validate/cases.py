"""A case: one set of inputs to check, whose arrays are loaded or generated on demand."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np

from trtgraft.core.arrays import Feeds
from trtgraft.core.interface import RNG_INPUT
from trtgraft.core.spool import Loaded


@dataclass(frozen=True, eq=False)
class Case:
    """One named set of inputs, on which a graph or an engine is compared with the reference.

    `source` is the arrays, or a function that gives them and can be pickled. Each read of `feeds`
    or `expected` may load them again, so that memory does not grow with the number of cases.
    """

    name: str
    source: Feeds | Callable[[], Feeds]
    generated: bool
    essential: bool = True  # if not, the model may reject it
    held_out: bool = False  # kept from a search, so that it can judge the result
    extra: bool = False  # only widens the coverage, so a costly measurement may skip it
    noise: tuple[int, int] | None = None  # the state of the random number generator
    expected_source: Callable[[], Feeds] | None = None
    expected_is_explicit: bool = False  # from --expected, not from a test data set

    @property
    def feeds(self) -> Feeds:
        """The inputs, with the noise state, which a model that draws nothing ignores."""
        return _load(self)

    @property
    def expected(self) -> Feeds | None:
        """The outputs that the user gave for these inputs."""
        return self.expected_source() if self.expected_source else None


def feeds_of(cases: Iterable[Case]) -> Sequence[Feeds]:
    """Return the cases' inputs, without holding them all in memory."""
    return Loaded(partial(_load, case) for case in cases)


@lru_cache(maxsize=1)
def _load(case: Case) -> Feeds:
    arrays = case.source() if callable(case.source) else case.source
    return {**arrays, RNG_INPUT: np.array(case.noise, np.int64)} if case.noise else arrays
