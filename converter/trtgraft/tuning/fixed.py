"""A precision that the user named: one recipe, and perhaps a second with more exact sums."""

from dataclasses import replace

from trtgraft.compiler.evaluate import Bench, Evaluation, evaluate, timed
from trtgraft.compiler.workload import Workload
from trtgraft.core.errors import first_line
from trtgraft.core.precision import HALF_TYPES
from trtgraft.core.progress import announce
from trtgraft.core.recipe import Recipe
from trtgraft.core.report import PASSED
from trtgraft.tuning.outcome import Outcome, speed_up
from trtgraft.tuning.sums import notice_for, with_exacter_sums


def search_named(workload: Workload, recipe: Recipe, bench: Bench) -> Outcome:
    """Evaluate a recipe, and then one with more exact sums if it misses the limit by rounding."""
    first = evaluate(workload, recipe, bench)
    if (exacter := with_exacter_sums(first)) is None:
        return Outcome(first)
    announce("trying again with more exact sums")
    second = evaluate(workload, exacter, bench)
    if second.failure:
        why = first_line(second.failure)
        return Outcome(first.warned(f"An engine with more exact sums could not be tried: {why}"))
    if second.verdict != PASSED:
        return Outcome(first.warned("An engine with more exact sums did not pass either."))
    return Outcome(second.warned(notice_for(exacter)))


def beside_tf32(workload: Workload, result: Evaluation, bench: Bench) -> Outcome:
    """Measure a half-precision engine's speed-up over TF32, if the engine passed."""
    is_half = result.recipe.precision in HALF_TYPES
    if not (is_half and result.level == "engine" and result.verdict == PASSED):
        return Outcome(result)
    result = timed(workload, result, bench)
    recipe = replace(result.recipe, precision="tf32", choice=None, enabled=(), repairs=())
    bench = replace(bench, validates=False, times=True, on_program=lambda program: None)
    baseline = evaluate(workload, recipe, bench)
    if baseline.failure:
        result = result.warned(f"The speed-up over TF32 was not measured: {baseline.failure}")
    return Outcome(result, speed_up=speed_up(result, baseline))
