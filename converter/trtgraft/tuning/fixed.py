"""A precision that the user named: one recipe, and for strict FP32 perhaps a second."""

from dataclasses import replace

from trtgraft.compiler.compile import refine
from trtgraft.compiler.evaluate import Bench, Evaluation, evaluate, timed
from trtgraft.compiler.workload import Workload
from trtgraft.core.errors import first_line
from trtgraft.core.precision import HALF_TYPES
from trtgraft.core.progress import announce
from trtgraft.core.recipe import SPLIT_LONG_SUMS, Recipe
from trtgraft.core.report import FAILED, PASSED
from trtgraft.tuning.outcome import Outcome, speed_up

SPLIT_NOTICE = (
    "Strict FP32 missed the limit by rounding, so the long sums of its matrix products were split. "
    "That is slower and takes more memory; a wider --limit keeps the faster engine."
)
_ROUNDING_SNR = 40  # In dB. An engine that is further off has some other fault.


def search_strict(workload: Workload, recipe: Recipe, bench: Bench) -> Outcome:
    """Evaluate strict FP32, and then split its long sums if it misses the limit by rounding."""
    first = evaluate(workload, recipe, bench)
    if (split := with_split_sums(first)) is None:
        return Outcome(first)
    announce("trying again with shorter sums")
    second = evaluate(workload, split, bench)
    if second.failure:
        why = first_line(second.failure)
        return Outcome(first.warned(f"An engine with shorter sums could not be tried: {why}"))
    if second.verdict != PASSED:
        return Outcome(first.warned("An engine with shorter sums did not pass either."))
    return Outcome(second.warned(SPLIT_NOTICE))


def with_split_sums(strict: Evaluation) -> Recipe | None:
    """Return the recipe with its long sums split, if it has any and only rounding failed it."""
    failures = [o for check in strict.at("engine") for o in check.outputs if o.verdict == FAILED]
    if not (strict.lowered and failures and all((o.snr or 0) >= _ROUNDING_SNR for o in failures)):
        return None
    recipe = replace(strict.recipe, enabled=(*strict.recipe.enabled, SPLIT_LONG_SUMS))
    return recipe if SPLIT_LONG_SUMS in refine(strict.lowered, recipe).passes else None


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
