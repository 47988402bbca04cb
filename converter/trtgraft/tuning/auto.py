"""`--precision auto`: as much FP16 as the limits allow, confirmed on held-out inputs."""

import math
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace

from trtgraft.compiler.evaluate import Bench, Evaluation, evaluate, timed
from trtgraft.compiler.judge import reference_warnings
from trtgraft.compiler.workload import Workload
from trtgraft.core.errors import ConversionError, first_line
from trtgraft.core.precision import Trial
from trtgraft.core.process import Worker
from trtgraft.core.progress import announce
from trtgraft.core.recipe import SPLIT_LONG_SUMS, Recipe
from trtgraft.core.report import FAILED, PASSED, Check, verdict_of, worst_error
from trtgraft.rewrites.precision.half import caster_for
from trtgraft.rewrites.precision.policy import keeping_more
from trtgraft.trt.flavour import required_environment
from trtgraft.tuning import bisection
from trtgraft.tuning.bisection import MOST_BUILDS, SHORT_SUMS, STRICT, TF32, Candidate, Group
from trtgraft.tuning.fixed import SPLIT_NOTICE, with_split_sums
from trtgraft.tuning.outcome import Outcome, speed_up
from trtgraft.tuning.sensitivity import most_sensitive_first

_CLEARLY_SLOWER = 1.05  # Two loads of one plan differ by a few per cent.
_ONLY_ESTIMATED = (
    "With no GPU to run engines, --precision auto could only estimate: it chose by emulation on "
    "the CPU, and timed nothing. Check it with `trtgraft validate`."
)
_NONE_HELD_OUT = "The result was judged only on inputs that the search saw. Add --inputs."


def search_precision(workload: Workload, recipe: Recipe, bench: Bench, times: bool) -> Outcome:
    """Search on the device, or with none on an emulation, of which only the winner is built."""
    if not reference_warnings(workload)[0]:
        raise ConversionError(
            "--precision auto needs a reference, and nothing here can run this model.",
            "Name a precision.",
        )
    return _Search(workload, recipe, bench).run(times)


