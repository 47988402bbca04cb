"""Try inputs on the reference, and keep count of what the accepted ones are evidence for."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from trtgraft.core.arrays import Array, Feeds, is_float
from trtgraft.core.spool import Spooled, loader_of
from trtgraft.validate.cases import Case
from trtgraft.validate.inputs.branches import Branch
from trtgraft.validate.inputs.dimensions import Point
from trtgraft.validate.inputs.tracer import Tracer
from trtgraft.validate.oracle import OracleError

# Any seed would do. This one is past 32 bits, so that an engine which drops the rest is caught.
NOISE_SEED = 2**40 + 7


@dataclass(frozen=True)
class Values:
    """An output holds a finite value or, with `nonzero`, one that is not zero."""

    output: str
    nonzero: bool = False

    def are_in(self, array: Array) -> bool:
        if not isinstance(array, np.ndarray):  # It is a sequence.
            return bool(array)
        numbers = array[np.isfinite(array)] if is_float(array.dtype) else array
        return bool(np.any(numbers != 0)) if self.nonzero else numbers.size > 0


@dataclass(frozen=True)
class Padding:
    """A mask holds both of its values."""

    mask: str


Goal = Branch | Values | Padding
# Mends generated inputs that the model would take, but would never meet.
Plausible = Callable[[Feeds, np.random.Generator], Feeds]


@dataclass(frozen=True)
class Trial:
    """A case that the reference ran, and the goals that it was seen to meet."""

    case: Case
    point: Point
    evidence: frozenset[Goal] = frozenset()


class Trials:
    """The cases kept so far, and the goals that none meets. With no `run`, any case is taken."""

    def __init__(
        self,
        goals: Sequence[Goal],
        run: Callable[[Case], Spooled] | None,
        tracer: Tracer | None,
        folder: Path,
        make_plausible: Plausible | None,
    ) -> None:
        self.kept: list[Trial] = []
        self.missing = list(goals)
        self.rejection: OracleError | None = None  # The latest one.
        self._make_plausible = make_plausible
        self._run, self._tracer, self._folder = run, tracer, folder
        self._made = 0

    def next_noise(self) -> tuple[int, int]:
        self._made += 1
        return NOISE_SEED, self._made

    def case_of(self, name: str, feeds: Feeds, **flags: Any) -> Case:
        if self._make_plausible:
            feeds = self._make_plausible(feeds, np.random.default_rng(self._made))
        source = loader_of(feeds, self._folder)
        return Case(
            name, source, generated=True, noise=self.next_noise(), **{"essential": False, **flags}
        )

    def attempt(self, case: Case, point: Point, is_wild: bool = False) -> Trial | None:
        """Return None if the model rejects the case. Wild values may also keep a loop going."""
        if self._run is None or not (case.generated or self.missing):
            return Trial(case, point)
        met: set[Goal] = set()
        lacks_branch = any(isinstance(goal, Branch) for goal in self.missing)
        if self._tracer and (lacks_branch or (is_wild and self._tracer.has_loops)):
            with suppress(OracleError):
                branches, ends = self._tracer.trace(case.feeds)
                if is_wild and not ends:
                    self.rejection = OracleError("a loop does not end")
                    return None
                met |= branches
        try:
            outputs = self._run(case)
        except OracleError as problem:
            self.rejection = problem.with_traceback(None)
            return None
        for goal in self.missing:
            if (
                isinstance(goal, Values)
                and ((output := outputs.get(goal.output)) is None or goal.are_in(output))
            ) or (
                isinstance(goal, Padding)
                and np.any((mask := case.feeds[goal.mask]) != mask.flat[:1])
            ):
                met.add(goal)
        return Trial(case, point, frozenset(met))

    def keep(self, trial: Trial | None) -> None:
        if trial:
            self.kept.append(trial)
            self.missing = [goal for goal in self.missing if goal not in trial.evidence]

    def keep_if_useful(self, trial: Trial | None) -> None:
        if trial and not trial.evidence.isdisjoint(self.missing):
            self.keep(trial)

    def at(self, point: Point) -> Trial | None:
        return next((trial for trial in self.kept if trial.point == point), None)
