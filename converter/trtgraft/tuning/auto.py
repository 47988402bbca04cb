"""`--precision auto`: as much FP16 as the limits allow, confirmed on held-out inputs."""

import math
from collections.abc import Sequence
from dataclasses import replace

from trtgraft.compiler.evaluate import Bench, timed
from trtgraft.compiler.workload import Workload
from trtgraft.core.precision import Trial
from trtgraft.core.recipe import SPLIT_LONG_SUMS, Recipe
from trtgraft.core.report import FAILED, PASSED, Check, verdict_of, worst_error
from trtgraft.rewrites.precision.half import caster_for
from trtgraft.rewrites.precision.policy import keeping_more
from trtgraft.tuning import bisection
from trtgraft.tuning.bisection import STRICT, TF32, Candidate, Group
from trtgraft.tuning.candidates import Candidates
from trtgraft.tuning.outcome import Outcome, speed_up
from trtgraft.tuning.sensitivity import most_sensitive_first
from trtgraft.tuning.sums import notice_for, with_exacter_sums

_CLEARLY_SLOWER = 1.05  # Two loads of one plan differ by a few per cent.
_CLEARLY_CLOSER = 0.75
_FAILED_UNSEEN = "passed, but not on the unseen inputs"
_NONE_HELD_OUT = "The result was judged only on inputs that the search saw. Add --inputs."


def search_precision(workload: Workload, recipe: Recipe, bench: Bench, times: bool) -> Outcome:
    """Search on the device, or with none on an emulation, of which only the winner is built."""
    return _Search(workload, recipe, bench).run(times)


class _Search:
    def __init__(self, workload: Workload, recipe: Recipe, bench: Bench) -> None:
        self._workload, self._device = workload, bench.device
        self._candidates = Candidates(workload, recipe, bench)
        self._rejections: dict[Candidate, str] = {}  # Why it lost, though it passed in the search.

    def run(self, times: bool) -> Outcome:
        candidates = self._candidates
        half = candidates.evaluate(Candidate("fp16"))
        if half.level is None or verdict_of(half.at("graph")) == FAILED:
            return Outcome(half)  # No precision mends a graph that is refused or wrong.
        first = Candidate("fp16", half.recipe.choice) if half.recipe.precision == "fp16" else None
        candidates.results[first or TF32] = half
        if first and (exacter := self._with_exacter_sums(first)) and self._gains(exacter, first):
            if self._passes(first):
                self._rejections[first] = _FAILED_UNSEEN
            first = exacter
        for best in bisection.candidates(first, self._passes, self._ranked, self._moving):
            if best != STRICT and not self._passes(best, held_out=True):
                self._rejections[best] = _FAILED_UNSEEN
            elif best.precision == "fp16" and self._loses_to_tf32(best):
                self._rejections[best] = "passed, but is slower than TF32"
            else:
                break
        if best == STRICT and (exacter := self._with_exacter_sums(STRICT)) and self._wins(exacter):
            best = exacter
        return self._outcome(best, times)

    def _with_exacter_sums(self, candidate: Candidate) -> Candidate | None:
        """Return a form of a candidate that only rounding failed, if that form can be run."""
        if (recipe := with_exacter_sums(self._candidates.result(candidate))) is None:
            return None
        exacter = Candidate(candidate.precision, recipe.choice, enabled=recipe.enabled)
        return exacter if self._candidates.checks(exacter) else None

    def _gains(self, exacter: Candidate, plain: Candidate) -> bool:
        """Sums in FP32 may cost time, so the mixtures get them only if they do some good."""
        seen = (self._candidates.checks(each, held_out=False) for each in (exacter, plain))
        ours, theirs = (max(map(_error_of, checks), default=math.inf) for checks in seen)
        return self._wins(exacter) or ours < _CLEARLY_CLOSER * theirs

    def _outcome(self, best: Candidate, times: bool) -> Outcome:
        gain = self._speed_up(best) if self._device and times else None
        result = self._candidates.built(best)
        result = result.warned(notice_for(result.recipe)) if best.enabled else result
        result = result.warned(
            *[_NONE_HELD_OUT] * (not self._candidates.checks(best, held_out=True))
        )
        return Outcome(result, tuple(map(self._trial, self._candidates.results)), gain)

    def _trial(self, candidate: Candidate) -> Trial:
        row = self._candidates.row(candidate, self._passes(candidate))
        outcome = self._rejections.get(candidate, row.outcome)
        is_split = SPLIT_LONG_SUMS in candidate.enabled
        sums = ", with short sums" if is_split else ", with sums in FP32"
        return replace(row, outcome=outcome + sums * bool(candidate.enabled))

    def _passes(self, candidate: Candidate, held_out: bool = False) -> bool:
        checks = self._candidates.checks(candidate, held_out)
        return verdict_of(checks) == PASSED or (held_out and not checks)

    def _wins(self, candidate: Candidate) -> bool:
        return self._passes(candidate) and self._passes(candidate, held_out=True)

    def _loses_to_tf32(self, candidate: Candidate) -> bool:
        if self._device is None or not self._wins(TF32):
            return False
        return (self._speed_up(candidate) or 1.0) * _CLEARLY_SLOWER < 1

    def _speed_up(self, candidate: Candidate) -> float | None:
        candidates = self._candidates
        for each in (candidate, TF32):
            with candidates.apart(each) as bench:
                candidates.results[each] = timed(self._workload, candidates.result(each), bench)
        return speed_up(candidates.results[candidate], candidates.results[TF32])

    def _ranked(self, half: Candidate) -> list[Group]:
        cases = self._candidates.worst_first(half, _error_of)
        return most_sensitive_first(self._candidates.result(half), cases[0].feeds)

    def _moving(self, half: Candidate, groups: Sequence[Group]) -> Candidate:
        result = self._candidates.result(half)
        assert result.lowered and result.recipe.choice
        why = "auto moved it back: its group of {} alone gives an error of {:.1e}"
        more = {node: why.format(len(g.nodes), g.error) for g in groups for node in g.nodes}
        choice = keeping_more(caster_for(result.lowered, "fp16").view, result.recipe.choice, more)
        return replace(half, choice=choice, moved=len(more))


def _error_of(check: Check) -> float:
    error = worst_error([check])
    return math.inf if error is None else error
