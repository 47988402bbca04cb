"""`convert` and `rewrite`."""

from pathlib import Path

from trtgraft.cache import build_once
from trtgraft.core.errors import MachineError
from trtgraft.core.job import Job
from trtgraft.core.manifest import manifest_path, publish_engine
from trtgraft.core.report import FAILED, Report
from trtgraft.graph.save import save_model
from trtgraft.jobs import latency, machine
from trtgraft.pipeline import Pipeline
from trtgraft.report.summary import summarise


def convert(job: Job, folder: Path, report: Report) -> None:
    assert job.model and job.output
    options = job.options
    report.precision = options.precision or "tf32"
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

    verdict = None
    if options.validate:
        pipeline.check_graph(rewritten)
        verdict = report.conclude("graph")
    if verdict != FAILED or options.keep_failed:
        plan = folder / "plan.engine"
        manifest = build_once(pipeline, network, rewritten, options, plan)
        if options.validate and verdict != FAILED:
            if not obstacle:
                pipeline.check_engine(machine.load_engine(plan, manifest, options), manifest)
            verdict = report.conclude("build" if obstacle else "engine")
            latency.measure_if_wanted(pipeline, plan, manifest, options)
        if verdict != FAILED or options.keep_failed:
            publish_engine(plan, manifest, job.output)
            report.written += [str(job.output), str(manifest_path(job.output))]
            report.details["engine"] = manifest.description
    report.summary = summarise(report, obstacle, withheld=str(job.output) not in report.written)


def rewrite(job: Job, folder: Path, report: Report) -> None:
    assert job.model
    options = job.options
    if options.require not in (None, "graph"):
        raise MachineError(
            f"`rewrite` reaches only level `graph`. Use `convert` for `{options.require}`."
        )
    pipeline = Pipeline(job.model, folder, report)
    pipeline.configure(options, needs_ranges=options.validate)
    rewritten = pipeline.rewrite_for(machine.start_for_building(options.tensorrt))
    pipeline.stop_at_blockers()
    verdict = None
    if options.validate:
        pipeline.check_graph(rewritten)
        verdict = report.conclude("graph")
    withheld = verdict == FAILED and not options.keep_failed
    if job.output and not withheld:
        pipeline.save(rewritten, job.output)
    if job.scratch:
        save_model(rewritten.model, folder, job.scratch)
    if options.save_onnx:
        pipeline.save(rewritten, Path(options.save_onnx))
    report.summary = summarise(report, withheld=withheld and job.output is not None)
