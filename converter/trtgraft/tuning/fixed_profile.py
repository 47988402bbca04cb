"""Give an engine that has passed one more profile, fixed at its opt shapes, if that is faster.

The new engine is built and checked afresh, so this is tried only where that is quick.
"""

import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any

from trtgraft.compiler.evaluate import Bench, Evaluation, evaluate
from trtgraft.compiler.workload import Workload
from trtgraft.core.errors import Error
from trtgraft.core.process import Process, Result
from trtgraft.core.profile import extents_of
from trtgraft.core.progress import announce
from trtgraft.diagnose.budget import Budget
from trtgraft.tuning.outcome import Outcome

_LEAST_MS = 1.0  # A quicker engine has too little to gain.
_LEAST_GAIN = 1.03
# A try repeats TensorRT's part of the conversion, so that part must be short or a small share.
_CHEAP_SECONDS, _CHEAP_SHARE = 2.0, 0.2
_MOST_REPEATS, _STARTING_SECONDS = 3, 4.0  # These give the time after which a try is given up.


class _Clocked(Process):
    """Adds up the seconds that TensorRT takes to parse, build, load and run."""

    def __init__(self, process: Process) -> None:
        self._process, self.seconds = process, 0.0

    def call(self, function: Callable[..., Result], *arguments: Any) -> Result:
        result: Result = self._timed(self._process.call, function, *arguments)
        return result

    def hold(
        self, factory: Callable[..., Callable[..., Result]], *arguments: Any
    ) -> Callable[..., Result]:
        held: Callable[..., Result] = self._timed(self._process.hold, factory, *arguments)
        return lambda *given: self._timed(held, *given)

    def _timed(self, function: Callable[..., Result], *arguments: Any) -> Result:
        started = time.monotonic()
        try:
            return function(*arguments)
        finally:
            self.seconds += time.monotonic() - started


def with_fixed_profile(
    workload: Workload,
    bench: Bench,
    search: Callable[[Bench], Outcome],
    seconds_left: Callable[[], float],
) -> Outcome:
    """Run a search, and then try the profile. Whatever goes wrong, the search's engine stays."""
    started, clock = time.monotonic(), _Clocked(bench.process)
    outcome = search(replace(bench, process=clock))
    is_cheap = clock.seconds <= max(_CHEAP_SECONDS, _CHEAP_SHARE * (time.monotonic() - started))
    seconds, left = _STARTING_SECONDS + _MOST_REPEATS * clock.seconds, seconds_left()
    if is_cheap and (not left or left > 2 * seconds) and _may_gain(workload, outcome.best):
        with suppress(Error):
            return replace(outcome, best=_faster(workload, outcome.best, bench, seconds))
    return outcome


def _may_gain(workload: Workload, plain: Evaluation) -> bool:
    """Sizes from data stay dynamic in any profile, and decisions take more builds to judge."""
    manifest = plain.artifact and plain.artifact.manifest
    if not (manifest and plain.level == "engine" and plain.has_passed):
        return False
    is_costly = manifest.bounds or any(check.through_decisions for check in plain.checks)
    is_dynamic = any(span.min != span.max for span in (workload.profile or {}).values())
    return is_dynamic and len(manifest.profiles) == 1 and not (manifest.staged or is_costly)


def _faster(workload: Workload, plain: Evaluation, bench: Bench, seconds: float) -> Evaluation:
    assert bench.device and plain.artifact
    usual, device, toolchain = workload.plan.usual, bench.device, bench.toolchain
    if bench.process.call(device.quickest, plain.artifact, toolchain, usual.feeds) < _LEAST_MS:
        return plain
    announce("trying a fixed profile for the opt shapes")
    shapes = (extents_of(usual.feeds, workload.profile or {}),)
    # This runs apart, so that a builder that crashes or is slow costs only the profile.
    with closing(Budget(workload.model.folder, 1, seconds)) as budget:
        apart, recipe = replace(bench, process=budget), replace(plain.recipe, fixed_shapes=shapes)
        built = evaluate(workload, recipe, replace(apart, validates=False, times=False))
        if built.failure:
            return plain
        racers = [plain.artifact, built.artifact]
        before, after = budget.call(device.race, racers, toolchain, {usual: 1.0})
        if not after.beats(before) or before.median < _LEAST_GAIN * after.median:
            return plain
        fixed = evaluate(workload, built.recipe, apart, built.artifact)
    if not fixed.has_passed or not any(check.profile for check in fixed.at("engine")):
        return plain
    checks = (*(check for check in plain.checks if check.level != "engine"), *fixed.checks)
    return replace(
        plain, recipe=fixed.recipe, artifact=fixed.artifact, checks=checks, latency=fixed.latency
    )
