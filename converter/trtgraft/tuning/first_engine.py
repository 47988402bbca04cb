"""Find an engine that passes in the precision that was asked for, with repairs if it needs them."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from trtgraft.compiler.evaluate import Bench
from trtgraft.compiler.workload import Workload
from trtgraft.core.precision import CALIBRATED
from trtgraft.core.recipe import Recipe
from trtgraft.tuning.auto import search_precision
from trtgraft.tuning.fixed import search_named
from trtgraft.tuning.fixed_profile import with_fixed_profile
from trtgraft.tuning.outcome import Outcome
from trtgraft.tuning.quantised import search_quantised
from trtgraft.tuning.repair import needs_repair, repair


def first_engine(
    workload: Workload,
    recipe: Recipe,
    bench: Bench,
    may_compensate: bool,
    compares_speed: bool,
    seconds_left: Callable[[], float],
) -> Outcome:
    as_named = partial(search_named, workload, recipe)
    if recipe.precision == "auto":
        outcome = search_precision(workload, recipe, bench, compares_speed)
    elif recipe.precision in CALIBRATED and bench.validates:
        outcome = search_quantised(workload, recipe, bench)
    elif compares_speed:
        outcome = with_fixed_profile(workload, bench, as_named, seconds_left)
    else:
        outcome = as_named(bench)
    if needs_repair(outcome.best) and bench.validates:
        mended = repair(workload, outcome.best, bench, may_compensate, seconds_left())
        return replace(outcome, best=mended)
    return outcome
