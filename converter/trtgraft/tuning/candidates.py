"""The candidates of one search over precisions, each of which is evaluated at most once."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace

from trtgraft.compiler.evaluate import Bench, Evaluation, evaluate
from trtgraft.compiler.judge import reference_warnings
from trtgraft.compiler.workload import Workload
from trtgraft.core.errors import ConversionError, first_line
from trtgraft.core.precision import Trial
from trtgraft.core.process import Worker
from trtgraft.core.progress import announce
from trtgraft.core.recipe import Recipe
from trtgraft.core.report import PASSED, Check, verdict_of, worst_error
from trtgraft.trt.flavour import required_environment
from trtgraft.tuning.bisection import MOST_BUILDS, Candidate
from trtgraft.validate.cases import Case

_ONLY_ESTIMATED = (
    "With no GPU to run engines, --precision {} could only estimate: it chose by emulation on "
    "the CPU, and timed nothing. Check it with `trtgraft validate`."
)


class Candidates:
    """Judges candidates on the device or, with none, on an emulation that needs no build."""

    def __init__(self, workload: Workload, recipe: Recipe, bench: Bench) -> None:
        if not reference_warnings(workload)[0]:
            raise ConversionError(
                f"--precision {recipe.precision} needs a reference, and nothing here can run "
                "this model.",
                "Name a precision." if recipe.precision == "auto" else "Use --precision fp16.",
            )
        self._workload, self._recipe = workload, recipe
        self._bench = replace(bench, times=False, stops_at_failure=False)
        self._level = "engine" if bench.device else "emulation"
        self.results: dict[Candidate, Evaluation] = {}

    def result(self, candidate: Candidate) -> Evaluation:
        if candidate not in self.results:
            self.results[candidate] = self.evaluate(candidate)
        return self.results[candidate]

    def evaluate(self, candidate: Candidate) -> Evaluation:
        """Evaluate a candidate without recording it."""
        number = len(self.results) + 1
        announce(f"trying {candidate.precision}, candidate {number} of at most {MOST_BUILDS}")
        recipe = replace(
            self._recipe,
            precision=candidate.precision,
            choice=candidate.choice,
            quantisation=candidate.quantisation,
            enabled=candidate.enabled or self._recipe.enabled,
        )
        trial = replace(self._bench, estimates=True, builds=self._bench.device is not None)
        with self.apart(candidate, trial) as bench:
            result = evaluate(self._workload, recipe, bench)
        if result.failure and result.level and not isinstance(result.failure, ConversionError):
            raise result.failure  # The inputs or the machine are at fault, for every candidate.
        return result

    def checks(self, candidate: Candidate, held_out: bool | None = None) -> list[Check]:
        """Return the checks of the cases that are held out, of the others, or by default of all."""
        checks = self.result(candidate).at(self._level)
        return [check for check in checks if held_out in (None, check.held_out)]

    def worst_first(self, candidate: Candidate, error_of: Callable[[Check], float]) -> list[Case]:
        """Order the cases that a search may see by how badly a candidate does on them."""
        checks = self.checks(candidate, held_out=False)
        checks.sort(key=lambda c: (verdict_of([c]) != PASSED, error_of(c)), reverse=True)
        cases = {case.name: case for case in self._workload.cases if not case.held_out}
        names = dict.fromkeys([*(check.case for check in checks), *cases])
        return [cases[name] for name in names if name in cases]

    def row(self, candidate: Candidate, has_passed: bool) -> Trial:
        failure, error = self.result(candidate).failure, worst_error(self.checks(candidate))
        outcome = first_line(failure) if failure else "passed" if has_passed else "not passed"
        return Trial(candidate.precision, candidate.moved, outcome, error)

    def built(self, candidate: Candidate) -> Evaluation:
        """Return the winner's evaluation with its engine, which an emulation has yet to build."""
        result = self.result(candidate)
        if self._bench.device:
            return result
        with self.apart(candidate, replace(self._bench, estimates=True)) as bench:
            built = evaluate(self._workload, result.recipe, bench)
        return built.warned(_ONLY_ESTIMATED.format(self._recipe.precision))

    @contextmanager
    def apart(self, candidate: Candidate, bench: Bench | None = None) -> Iterator[Bench]:
        """Give a candidate a process: it may crash, and TF32 is switched off by the environment."""
        bench = bench or self._bench
        environment = required_environment(bench.toolchain.target.flavour, candidate.precision)
        with closing(Worker(self._workload.model.folder, environment)) as worker:
            yield replace(bench, process=worker) if bench.builds else bench
