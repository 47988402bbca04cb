"""`tune`: from a first engine, try changes, and keep those that are faster.

The changes that usually help are tried together first, so that a short search has most of the gain.
Then each is tried the other way. Candidates are checked only on the inputs that are timed. The
winner is validated in full, and if it fails, the one that it replaced takes its turn.
"""

import math
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from trtgraft.compiler.evaluate import Bench, Evaluation, evaluate, loaded
from trtgraft.compiler.judge import reference_warnings
from trtgraft.compiler.workload import Workload
from trtgraft.core.arrays import Feeds, is_float
from trtgraft.core.errors import Error, first_line
from trtgraft.core.precision import CALIBRATED, HALF_TYPES, judged_as
from trtgraft.core.process import Worker
from trtgraft.core.profile import extents_of
from trtgraft.core.progress import announce
from trtgraft.core.recipe import Recipe
from trtgraft.core.report import PASSED
from trtgraft.core.speed import Contender, LoadTimes
from trtgraft.diagnose.budget import Budget
from trtgraft.rewrites.manager import Pass
from trtgraft.rewrites.passes import FOR_SPEED, FUSE_ATTENTION, PASSES, usually_faster
from trtgraft.rewrites.precision.own_types import is_quantised
from trtgraft.trt.flavour import required_environment
from trtgraft.tuning.outcome import Outcome
from trtgraft.tuning.quantised import search_quantised
from trtgraft.tuning.sums import ACCUMULATION_NOTICE, notice_for
from trtgraft.tuning.switches import with_passes_switched
from trtgraft.validate.cases import Case
from trtgraft.validate.channels import Channels
from trtgraft.validate.compare import distance, signal_of

_MOST_SIZES = 4
_MOST_BUILDS = 20
_STOCK, _FIXED_SHAPES, _OUT_OF_TIME = "stock TensorRT", "fixed shapes", "not tried: out of time"
_FURTHER = "further changes"
_FAR_AHEAD = 1.5  # If FP16 gains this much on stock TensorRT, our own TF32 is not worth a build.


@dataclass
class _Entry:
    """A candidate, and what is known of it so far."""

    change: str
    result: Evaluation
    outcome: str = ""
    times: LoadTimes | None = None
    error: float | None = None

    def row(self, is_chosen: bool) -> Contender:
        ms, noise = (self.times.median, self.times.noise) if self.times else (None, None)
        return Contender(self.change, self.outcome, ms, noise, self.error, is_chosen)


def search_fastest(
    workload: Workload,
    first: Evaluation,
    bench: Bench,
    may_use_tf32: bool,
    seconds: float,
    reserve: float = 0,
    seconds_to_drop: float = 0,
) -> Outcome:
    """`first` has passed, or else is unchecked, and then the result may not have passed either.

    The search ends within `seconds`, unless that is 0, and only its first candidate may use the
    last `reserve` of them. Changes that have won together are tried one at a time only within
    `seconds_to_drop`, unless that is 0. Validating the winner takes more.
    """
    folder, flavour = workload.model.folder, bench.toolchain.target.flavour
    environment = required_environment(flavour, first.recipe.precision)
    with closing(Budget(folder, _MOST_BUILDS, seconds, environment)) as budget:
        search = _Search(workload, first, bench, budget, reserve)
        search.run(may_use_tf32, time.monotonic() + (seconds_to_drop or math.inf))
    with closing(Worker(folder, environment)) as worker:
        best = search.validated_winner(replace(bench, process=worker))
    result, notice = best.result, notice_for(first.recipe)
    if notice in first.warnings and result.recipe.precision == first.recipe.precision:
        result = result.warned(notice)  # The winner has the sums of the first engine.
    return Outcome(result, contenders=tuple(e.row(e is best) for e in search.entries))


def unchecked_start(workload: Workload, recipe: Recipe, bench: Bench) -> Evaluation | None:
    """Build an engine to search from, if it is right on the inputs that are timed.

    Most first engines are replaced, so checking them in full would double the time for nothing.
    """
    if not reference_warnings(workload)[0]:
        return None
    built = evaluate(workload, recipe, replace(bench, validates=False, times=False))
    cases, validator = timed_cases(workload), workload.validator
    if built.failure or not all(map(validator.can_judge, cases)):
        return None
    with suppress(Error):  # The full check says what is wrong.
        run = loaded(built.artifact, bench)
        if all(_is_right(workload, built, case, run(case.feeds)) for case in cases):
            return built
    return None


def _is_right(workload: Workload, result: Evaluation, case: Case, outputs: Feeds) -> bool:
    comparisons = workload.validator.judge(case, outputs, judged_as(result.recipe.limit))
    return all(each.verdict == PASSED for each in comparisons)


def _why_not_passed(result: Evaluation) -> str:
    """The report keeps no checks of a candidate that lost, so this names where it failed."""
    if result.failure:
        return first_line(result.failure)
    places = (
        f": {each.output!r} on {check.case!r}" + f" ({each.note})" * bool(each.note)
        for check in result.checks
        for each in check.outputs
        if each.verdict == result.verdict
    )
    return "it did not pass" + next(places, "")


