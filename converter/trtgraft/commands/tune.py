"""`tune`: search for the fastest engine that passes, and publish it as `convert` does."""

from dataclasses import replace
from pathlib import Path

from trtgraft.commands.convert import convert, seconds_left
from trtgraft.compiler.evaluate import Bench, Evaluation, evaluate
from trtgraft.compiler.workload import Workload
from trtgraft.core.errors import InputError
from trtgraft.core.job import Job
from trtgraft.core.options import DEFAULT_TIMEOUT, Options
from trtgraft.core.precision import CALIBRATED
from trtgraft.core.recipe import Recipe
from trtgraft.core.report import Report
from trtgraft.trt.gpu import require_gpu
from trtgraft.tuning.fastest import search_fastest, unchecked_start
from trtgraft.tuning.first_engine import first_engine
from trtgraft.tuning.outcome import Outcome
from trtgraft.tuning.sums import notice_for, with_exacter_sums

_SHARE_OF_TIMEOUT = 0.75  # The rest is for validating the winner.
_RESERVE = 0.35  # That can take as long as the search, so later candidates leave it this much more.
_SHARE_TO_DROP = 1 / 18  # Of the default timeout or a longer one, so at least 200 s.


def tune(job: Job, folder: Path, report: Report) -> None:
    options = job.options
    if options.replay:
        convert(job, folder, report)
        return
    if not options.validate or options.require not in (None, "engine"):
        raise InputError(
            "`tune` validates on the GPU, which --no-validate and a lower --require forbid.",
            "Drop that option, or use `convert`.",
        )
    require_gpu("`tune`, which times engines,")
    options = replace(options, precision=options.precision or "auto", holds_out=True)
    convert(replace(job, options=replace(options, require="engine")), folder, report, _search)
    for ms in (each.ms for each in report.contenders if each.chosen and each.ms):
        report.summary += f"; {ms:.4g} ms"
        if stock := report.contenders[0].ms:
            report.summary += (
                f", {stock / ms:.2f} times as fast as stock TensorRT in its default precision"
            )


def _search(workload: Workload, recipe: Recipe, bench: Bench, options: Options) -> Outcome:
    def fastest(first: Evaluation) -> Outcome:
        seconds = seconds_left(options, _SHARE_OF_TIMEOUT)()
        longer = replace(options, timeout=options.timeout and max(options.timeout, DEFAULT_TIMEOUT))
        times = (seconds, options.timeout * _RESERVE, seconds_left(longer, _SHARE_TO_DROP)())
        return search_fastest(workload, first, bench, is_open, *times)

    def hoping_for(hoped: Recipe, *notices: str) -> Outcome | None:
        """Search from a recipe that is likely to pass, before it has been checked in full."""
        if first := unchecked_start(workload, hoped, bench):
            return fastest(first.warned(*notices))
        if not is_open:
            return None
        # Only the full check follows an engine through its decisions.
        checked = evaluate(workload, hoped, bench)
        return fastest(checked.warned(*notices)) if checked.has_passed else Outcome(checked)

    hoped = recipe
    if is_open := recipe.precision == "auto":
        # Every candidate gets one budget. FP16 usually meets it, which saves a search.
        recipe = replace(recipe, judged_as="fp16")
        hoped = replace(recipe, precision="fp16")
    outcome = None if hoped.precision in CALIBRATED else hoping_for(hoped)
    if outcome and (exacter := with_exacter_sums(outcome.best)):
        outcome = hoping_for(exacter, notice_for(exacter))
    if outcome and outcome.best.has_passed:
        return outcome
    outcome = first_engine(workload, recipe, bench, is_open, False, seconds_left(options))
    if not outcome.best.has_passed:
        return outcome
    return replace(fastest(outcome.best), trials=outcome.trials)
