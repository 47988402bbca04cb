"""`tune`: search for the fastest engine that passes, and publish it as `convert` does."""

from dataclasses import replace
from pathlib import Path

from trtgraft.commands.convert import convert, seconds_left
from trtgraft.compiler.evaluate import Bench, Evaluation, evaluate
from trtgraft.compiler.workload import Workload
from trtgraft.core.errors import InputError
from trtgraft.core.job import Job
from trtgraft.core.options import Options
from trtgraft.core.precision import CALIBRATED
from trtgraft.core.recipe import Recipe
from trtgraft.core.report import Report
from trtgraft.trt.gpu import require_gpu
from trtgraft.tuning.fastest import search_fastest, unchecked_start
from trtgraft.tuning.first_engine import first_engine
from trtgraft.tuning.outcome import Outcome
from trtgraft.tuning.sums import with_exacter_sums

_SHARE_OF_TIMEOUT = 0.75  # The rest is for validating the winner.
_RESERVE = 0.35  # That can take as long as the search, so later candidates leave it this much more.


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
        return search_fastest(workload, first, bench, is_open, seconds, options.timeout * _RESERVE)

    hoped = recipe
    if is_open := recipe.precision == "auto":
        # Every candidate gets one budget. FP16 usually meets it, which saves a search.
        recipe = replace(recipe, judged_as="fp16")
        hoped = replace(recipe, precision="fp16")
    first = None if hoped.precision in CALIBRATED else unchecked_start(workload, hoped, bench)
    failed = None
    if first:
        if (outcome := fastest(first)).best.has_passed:
            return outcome
        failed = outcome.best
    elif is_open:  # Only the full check follows an engine through its decisions.
        if (checked := evaluate(workload, hoped, bench)).has_passed:
            return fastest(checked)
        failed = checked
    if failed and failed.recipe.precision == "fp16" and (exacter := with_exacter_sums(failed)):
        recipe = replace(recipe, enabled=exacter.enabled)  # The plain one would only fail again.
    outcome = first_engine(workload, recipe, bench, is_open, False, seconds_left(options))
    if not outcome.best.has_passed:
        return outcome
    return replace(fastest(outcome.best), trials=outcome.trials)
