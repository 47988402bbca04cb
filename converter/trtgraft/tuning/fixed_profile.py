"""Give an engine one more profile, fixed at its opt shapes, where that measures faster.

The choice is made between the build and the check, so only one of the two engines is validated.
"""

from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace

from trtgraft.compiler.evaluate import Bench, Evaluation, evaluate
from trtgraft.compiler.workload import Workload
from trtgraft.core.errors import Error
from trtgraft.core.profile import extents_of
from trtgraft.core.progress import announce
from trtgraft.core.report import FAILED
from trtgraft.diagnose.budget import Budget
from trtgraft.tuning.outcome import Outcome

_LEAST_MS = 1.0  # A quicker engine has too little to gain for a second build.
_LEAST_GAIN = 1.03
_SHARE_OF_TIME_LEFT = 0.25


def with_fixed_profile(
    workload: Workload,
    bench: Bench,
    search: Callable[[Bench], Outcome],
    seconds_left: Callable[[], float],
) -> Outcome:
    """Run a search on engines that may gain the profile. If one then fails, search without."""

    def on_built(built: Evaluation) -> Evaluation:
        with suppress(Error):  # If the engine itself is at fault, its check says so.
            return _faster(workload, built, bench, seconds_left() * _SHARE_OF_TIME_LEFT) or built
        return built

    if not (bench.device and bench.builds) or len(workload.profiles) != 1:
        return search(bench)
    outcome = search(replace(bench, on_built=on_built))
    best = outcome.best
    has_failed = best.failure or best.verdict == FAILED
    return search(bench) if has_failed and best.recipe.fixed_shapes else outcome


def _faster(
    workload: Workload, built: Evaluation, bench: Bench, seconds: float
) -> Evaluation | None:
    assert bench.device and built.artifact and built.artifact.manifest
    usual, device = workload.plan.usual, bench.device
    shapes = (extents_of(usual.feeds, workload.profile or {}),)
    if built.artifact.manifest.staged or workload.profiles_with(shapes) == built.artifact.profiles:
        return None
    if (
        bench.process.call(device.quickest, built.artifact, bench.toolchain, usual.feeds)
        < _LEAST_MS
    ):
        return None
    announce("trying a fixed profile for the opt shapes")
    # This runs apart, so that a builder that crashes or hangs costs only the profile.
    with closing(Budget(workload.model.folder, 1, seconds)) as budget:
        apart = replace(bench, process=budget, validates=False, times=False)
        fixed = evaluate(workload, replace(built.recipe, fixed_shapes=shapes), apart)
        if fixed.failure:
            return None
        racers = [built.artifact, fixed.artifact]
        before, after = budget.call(device.race, racers, bench.toolchain, {usual: 1.0})
    if after.beats(before) and before.median >= _LEAST_GAIN * after.median:
        return replace(built, recipe=fixed.recipe, artifact=fixed.artifact)
    return None
