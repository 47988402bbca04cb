"""`--precision auto`: the fastest engine that meets the limits, judged on unseen inputs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from trtgraft.commands import trial
from trtgraft.commands.half import variant_of, worst_error
from trtgraft.commands.trial import Built, Device, Results
from trtgraft.core.arrays import Feeds, is_float
from trtgraft.core.errors import BoundError, ConversionError, Error, first_line
from trtgraft.core.manifest import Manifest
from trtgraft.core.precision import Kept, Trial, judged_as
from trtgraft.core.progress import announce
from trtgraft.core.report import PASSED, Check, Latency
from trtgraft.graph.surgery import op_of
from trtgraft.pipeline import Pipeline
from trtgraft.pipeline.half import HalfGraphs
from trtgraft.pipeline.subject import Runner
from trtgraft.pipeline.unseen import is_unseen
from trtgraft.rewrites.context import Rewritten
from trtgraft.rewrites.precision import split_sums
from trtgraft.rewrites.precision.operators import FOLLOWERS
from trtgraft.rewrites.precision.policy import keeping_more
from trtgraft.tuning.bisection import (
    MOST_BUILDS,
    SHORT_SUMS,
    STRICT,
    TF32,
    Candidate,
    Group,
    candidates,
    rank,
)
from trtgraft.validate.compare import ordinary
from trtgraft.validate.oracle import OracleError

GPU = Device()

_CLEARLY_SLOWER = 1.05  # two loads of one plan differ by a few per cent


def build_best(
    pipeline: Pipeline, rewritten: Rewritten, plan: Path, device: Device | None
) -> Manifest:
    """With no device, the search runs on an emulation, and only its result is built."""
    search = _Search(pipeline, rewritten, device)
    best, report = search.run(), pipeline.report
    final = search.adopt(best)
    if pipeline.options.save_onnx:
        pipeline.save(final, Path(pipeline.options.save_onnx))
    built = search.attempt(best).built if device else None
    if built is None:
        announce("building the engine")
        built, _ = trial.build_and_run(
            variant_of(pipeline, best.precision, final), final, plan, None
        )
    built.plan.replace(plan)
    report.cached = built.pipeline.report.cached
    report.interface_changes = list(built.manifest.interface_changes)
    return replace(built.manifest, choice=best.choice, short_sums=best.short_sums)


def estimate_best(pipeline: Pipeline, rewritten: Rewritten) -> Rewritten:
    search = _Search(pipeline, rewritten, None)
    return search.adopt(search.run())


@dataclass
class _Attempt:
    checks: list[Check]
    built: Built | None = None
    failure: str = ""  # why nothing ran
    latency: Latency | None = None
    rejection: str = ""  # why it lost, though it passed in the search

    def on(self, unseen: bool) -> list[Check]:
        return [check for check in self.checks if is_unseen(check.case) == unseen]

    def passed(self, unseen: bool) -> bool:
        verdicts = {result.verdict for check in self.on(unseen) for result in check.outputs}
        return verdicts == {PASSED} or (unseen and not verdicts)

    @property
    def outcome(self) -> str:
        return self.failure or self.rejection or ("passed" if self.passed(False) else "not passed")


class _Search:
    def __init__(self, pipeline: Pipeline, rewritten: Rewritten, device: Device | None) -> None:
        if (validator := pipeline.reference()) is None:
            raise ConversionError(
                "--precision auto needs a reference, and nothing here can run this model. "
                "Name a precision."
            )
        self._pipeline, self._rewritten, self._device = pipeline, rewritten, device
        self._validator = validator
        self._graphs = HalfGraphs(pipeline, rewritten, "fp16")
        self._seen = [case for case in pipeline.cases if not is_unseen(case.name)]
        self._first = self._graphs.first_choice(self._seen)
        self._attempts: dict[Candidate, _Attempt] = {}

    def run(self) -> Candidate:
        def passes(candidate: Candidate) -> bool:
            return self.attempt(candidate).passed(unseen=False)

        first = Candidate("fp16", self._first) if self._graphs.has_half_nodes(self._first) else None
        for candidate in candidates(first, passes, self._ranked, self._moving):
            attempt = self.attempt(candidate)
            if candidate != STRICT and not attempt.passed(unseen=True):
                attempt.rejection = "passed, but not on the unseen inputs"
            elif candidate.choice and self._loses_to_tf32(candidate):
                attempt.rejection = "passed, but is slower than TF32"
            else:
                break
        return SHORT_SUMS if candidate == STRICT and self._short_sums_help() else candidate

    def _short_sums_help(self) -> bool:
        if not (split_sums.may_help(self.attempt(STRICT).checks) and self._with_short_sums):
            return False
        return all(map(self.attempt(SHORT_SUMS).passed, (False, True)))

    @cached_property
    def _with_short_sums(self) -> Rewritten | None:
        pipeline = self._pipeline
        return split_sums.with_short_sums(self._rewritten, pipeline.model.folder, pipeline.on_cpu)

    def _loses_to_tf32(self, candidate: Candidate) -> bool:
        if self._device is None or not all(map(self.attempt(TF32).passed, (False, True))):
            return False
        return (self._speed_up(candidate) or 1.0) * _CLEARLY_SLOWER < 1

    def _speed_up(self, candidate: Candidate) -> float | None:
        ours, theirs = self._latency(candidate), self._latency(TF32)
        return theirs.median / ours.median if ours and theirs else None

    def _latency(self, candidate: Candidate) -> Latency | None:
        attempt = self.attempt(candidate)
        if attempt.latency is None and attempt.built and self._device:
            announce("timing the engine", candidate.precision)
            try:
                attempt.latency = trial.time(attempt.built, self._device)
            except Error as problem:
                self._pipeline.report.warn(f"The engine was not timed: {problem}")
        return attempt.latency

    def attempt(self, candidate: Candidate) -> _Attempt:
        if candidate not in self._attempts:
            number = len(self._attempts) + 1
            announce(f"trying {candidate.precision}, candidate {number} of at most {MOST_BUILDS}")
            try:
                self._attempts[candidate] = self._try(candidate, number)
            except (ConversionError, OracleError) as problem:
                if candidate == STRICT and self._device:
                    self._pipeline.report.precision = candidate.precision
                    raise
                self._attempts[candidate] = _Attempt([], failure=first_line(problem))
        return self._attempts[candidate]

    def _try(self, candidate: Candidate, number: int) -> _Attempt:
        """Every case is run while the engine is loaded; the search reads only those it may see."""
        pipeline, graph, built = self._pipeline, self._graphs.cast(candidate.choice), None
        if candidate.short_sums:
            graph = self._with_short_sums or graph
        if self._device:
            plan = pipeline.model.folder / f"candidate-{number}.engine"
            variant = variant_of(pipeline, candidate.precision, graph)
            built, results = trial.build_and_run(variant, graph, plan, self._device)
        else:
            run = pipeline.emulator(graph.model, graph, tf32=candidate.precision != "fp32")
            results = trial.run_all(run, pipeline.cases)
        level = "engine" if self._device else "emulation"
        noise = "stock" if self._device and graph.random == "stock" else "seeded"
        run, precision = self._replaying(results), judged_as(candidate.precision)
        return _Attempt(self._validator.check(level, run, precision, noise), built)

    def _replaying(self, results: Results) -> Runner:
        by_feeds = {id(c.feeds): r for c, r in zip(self._pipeline.cases, results, strict=True)}

        def run(feeds: Feeds) -> Feeds:
            if isinstance(result := by_feeds[id(feeds)], BoundError):
                raise result
            return result

        return run

    def _ranked(self) -> list[Group]:
        """By emulation, which costs no build, on the inputs on which FP16 did worst."""
        assert self._first
        first, nodes = self._first, self._graphs.view.nodes
        if first.only_repairs:
            return []
        checks = self.attempt(Candidate("fp16", first)).on(unseen=False)
        worst = max(checks, key=_badness, default=None)
        case = next((c for c in self._seen if worst and c.name == worst.case), self._seen[0])

        def outputs_with(half: Sequence[str]) -> Feeds:
            chosen = set(half)
            kept = tuple(Kept(node.name, "", "") for node in nodes if node.name not in chosen)
            graph = self._graphs.cast(replace(first, kept=kept, half_io=False))
            return self._pipeline.emulator(graph.model, graph)(case.feeds)

        def error_of(half: Sequence[str]) -> float:
            announce("measuring each node's share of the error", f"{len(half)} nodes")
            try:
                return _relative_noise(outputs_with(half), exact)
            except (OracleError, BoundError):
                return math.inf

        try:
            exact = outputs_with(())
        except (OracleError, BoundError):
            return []
        kept = {k.node for k in first.kept}
        return rank(
            [n.name for n in nodes if n.name not in kept and op_of(n) not in FOLLOWERS], error_of
        )

    def _moving(self, groups: Sequence[Group]) -> Candidate:
        assert self._first
        why = "auto moved it back: its group of {} alone gives an error of {:.1e}"
        more = {node: why.format(len(g.nodes), g.error) for g in groups for node in g.nodes}
        return Candidate("fp16", keeping_more(self._graphs.view, self._first, more), len(more))

    def adopt(self, best: Candidate) -> Rewritten:
        """Make it the engine that the report describes."""
        report, attempt = self._pipeline.report, self.attempt(best)
        final = self._graphs.adopt(best.choice)
        assert report.types
        report.precision = best.precision
        if best.short_sums:
            final = self._with_short_sums or final
            report.warn(split_sums.NOTICE)
        speed_up = None
        if self._device:
            report.checks += attempt.checks
            if self._pipeline.options.latency is not False:
                speed_up, report.latency = self._speed_up(best), self._latency(best)
        else:
            report.warn(
                "With no GPU to run engines, --precision auto could only estimate: it chose by "
                "emulation on the CPU, and timed nothing. Check it with `trtgraft validate`."
            )
        if not attempt.on(unseen=True):
            report.warn("The result was judged only on inputs that the search saw. Add --inputs.")
        report.warn(*self._validator.warnings)
        trials = tuple(
            Trial(
                c.precision,
                c.moved,
                a.outcome + ", with short sums" * c.short_sums,
                worst_error(a.checks),
            )
            for c, a in self._attempts.items()
        )
        error, estimated = worst_error(attempt.checks), self._device is None
        report.types = replace(
            report.types, error=error, estimated=estimated, speed_up=speed_up, trials=trials
        )
        return final


def _badness(check: Check) -> tuple[bool, float]:
    error = worst_error([check])
    return any(r.verdict != PASSED for r in check.outputs), math.inf if error is None else error


def _relative_noise(outputs: Feeds, exact: Feeds) -> float:
    """The worst output's RMS error over its RMS, or for integers the share that differ."""
    worst = 0.0
    for name, want in exact.items():
        if (got := outputs[name]).shape != want.shape:
            return math.inf
        if is_float(want.dtype):
            counted = ordinary(want.astype(np.float64))
            ours, theirs = (array.astype(np.float64)[counted] for array in (got, want))
            noise = np.linalg.norm(ours - theirs) / (np.linalg.norm(theirs) or 1.0)
        else:
            noise = np.count_nonzero(got != want) / max(want.size, 1)
        worst = max(worst, float(noise) if np.isfinite(noise) else math.inf)
    return worst
