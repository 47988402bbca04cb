"""`convert` and `rewrite`."""

from dataclasses import replace
from pathlib import Path

from trtgraft.commands import auto, half, latency, machine, strict
from trtgraft.compiler.cache import build_once
from trtgraft.core.errors import MachineError
from trtgraft.core.job import Job
from trtgraft.core.manifest import manifest_path, publish_engine
from trtgraft.core.precision import HALF_TYPES
from trtgraft.core.report import FAILED, Report
from trtgraft.graph.io.save import save_model
from trtgraft.pipeline import Pipeline
from trtgraft.pipeline.half import HalfGraphs, starting_precision
from trtgraft.pipeline.unseen import hold_out
from trtgraft.report.summary import summarise
from trtgraft.rewrites.context import Rewritten


def convert(job: Job, folder: Path, report: Report) -> None:
    assert job.model and job.output
    options = job.options
    report.precision = starting_precision(options)
    pipeline = Pipeline(job.model, folder, report)
    pipeline.configure(options)
    trt = machine.start_for_building(options.tensorrt, report.precision)
    obstacle = None
    if options.validate:
        obstacle = machine.obstacle_to_running(trt, folder, options.require, report)

    rewritten = pipeline.rewrite_for(trt)
    if options.save_onnx:
        pipeline.save(rewritten, Path(options.save_onnx))
    network = pipeline.parse(trt, rewritten)
    pipeline.stop_at_blockers()

    replayed = strict.as_replayed(pipeline, rewritten)
    graph_failed = _check_graph(pipeline, replayed) == FAILED
    if graph_failed and not options.keep_failed:
        report.summary = summarise(report, obstacle, withheld=True)
        return

    plan, level = folder / "plan.engine", "build" if obstacle else "engine"
    if report.precision == "auto":
        del network  # and its copy of the weights
        manifest = auto.build_best(pipeline, rewritten, plan, None if obstacle else auto.GPU)
        if not graph_failed:
            report.conclude(level)
    else:
        final, choice, is_split = replayed, None, replayed is not rewritten
        if report.precision in HALF_TYPES:
            del network
            final, choice, network = half.parse_in_half(pipeline, rewritten, trt)
        elif is_split:
            network = pipeline.parse_or_refuse(trt, final)
        manifest = build_once(pipeline, network, final, options, plan)
        manifest = replace(manifest, choice=choice, short_sums=is_split)
        del network
        if options.validate and not graph_failed:
            if not obstacle:
                pipeline.check_engine(machine.load_engine(plan, manifest, options), manifest)
            if report.precision == "fp32" and not options.replay:
                manifest = strict.try_short_sums(pipeline, rewritten, trt, plan) or manifest
            report.conclude(level)
            latency.measure_if_wanted(pipeline, plan, manifest, options)
            half.finish_account(pipeline, rewritten, final, trt, plan, manifest)

    withheld = report.outcome == FAILED and not options.keep_failed
    if not withheld:
        publish_engine(plan, manifest, job.output)
        report.written += [str(job.output), str(manifest_path(job.output))]
        report.details["engine"] = manifest.description
    report.summary = summarise(report, obstacle, withheld)


def _check_graph(pipeline: Pipeline, rewritten: Rewritten) -> str | None:
    """Before any cast: ONNX Runtime cannot judge half precision."""
    if not pipeline.options.validate:
        return None
    if pipeline.report.precision == "auto":
        hold_out(pipeline)
    pipeline.check_graph(rewritten)
    return pipeline.report.conclude("graph")


def rewrite(job: Job, folder: Path, report: Report) -> None:
    assert job.model
    options = job.options
    if options.require not in (None, "graph"):
        raise MachineError(
            f"`rewrite` reaches only level `graph`. Use `convert` for `{options.require}`."
        )
    report.precision = starting_precision(options) if options.precision or options.replay else None
    pipeline = Pipeline(job.model, folder, report)
    pipeline.configure(options, needs_ranges=options.validate)
    rewritten = pipeline.rewrite_for(machine.start_for_building(options.tensorrt))
    pipeline.stop_at_blockers()
    rewritten = strict.as_replayed(pipeline, rewritten)
    verdict = _check_graph(pipeline, rewritten)
    if report.precision == "auto":
        rewritten = auto.estimate_best(pipeline, rewritten)
    elif report.precision in HALF_TYPES:
        graphs = HalfGraphs(pipeline, rewritten, report.precision)
        rewritten = graphs.adopt(graphs.first_choice())
        if options.validate:
            half.estimate_error(pipeline, rewritten)
    withheld = verdict == FAILED and not options.keep_failed
    if job.output and not withheld:
        pipeline.save(rewritten, job.output)
    if job.scratch:
        save_model(rewritten.model, folder, job.scratch)
    if options.save_onnx:
        pipeline.save(rewritten, Path(options.save_onnx))
    report.summary = summarise(report, withheld=withheld and job.output is not None)
