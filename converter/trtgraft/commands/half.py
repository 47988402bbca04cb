"""The steps that `--precision fp16` and `bf16` add to a conversion."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from trtgraft.commands import latency, machine
from trtgraft.compiler.cache import build_once
from trtgraft.core.errors import ConversionError, Error
from trtgraft.core.manifest import Manifest
from trtgraft.core.precision import Choice, judged_as
from trtgraft.core.report import FAILED, Check, Latency
from trtgraft.engine.build import Network
from trtgraft.engine.staging import StagedNetwork
from trtgraft.pipeline import Pipeline
from trtgraft.pipeline.half import HalfGraphs
from trtgraft.rewrites.context import Rewritten
from trtgraft.rewrites.precision.policy import keeping_more
from trtgraft.trt.flavour import TensorRT
from trtgraft.validate.oracle import OracleError


def parse_in_half(
    pipeline: Pipeline, rewritten: Rewritten, trt: TensorRT
) -> tuple[Rewritten, Choice | None, Network | StagedNetwork]:
    """A node that the parser took in FP32 and refuses now goes back to FP32."""
    graphs = HalfGraphs(pipeline, rewritten, pipeline.report.precision or "fp16")
    choice = graphs.first_choice()
    while True:
        final = graphs.adopt(choice)
        if pipeline.options.save_onnx:
            pipeline.save(final, Path(pipeline.options.save_onnx))
        network = pipeline.parse_again(trt, final)
        if not network.blockers:
            return final, choice if graphs.has_half_nodes(choice) else None, network
        refused = {b.node: "TensorRT's parser refuses its half form" for b in network.blockers}
        before = choice
        if choice and not choice.only_repairs:
            choice = keeping_more(graphs.view, choice, refused)
        if choice == before:
            first = network.blockers[0]
            raise ConversionError(
                f"TensorRT's parser refuses {first.op} {first.node!r} in half precision: "
                f"{first.why.partition(';')[0]}. Keep its neighbours in FP32 with --keep-fp32."
            )


def finish_account(
    pipeline: Pipeline,
    rewritten: Rewritten,
    final: Rewritten,
    trt: TensorRT,
    plan: Path,
    manifest: Manifest,
) -> None:
    """The error of `final`, which is the engine's graph, and its speed-up over `rewritten`."""
    report = pipeline.report
    if report.types is None:
        return
    if report.level != "engine":
        estimate_error(pipeline, final)
        return
    error = worst_error(check for check in report.checks if check.level == "engine")
    report.types = replace(report.types, error=error)
    if manifest.choice and report.passed and pipeline.options.latency is not False:
        try:
            report.latency = ours = report.latency or time_plan(pipeline, plan, manifest)
            baseline = _time_tf32(pipeline, rewritten, trt)
            report.types = replace(report.types, speed_up=baseline.median / ours.median)
        except Error as problem:
            report.warn(f"The speed-up over TF32 was not measured: {problem}")


def _time_tf32(pipeline: Pipeline, rewritten: Rewritten, trt: TensorRT) -> Latency:
    other, plan = variant_of(pipeline, "tf32", rewritten), pipeline.model.folder / "tf32.engine"
    manifest = build_once(other, other.parse_again(trt, rewritten), rewritten, other.options, plan)
    return time_plan(other, plan, manifest)


def variant_of(pipeline: Pipeline, precision: str, graph: Rewritten) -> Pipeline:
    """For building another engine, with a report of its own."""
    other = Pipeline.__new__(Pipeline)
    vars(other).update(vars(pipeline))
    changes = list(graph.interface_changes)
    other.report = replace(pipeline.report, precision=precision, interface_changes=changes)
    return other


def time_plan(pipeline: Pipeline, plan: Path, manifest: Manifest) -> Latency:
    engine = machine.load_engine(plan, manifest, pipeline.options, for_timing=True)
    feeds = latency.usual_feeds(pipeline)
    return latency.time_engine(engine, {s.name: feeds[s.name] for s in engine.inputs}, runs=100)


def estimate_error(pipeline: Pipeline, final: Rewritten) -> None:
    """It is no evidence, so it never decides the verdict."""
    report, validator = pipeline.report, pipeline.reference()
    if validator is None or report.types is None or not pipeline.is_cast:
        return
    try:
        run = pipeline.emulator(final.model, final, tf32=True)
        checks = validator.check("emulation", run, judged_as(report.precision or "fp16"))
    except OracleError as problem:
        report.warn(f"The error of {report.precision} could not be estimated: {problem}.")
        return
    report.types = replace(report.types, error=worst_error(checks), estimated=True)
    if failed := {o.output for check in checks for o in check.outputs if o.verdict == FAILED}:
        report.warn(
            f"Emulated on the CPU, {report.precision} misses the limit in "
            f"{', '.join(sorted(failed))}, so the engine probably will. Try --precision auto."
        )


def worst_error(checks: Iterable[Check]) -> float | None:
    """As a share of max |reference|. None if a failure has no size, as with a NaN."""
    results = [result for check in checks for result in check.outputs]
    if any(result.verdict == FAILED and result.max_error is None for result in results):
        return None
    return max(((r.max_error or 0.0) / r.signal for r in results if r.signal), default=None)
