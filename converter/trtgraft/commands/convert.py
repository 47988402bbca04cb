"""`convert` and `rewrite`."""

import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import onnx
import psutil

from trtgraft.commands.account import find_device, record, record_types, summary_of
from trtgraft.commands.request import open_model, read_request
from trtgraft.compiler.build import Artifact
from trtgraft.compiler.evaluate import Bench, Evaluation, evaluate
from trtgraft.compiler.toolchain import start_for_building, toolchain_for
from trtgraft.compiler.workload import Workload
from trtgraft.core.errors import MachineError
from trtgraft.core.files import replacing
from trtgraft.core.job import Job
from trtgraft.core.manifest import manifest_path, publish_engine
from trtgraft.core.options import Options
from trtgraft.core.precision import HALF_TYPES
from trtgraft.core.recipe import Recipe
from trtgraft.core.report import FAILED, INCONCLUSIVE, Report
from trtgraft.graph.io.save import save_model
from trtgraft.rewrites.program import Program
from trtgraft.tuning.first_engine import first_engine
from trtgraft.tuning.fixed import beside_tf32
from trtgraft.tuning.outcome import Outcome

_SHARE_OF_TIMEOUT = 0.85  # A repair leaves the rest, for the try that is under way.


Search = Callable[[Workload, Recipe, Bench, Options], Outcome]


def _as_asked(workload: Workload, recipe: Recipe, bench: Bench, options: Options) -> Outcome:
    compares_speed = options.latency is not False
    if options.replay:
        outcome = Outcome(evaluate(workload, recipe, bench))
    else:
        freedom = (options.precision is None, compares_speed, seconds_left(options))
        outcome = first_engine(workload, recipe, bench, *freedom)
    if compares_speed and recipe.precision in HALF_TYPES:
        return replace(beside_tf32(workload, outcome.best, bench), trials=outcome.trials)
    return outcome


def seconds_left(options: Options, share: float = _SHARE_OF_TIMEOUT) -> Callable[[], float]:
    """Return a clock that counts down to a share of --timeout. With no timeout, it shows 0."""
    end = psutil.Process().create_time() + options.timeout * share
    return lambda: options.timeout and max(end - time.time(), 1)


def convert(job: Job, folder: Path, report: Report, search: Search = _as_asked) -> None:
    options = job.options
    workload, recipe = read_request(open_model(job.model, folder), options, report)
    trt = start_for_building(options.tensorrt, recipe.precision)
    device, obstacle = None, None
    if options.validate:
        device, obstacle = find_device(trt, folder, options.require, report)
    toolchain = toolchain_for(trt, workload.model, recipe, options.cache_folder)
    if log := job.build_log:
        with replacing(log) as draft:
            draft.touch()
        report.details["log"] = str(log)
    bench = Bench(replace(toolchain, log=log), device)
    result = _search(
        workload, recipe, replace(bench, times=options.wants_latency), options, report, search
    )
    remarks = _publish(result.artifact, job, report)
    report.summary = summary_of(report, result, obstacle, remarks)


def _publish(artifact: Artifact | None, job: Job, report: Report) -> list[str]:
    """Write the engine with its verdict, or else return a remark on why it was withheld."""
    is_forced, destination = job.options.keep_failed, job.output or job.scratch
    if report.outcome == FAILED and not is_forced:
        return _withholding(report, "engine")
    if not (artifact and artifact.manifest and destination):
        return []
    manifest = replace(artifact.manifest, verdict=report.outcome, level=report.level)
    spare_passed = report.outcome == INCONCLUSIVE and not is_forced
    if not publish_engine(artifact.plan, manifest, destination, spare_passed):
        return [f"{destination} passed before, so it stays (--keep-failed replaces it)"]
    report.details["engine"] = manifest.description
    report.written += [str(job.output), str(manifest_path(destination))] if job.output else []
    return []


def rewrite(job: Job, folder: Path, report: Report) -> None:
    options = job.options
    if options.require not in (None, "graph"):
        raise MachineError(
            "`rewrite` reaches only level `graph`.", f"Use `convert` for `{options.require}`."
        )
    model = open_model(job.model, folder)
    workload, recipe = read_request(model, options, report, needs_ranges=options.validate)
    report.precision = recipe.precision if options.precision or options.replay else None
    toolchain = toolchain_for(start_for_building(options.tensorrt), model, recipe)
    result = _search(
        workload, recipe, Bench(toolchain, parses=False, builds=False), options, report
    )
    assert result.program
    withheld = bool(job.output) and report.outcome == FAILED and not options.keep_failed
    if job.output and not withheld:
        _save(result.program, job.output, report)
    if job.scratch:
        save_model(result.program.model, folder, job.scratch)
    report.summary = summary_of(report, result, remarks=_withholding(report, "model") * withheld)


def _search(
    workload: Workload,
    recipe: Recipe,
    bench: Bench,
    options: Options,
    report: Report,
    search: Search = _as_asked,
) -> Evaluation:
    """Run the search that the options ask for, and record its winner in the report."""
    saved: list[onnx.ModelProto] = []

    def save(program: Program) -> None:
        """Save each graph before TensorRT sees it, so that the file outlives a crash."""
        if options.save_onnx and not (saved and saved[0] is program.model):
            saved[:] = [program.model]
            _save(program, Path(options.save_onnx), report)

    bench = replace(bench, validates=options.validate, on_program=save)
    bench = replace(
        bench, keeps_going=options.keep_failed, stops_at_failure=not options.keep_failed
    )
    outcome = search(workload, recipe, bench, options)
    report.contenders = list(outcome.contenders)
    if outcome.best.program:
        save(outcome.best.program)
    if recipe.precision in (*HALF_TYPES, "auto"):
        record_types(report, outcome)
    record(report, outcome.best)
    return outcome.best


def _save(program: Program, path: Path, report: Report) -> None:
    written = map(str, save_model(program.model, program.source.folder, path))
    report.written = list(dict.fromkeys([*report.written, *written]))


def _withholding(report: Report, product: str) -> list[str]:
    if not report.written:
        return ["nothing written (--keep-failed keeps it)"]
    saved = f"{report.written[0]} now holds the graph of this failed run"
    return [f"no {product} written (--keep-failed keeps it), but {saved}"]