def changes_in(recipe: Recipe) -> list[str]:
    """Name what a recipe does for speed."""
    return [_FIXED_SHAPES] * bool(recipe.fixed_shapes) + [*recipe.enabled]


def _is_same(one: Recipe, other: Recipe) -> bool:
    return one.precision == other.precision and {*changes_in(one)} == {*changes_in(other)}


def timed_cases(workload: Workload) -> dict[Case, float]:
    """Return a sample of each of the commonest sizes, with its share, or else the opt shapes."""
    samples = [case for case in workload.cases if not (case.generated or case.held_out)]
    sizes = {case: repr(extents_of(case.feeds, workload.profile or {})) for case in samples}
    counts = dict(Counter(sizes.values()).most_common(_MOST_SIZES))
    first_of = {size: case for case, size in reversed(sizes.items())}
    shares = {first_of[size]: count / sum(counts.values()) for size, count in counts.items()}
    return shares or {workload.plan.usual: 1.0}


def _may_quantise(workload: Workload) -> bool:
    """INT8 and FP8 need samples to hold out, and the user's limits: they cannot meet FP16's."""
    limits = (workload.tolerances.limits_for(spec.name) for spec in workload.model.outputs)
    is_allowed = len(workload.samples) > 1 and any(each.are_given for each in limits)
    return is_allowed and not is_quantised(workload.model.proto)


