"""`tune`: from a first engine, try one change at a time, and keep those that are faster.

Candidates are only built and timed. The winner is then validated in full, held-out inputs included.
If it fails, the one that it replaced takes its turn.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, replace

from trtgraft.compiler.evaluate import Bench, Evaluation, evaluate, loaded
from trtgraft.compiler.judge import reference_warnings
from trtgraft.compiler.workload import Workload
from trtgraft.core.arrays import is_float
from trtgraft.core.errors import Error, first_line
from trtgraft.core.precision import CALIBRATED, HALF_TYPES, judged_as
from trtgraft.core.process import Worker
from trtgraft.core.profile import extents_of
from trtgraft.core.progress import announce
from trtgraft.core.recipe import Recipe
from trtgraft.core.report import PASSED
from trtgraft.core.speed import Contender, LoadTimes
from trtgraft.diagnose.budget import Budget
from trtgraft.rewrites.passes import FOR_SPEED, PASSES
from trtgraft.rewrites.precision.own_types import is_quantised
from trtgraft.trt.flavour import required_environment
from trtgraft.tuning.outcome import Outcome
from trtgraft.tuning.quantised import search_quantised
from trtgraft.tuning.switches import with_pass_switched
from trtgraft.validate.cases import Case
from trtgraft.validate.channels import Channels
from trtgraft.validate.compare import distance, signal_of

_MOST_SIZES = 4
_MOST_BUILDS = 20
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
    workload: Workload, first: Evaluation, bench: Bench, may_use_tf32: bool, seconds: float
) -> Outcome:
    """`first` has passed, or else is unchecked, and then the result may not have passed either.

    No new candidate starts after `seconds`, unless that is 0.
    """
    folder, flavour = workload.model.folder, bench.toolchain.target.flavour
    environment = required_environment(flavour, first.recipe.precision)
    with closing(Budget(folder, _MOST_BUILDS, seconds, environment)) as budget:
        search = _Search(workload, first, replace(bench, process=budget, validates=False))
        search.run(may_use_tf32, budget.remains)
    with closing(Worker(folder, environment)) as worker:
        best = search.validated_winner(replace(bench, process=worker))
    return Outcome(best.result, contenders=tuple(e.row(e is best) for e in search.entries))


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
        run, limit = loaded(built.artifact, bench), judged_as(built.recipe.limit)
        results = (r for case in cases for r in validator.judge(case, run(case.feeds), limit))
        return built if all(result.verdict == PASSED for result in results) else None
    return None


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
    def __init__(self, workload: Workload, first: Evaluation, bench: Bench) -> None:
        self._workload, self._bench, self._cases = workload, bench, timed_cases(workload)
        self._shapes = tuple(extents_of(c.feeds, workload.profile or {}) for c in self._cases)
        self._leaders = [
            _Entry(first.recipe.precision, first, "passed" if first.checks else "the start")
        ]
        self.entries = [*self._leaders]

    def run(self, may_use_tf32: bool, has_time: Callable[[], bool]) -> None:
        stock = self._tried("stock TensorRT", self._stock())
        stock.outcome = stock.outcome or "for comparison"
        self.entries.reverse()
        for change, recipe in self._changes(may_use_tf32):
            if not has_time():
                self.entries.append(_Entry(change, Evaluation(recipe), "not tried: out of time"))
                continue
            if change in CALIBRATED and (recipe := self._quantised(recipe)).precision != change:
                outcome = "not tried: no layer can be quantised within the limits"
                self.entries.append(_Entry(change, Evaluation(recipe), outcome))
                continue
            entry, leader = self._tried(change, recipe), self._leaders[-1]
            if entry.times and leader.times and entry.times.beats(leader.times):
                entry.outcome = "faster"
                self._leaders.append(entry)
            elif entry.times and leader.times:
                entry.outcome = "slower" if leader.times.beats(entry.times) else "within the noise"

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
            entry.outcome += f", but {first_line(checked.failure or 'it did not pass')}"
        return entry

    def _stock(self) -> Recipe:
        own = self._leaders[0].result.recipe
        precision, disabled = (
            "fp32" if own.precision == "fp32" else "tf32",
            [p.name for p in PASSES],
        )
        return Recipe(
            precision, disabled=(*disabled,), fix=own.fix, plugins=own.plugins, builder=own.builder
        )

    def _changes(self, may_use_tf32: bool) -> Iterator[tuple[str, Recipe]]:
        """Yield each change, as made to the recipe that leads at that moment."""

        def leading() -> Recipe:
            return self._leaders[-1].result.recipe

        if may_use_tf32 and leading().precision in HALF_TYPES:
            stock, half = self.entries[0].times, self._leaders[-1].times
            if not (stock and half and stock.median > _FAR_AHEAD * half.median):
                yield "tf32", replace(leading(), precision="tf32", choice=None, repairs=())
        workload = self._workload
        if workload.profiles_with(self._shapes) != workload.profiles_with(()):
            yield "fixed shapes", replace(leading(), fixed_shapes=self._shapes)
        for step in FOR_SPEED:
            if recipe := with_pass_switched(workload, self._leaders[-1].result, step, self._bench):
                yield "no " * (step.name not in recipe.enabled) + step.name, recipe
        # These come last, so that one that fails its validation takes no other gain with it.
        floats = leading()
        for precision in CALIBRATED if may_use_tf32 and _may_quantise(workload) else ():
            recipe = replace(floats, precision=precision, choice=None, repairs=())
            yield precision, recipe

    def _quantised(self, recipe: Recipe) -> Recipe:
        """Choose the layers by emulation, which costs no build. With none, the result is FP16."""
        bench = replace(self._bench, device=None, builds=False, validates=True)
        best = search_quantised(self._workload, recipe, bench).best
        return best.recipe if best.has_passed else replace(recipe, precision="fp16")

    def _tried(self, change: str, recipe: Recipe) -> _Entry:
        announce(f"trying {change}")
        entry = _Entry(change, evaluate(self._workload, recipe, self._bench))
        self.entries.append(entry)
        problem, racers = entry.result.failure, [self._leaders[-1], entry]
        try:
            self._race(racers[:1] if problem else racers)
        except Error as failure:
            problem = problem or failure
        entry.outcome = f"failed: {first_line(problem)}" if problem else ""
        return entry

    def _race(self, entries: list[_Entry]) -> None:
        bench = self._bench
        assert bench.device
        if len(entries) == 1 and entries[0].times:
            return
        given = ([entry.result.artifact for entry in entries], bench.toolchain, self._cases)
        for entry, times in zip(
            entries, bench.process.call(bench.device.race, *given), strict=True
        ):
            entry.error = entry.error if entry.times else self._error(entry.result)
            entry.times = times

    def _error(self, result: Evaluation) -> float | None:
        """Return the plain error on the timed cases, or None if an output has another shape."""
        run, errors = loaded(result.artifact, self._bench, "specialised"), [0.0]
        for case in filter(self._workload.validator.can_judge, self._cases):
            outputs = run(case.feeds)
            for name, want in self._workload.validator.expected(case).items():
                if (got := outputs.get(name)) is None or got.shape != want.shape:
                    return None
                if want.size and is_float(want.dtype):
                    whole = distance(got, want) / (signal_of(want) or 1.0)
                    errors += [whole, Channels.of(got, want).relative_error]
        return max(errors)
