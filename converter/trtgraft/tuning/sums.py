"""Recipes that add up products more exactly, for an engine that misses its limit by rounding."""

from dataclasses import replace

from trtgraft.compiler.compile import refine
from trtgraft.compiler.evaluate import Evaluation
from trtgraft.core.recipe import ACCUMULATE_IN_FP32, SPLIT_LONG_SUMS, Recipe
from trtgraft.core.report import FAILED
from trtgraft.graph.protos import all_nodes
from trtgraft.rewrites.passes import FUSE_ATTENTION, GROUP_QUERY_HEADS
from trtgraft.rewrites.precision.accumulate import accumulate_in_fp32
from trtgraft.rewrites.program import Settings

SPLIT_NOTICE = (
    "Strict FP32 missed the limit by rounding, so the long sums of its matrix products were split. "
    "That is slower and takes more memory; a wider --limit keeps the faster engine."
)
ACCUMULATION_NOTICE = (
    "FP16 missed the limit by rounding, so its matrix products accumulate in FP32. "
    "That may be slower; a wider --limit keeps the faster engine."
)
# In dB. An engine that is further off has some other fault.
_HALF_ROUNDING_SNR, _STRICT_ROUNDING_SNR = 20, 40


def with_exacter_sums(result: Evaluation) -> Recipe | None:
    """Return the recipe to try next, if only rounding failed this one, and its sums can change."""
    failures = [o for check in result.at("engine") for o in check.outputs if o.verdict == FAILED]
    snr = min((each.snr or 0 for each in failures), default=0)
    # A model that came in FP16 keeps those products under any precision.
    recipe = _accumulating(result) if snr >= _HALF_ROUNDING_SNR else None
    if result.recipe.precision == "fp32" and snr >= _STRICT_ROUNDING_SNR:
        return _split(result, recipe or result.recipe) or recipe
    return recipe


def notice_for(recipe: Recipe) -> str:
    return SPLIT_NOTICE if SPLIT_LONG_SUMS in recipe.enabled else ACCUMULATION_NOTICE


def _split(strict: Evaluation, recipe: Recipe) -> Recipe | None:
    recipe = replace(recipe, enabled=(*recipe.enabled, SPLIT_LONG_SUMS))
    changes = strict.lowered and SPLIT_LONG_SUMS in refine(strict.lowered, recipe).passes
    return recipe if changes else None


def _accumulating(half: Evaluation) -> Recipe | None:
    """The Attention operator has no choice of accumulator, so attention stays spelled out."""
    recipe, program = half.recipe, half.program
    if not program or recipe.precision == "bf16" or ACCUMULATE_IN_FP32 in recipe.disabled:
        return None
    ops = {node.op_type for node in all_nodes(program.model.graph)}
    is_fused = FUSE_ATTENTION in program.passes and "Attention" in ops
    if not (is_fused or accumulate_in_fp32(program, Settings(recipe, program.target))):
        return None
    enabled = {*recipe.enabled, ACCUMULATE_IN_FP32}
    if is_fused:  # Grouping takes over the sharing of heads. It gives new nodes to choose from.
        enabled = {*enabled, GROUP_QUERY_HEADS} - {FUSE_ATTENTION}
        recipe = replace(recipe, choice=None)
    return replace(recipe, enabled=tuple(sorted(enabled)))