class _Search:
    def __init__(self, workload: Workload, recipe: Recipe, bench: Bench) -> None:
        self._workload, self._recipe = workload, recipe
        self._bench = replace(bench, times=False, stops_at_failure=False)
        self._level = "engine" if bench.device else "emulation"
        self._results: dict[Candidate, Evaluation] = {}
        self._rejections: dict[Candidate, str] = {}  # Why it lost, though it passed in the search.

    def run(self, times: bool) -> Outcome:
        self._half = half = self._evaluate(Candidate("fp16"))
        if half.level is None or verdict_of(half.at("graph")) == FAILED:
            return Outcome(half)  # No precision mends a graph that is refused or wrong.
        first = Candidate("fp16", half.recipe.choice) if half.recipe.precision == "fp16" else None
        self._results[first or TF32] = half
        for best in bisection.candidates(first, self._passes, self._ranked, self._moving):
            if best != STRICT and not self._passes(best, held_out=True):
                self._rejections[best] = "passed, but not on the unseen inputs"
            elif best.choice and self._loses_to_tf32(best):
                self._rejections[best] = "passed, but is slower than TF32"
            else:
                break
        if best == STRICT and with_split_sums(self._result(STRICT)) and self._wins(SHORT_SUMS):
            best = SHORT_SUMS
        return self._outcome(best, times)

    def _outcome(self, best: Candidate, times: bool) -> Outcome:
        gain = self._speed_up(best) if self._bench.device and times else None
        result = self._result(best)
        if not self._bench.device:
            with self._apart(best, replace(self._bench, estimates=True)) as bench:
                result = evaluate(self._workload, result.recipe, bench).warned(_ONLY_ESTIMATED)
        result = result.warned(*[SPLIT_NOTICE] * best.short_sums)
        result = result.warned(*[_NONE_HELD_OUT] * (not self._checks(best, held_out=True)))
        return Outcome(result, tuple(map(self._trial, self._results)), gain)

    def _trial(self, candidate: Candidate) -> Trial:
        result = self._results[candidate]
        outcome = "passed" if self._passes(candidate) else "not passed"
        outcome = first_line(result.failure) if result.failure else outcome
        outcome = self._rejections.get(candidate, outcome)
        outcome += ", with short sums" * candidate.short_sums
        error = worst_error(result.at(self._level))
        return Trial(candidate.precision, candidate.moved, outcome, error)

    @contextmanager
    def _apart(self, candidate: Candidate, bench: Bench) -> Iterator[Bench]:
        """Give a candidate a process: it may crash, and TF32 is switched off by the environment."""
        environment = required_environment(bench.toolchain.target.flavour, candidate.precision)
        with closing(Worker(self._workload.model.folder, environment)) as worker:
            yield replace(bench, process=worker) if bench.builds else bench

    def _evaluate(self, candidate: Candidate) -> Evaluation:
        number = len(self._results) + 1
        announce(f"trying {candidate.precision}, candidate {number} of at most {MOST_BUILDS}")
        recipe = replace(self._recipe, precision=candidate.precision, choice=candidate.choice)
        recipe = replace(
            recipe, enabled=(*recipe.enabled, *[SPLIT_LONG_SUMS] * candidate.short_sums)
        )
        trial = replace(self._bench, estimates=True, builds=self._bench.device is not None)
        with self._apart(candidate, trial) as bench:
            result = evaluate(self._workload, recipe, bench)
        if result.failure and result.level and not isinstance(result.failure, ConversionError):
            raise result.failure  # The inputs or the machine are at fault, for every candidate.
        return result

    def _result(self, candidate: Candidate) -> Evaluation:
        if candidate not in self._results:
            self._results[candidate] = self._evaluate(candidate)
        return self._results[candidate]

    def _checks(self, candidate: Candidate, held_out: bool) -> list[Check]:
        return [c for c in self._result(candidate).at(self._level) if c.held_out == held_out]

    def _passes(self, candidate: Candidate, held_out: bool = False) -> bool:
        checks = self._checks(candidate, held_out)
        return verdict_of(checks) == PASSED or (held_out and not checks)

    def _wins(self, candidate: Candidate) -> bool:
        return self._passes(candidate) and self._passes(candidate, held_out=True)

    def _loses_to_tf32(self, candidate: Candidate) -> bool:
        if self._bench.device is None or not self._wins(TF32):
            return False
        return (self._speed_up(candidate) or 1.0) * _CLEARLY_SLOWER < 1

    def _speed_up(self, candidate: Candidate) -> float | None:
        for each in (candidate, TF32):
            with self._apart(each, self._bench) as bench:
                self._results[each] = timed(self._workload, self._result(each), bench)
        return speed_up(self._results[candidate], self._results[TF32])

    def _ranked(self) -> list[Group]:
        seen = [check for check in self._half.at(self._level) if not check.held_out]
        worst = max(seen, key=_badness, default=None)
        cases = [case for case in self._workload.cases if not case.held_out]
        case = next((case for case in cases if worst and case.name == worst.case), cases[0])
        return most_sensitive_first(self._half, case.feeds)

    def _moving(self, groups: Sequence[Group]) -> Candidate:
        assert self._half.lowered and self._half.recipe.choice
        why = "auto moved it back: its group of {} alone gives an error of {:.1e}"
        more = {node: why.format(len(g.nodes), g.error) for g in groups for node in g.nodes}
        view = caster_for(self._half.lowered, "fp16").view
        return Candidate("fp16", keeping_more(view, self._half.recipe.choice, more), len(more))


def _badness(check: Check) -> tuple[bool, float]:
    error = worst_error([check])
    return verdict_of([check]) != PASSED, math.inf if error is None else error
