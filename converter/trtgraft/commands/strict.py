"""The second engine that `--precision fp32` builds if its first misses the limit by rounding."""

from dataclasses import replace
from pathlib import Path

from trtgraft.commands import machine
from trtgraft.commands.half import variant_of
from trtgraft.compiler.cache import build_once
from trtgraft.core.errors import Error, first_line
from trtgraft.core.manifest import Manifest, read_for_replay
from trtgraft.core.progress import announce
from trtgraft.core.report import PASSED
from trtgraft.pipeline import Pipeline
from trtgraft.rewrites.context import Rewritten
from trtgraft.rewrites.precision import split_sums
from trtgraft.trt.flavour import TensorRT


def try_short_sums(
    pipeline: Pipeline, rewritten: Rewritten, trt: TensorRT, plan: Path
) -> Manifest | None:
    """If that engine passes, it takes the first one's place in `plan` and in the report."""
    report, options, folder = pipeline.report, pipeline.options, pipeline.model.folder
    if not split_sums.may_help(report.checks):
        return None
    if (graph := split_sums.with_short_sums(rewritten, folder, pipeline.on_cpu)) is None:
        return None
    announce("trying again with shorter sums")
    other, second = variant_of(pipeline, "fp32", graph), folder / "short-sums.engine"
    other.report.checks = [check for check in report.checks if check.level != "engine"]
    other.report.hints = []
    try:
        manifest = build_once(other, other.parse_or_refuse(trt, graph), graph, options, second)
        other.check_engine(machine.load_engine(second, manifest, options), manifest)
    except Error as problem:
        report.warn(f"An engine with shorter sums could not be tried: {first_line(problem)}")
        return None
    if other.report.conclude("engine") != PASSED:
        report.warn("An engine with shorter sums was tried too, and did not pass either.")
        return None
    second.replace(plan)
    report.checks, report.cached = other.report.checks, other.report.cached
    # The validator repeats its advice on the first engine, which no longer holds.
    report.hints = [hint for hint in report.hints if hint not in other.report.hints]
    report.warn(split_sums.NOTICE)
    if options.save_onnx:
        pipeline.save(graph, Path(options.save_onnx))
    return replace(manifest, short_sums=True)


def as_replayed(pipeline: Pipeline, rewritten: Rewritten) -> Rewritten:
    """With short sums, if `--replay` names an engine that had them."""
    options = pipeline.options
    if not (options.replay and read_for_replay(Path(options.replay)).short_sums):
        return rewritten
    graph = split_sums.with_short_sums(rewritten, pipeline.model.folder, pipeline.on_cpu)
    if graph is None:
        return rewritten
    pipeline.report.warn("--replay: the long sums of matrix products are split, as they were then.")
    if options.save_onnx:
        pipeline.save(graph, Path(options.save_onnx))
    return graph