class _Search:
    def __init__(
        self, workload: Workload, first: Evaluation, bench: Bench, budget: Budget, reserve: float
    ) -> None:
        self._workload, self._budget, self._cases = workload, budget, timed_cases(workload)
        self._bench = replace(bench, process=budget, validates=False, times=False)
        # Only the full check follows an engine through its decisions.
        self._screens = not any(check.through_decisions for check in first.checks)
        self._built: list[_Entry] = []
        self._reserve = reserve
        self._longest = 0.0  # The seconds that one candidate has taken.
        self._shapes = tuple(extents_of(c.feeds, workload.profile or {}) for c in self._cases)
        self._leaders = [
            _Entry(first.recipe.precision, first, "passed" if first.checks else "the start")
        ]
        self.entries = [*self._leaders]

    def run(self, may_use_tf32: bool, last_drop: float) -> None:
        workload = self._workload
        are_new = workload.profiles_with(self._shapes) != workload.profiles_with(())
        shapes = self._shapes if are_new else ()
        off = usually_faster(self._leading)
        self._change(lambda: replace(self._switched(off), fixed_shapes=shapes))
        self.entries.insert(0, stock := self._stock())
        half = self._leaders[0].times
        is_far_ahead = stock.times and half and stock.times.median > _FAR_AHEAD * half.median
        if may_use_tf32 and self._leading.precision in HALF_TYPES and not is_far_ahead:
            self._change(partial(self._in_precision, "tf32", self._leading))
        # The operator would bring back the sums in FP16 that have failed.
        is_spelled = ACCUMULATION_NOTICE in self._leaders[0].result.warnings
        for step in FOR_SPEED:
            if is_spelled and step.name == FUSE_ATTENTION:
                continue
            if step.name not in self._leading.enabled or self._may_drop(last_drop):
                self._change(partial(self._switched, [step]))
        other = () if self._leading.fixed_shapes else shapes
        if not self._leading.fixed_shapes or self._may_drop(last_drop):
            self._change(lambda: replace(self._leading, fixed_shapes=other))
        # These come last, so that one that fails its validation takes no other gain with it.
        floats = self._leading
        for precision in CALIBRATED if may_use_tf32 and _may_quantise(workload) else ():
            self._change(partial(self._in_precision, precision, floats), precision)

    @property
    def _leading(self) -> Recipe:
        return self._leaders[-1].result.recipe

    def _switched(self, steps: Sequence[Pass[Any]]) -> Recipe:
        return with_passes_switched(self._workload, self._leaders[-1].result, steps, self._bench)

    def _in_precision(self, precision: str, recipe: Recipe) -> Recipe:
        """Layers to quantise are chosen by emulation. With none, the result is FP16."""
        late = {step.name for step in FOR_SPEED if step.phase == "precision"}
        enabled = (name for name in recipe.enabled if precision in CALIBRATED or name not in late)
        recipe = replace(recipe, precision=precision, choice=None, repairs=(), enabled=(*enabled,))
        if precision not in CALIBRATED:
            return recipe
        bench = replace(self._bench, device=None, builds=False, validates=True)
        best = search_quantised(self._workload, recipe, bench).best
        return best.recipe if best.has_passed else replace(recipe, precision="fp16")

    def _change(self, make: Callable[[], Recipe], quantised: str = "") -> None:
        """Race a recipe against the leader. One that only drops a change need only keep up."""
        leader, old = self._leaders[-1], self._leading
        if not self._has_time():
            self._note_lack_of_time()
            return
        recipe = make()
        if quantised and recipe.precision != quantised:
            outcome = "not tried: no layer can be quantised within the limits"
            self.entries.append(_Entry(quantised, Evaluation(recipe), outcome))
            return
        before, after = changes_in(old), changes_in(recipe)
        if any(_is_same(recipe, each.result.recipe) for each in (*self._leaders[:1], *self._built)):
            return
        added, dropped = (
            [n for n in after if n not in before],
            [n for n in before if n not in after],
        )
        is_alike = recipe.precision == old.precision
        title = ", ".join(added + [f"no {n}" for n in dropped]) if is_alike else recipe.precision
        self.entries.append(entry := self._tried(title, recipe, self._screens))
        self._built.append(entry)
        if not (entry.times and leader.times):
            return
        is_slower, is_faster = leader.times.beats(entry.times), entry.times.beats(leader.times)
        entry.outcome = "faster" if is_faster else "slower" if is_slower else "within the noise"
        if is_faster or (is_alike and not added and not is_slower):
            self._leaders.append(entry)

    def _has_time(self) -> bool:
        """Only the first candidate, which gains most, may use all of the time."""
        spare = self._budget.deadline - time.monotonic() - self._longest
        return self._budget.remains() and (not self._built or spare >= self._reserve)

    def _may_drop(self, deadline: float) -> bool:
        """To drop a change that has won seldom gains anything, so it gets less time."""
        if is_late := time.monotonic() + self._longest > deadline:
            self._note_lack_of_time()
        return not is_late

    def _note_lack_of_time(self) -> None:
        if all(entry.change != _FURTHER for entry in self.entries):
            self.entries.append(_Entry(_FURTHER, Evaluation(self._leading), _OUT_OF_TIME))

    def validated_winner(self, bench: Bench) -> _Entry:
        workloads = {False: self._workload, True: self._workload.with_fixed(self._shapes)}
        for entry in reversed(self._leaders):
            if (built := entry.result).checks:
                break
            announce(f"validating the fastest candidate: {entry.change}")
            workload = workloads[bool(built.recipe.fixed_shapes)]
            checked = evaluate(workload, built.recipe, bench, built.artifact)
            checked = replace(checked, lowered=built.lowered, program=built.program)
            entry.result = checked.warned(*built.warnings)
            if checked.has_passed:
                entry.outcome += ", and passed"
                break
            entry.outcome += f", but {(why := _why_not_passed(checked))}"
            announce(f"dropping {entry.change}: {why}")
        return entry

    def _stock(self) -> _Entry:
        own, disabled = self._leaders[0].result.recipe, tuple(step.name for step in PASSES)
        precision = "fp32" if own.precision == "fp32" else "tf32"
        recipe = Recipe(
            precision, disabled=disabled, fix=own.fix, plugins=own.plugins, builder=own.builder
        )
        if not self._has_time():
            return _Entry(_STOCK, Evaluation(recipe), _OUT_OF_TIME)
        entry = self._tried(_STOCK, recipe, screens=False)
        entry.outcome = entry.outcome or "for comparison"
        return entry

    def _tried(self, change: str, recipe: Recipe, screens: bool) -> _Entry:
        announce(f"trying {change}")
        started = time.monotonic()
        entry = _Entry(change, evaluate(self._workload, recipe, self._bench))
        problem, racers = entry.result.failure, [self._leaders[-1], entry]
        try:
            if not problem:
                entry.error, is_right = self._judged(entry.result, screens)
                entry.outcome = "" if is_right else "wrong on the inputs that are timed"
            self._race(racers[:1] if problem or entry.outcome else racers)
        except Error as failure:
            problem = problem or failure
        if problem:
            is_late = time.monotonic() >= self._budget.deadline
            entry.outcome = "cut off: out of time" if is_late else f"failed: {first_line(problem)}"
        self._longest = max(self._longest, time.monotonic() - started)
        return entry

    def _race(self, entries: list[_Entry]) -> None:
        bench, leader = self._bench, entries[0]
        assert bench.device
        if len(entries) == 1 and leader.times:
            return
        if not leader.times:
            leader.error, _ = self._judged(leader.result, screens=False)
        given = ([entry.result.artifact for entry in entries], bench.toolchain, self._cases)
        results = bench.process.call(bench.device.race, *given)
        for entry, times in zip(entries, results, strict=True):
            entry.times = times

    def _judged(self, result: Evaluation, screens: bool) -> tuple[float | None, bool]:
        """Return the plain error on the timed cases, and whether the engine may go on."""
        run, validator = (
            loaded(result.artifact, self._bench, "specialised"),
            self._workload.validator,
        )
        errors, is_right = [0.0], True
        for case in filter(validator.can_judge, self._cases):
            outputs = run(case.feeds)
            is_right &= not screens or _is_right(self._workload, result, case, outputs)
            for name, want in validator.expected(case).items():
                if (got := outputs.get(name)) is None or got.shape != want.shape:
                    return None, is_right
                if want.size and is_float(want.dtype):
                    whole = distance(got, want) / (signal_of(want) or 1.0)
                    errors += [whole, Channels.of(got, want).relative_error]
        return max(errors), is_right
