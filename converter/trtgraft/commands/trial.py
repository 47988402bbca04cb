"""One candidate of `--precision auto`, built, run or timed in a process of its own.

TensorRT-RTX reads from the environment whether to use TF32, and one process cannot switch.
"""

from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from trtgraft.commands import half, machine
from trtgraft.compiler.cache import build_once
from trtgraft.core.arrays import Feeds
from trtgraft.core.errors import BoundError
from trtgraft.core.manifest import Manifest
from trtgraft.core.report import Latency
from trtgraft.core.target import RTX
from trtgraft.diagnose.sandbox import Sandbox
from trtgraft.diagnose.trials import start_tensorrt
from trtgraft.pipeline import Pipeline
from trtgraft.pipeline.subject import Runner, run_case
from trtgraft.rewrites.context import Rewritten
from trtgraft.trt.kernel_caches import keeping_caches
from trtgraft.validate.cases import Case

Results = list[Feeds | BoundError]  # one for each of the pipeline's cases


@dataclass(frozen=True)
class Built:
    pipeline: Pipeline
    graph: Rewritten
    plan: Path
    manifest: Manifest


class Device:
    """What runs an engine. Its methods are called in the trial's process."""

    def load(self, built: Built) -> Runner:
        engine = machine.load_engine(built.plan, built.manifest, built.pipeline.options)
        return partial(run_case, engine)

    def time(self, built: Built) -> Latency:
        return half.time_plan(built.pipeline, built.plan, built.manifest)


def build_and_run(
    pipeline: Pipeline, graph: Rewritten, plan: Path, device: Device | None
) -> tuple[Built, Results]:
    """In the precision of the pipeline's report."""
    manifest, cached, results = _apart(pipeline, _build_and_run, graph, plan, device)
    pipeline.report.cached = cached
    return Built(pipeline, graph, plan, manifest), results


def time(built: Built, device: Device) -> Latency:
    measured: Latency = _apart(built.pipeline, _time, built, device)
    return measured


def run_all(run: Runner, cases: Iterable[Case]) -> Results:
    results: Results = []
    for case in cases:
        try:
            results.append(dict(run(case.feeds)))
        except BoundError as problem:
            results.append(problem)
    return results


def _apart(pipeline: Pipeline, function: Callable[..., Any], *arguments: Any) -> Any:
    with closing(Sandbox(max_builds=1, seconds=0)) as sandbox:  # the job's own limit covers it
        return sandbox.call(_with_caches, function, pipeline, *arguments)


def _with_caches(function: Callable[..., Any], pipeline: Pipeline, *arguments: Any) -> Any:
    cache = pipeline.options.cache
    with keeping_caches(Path(cache) if cache else None):
        return function(pipeline, *arguments)


def _build_and_run(
    pipeline: Pipeline, graph: Rewritten, plan: Path, device: Device | None
) -> tuple[Manifest, bool | None, Results]:
    options, report = pipeline.options, pipeline.report
    # By name: `auto` would ask the driver for a GPU before the environment is set.
    flavour = "rtx" if graph.target.flavour == RTX else "tensorrt"
    machine.start_for_building(flavour, report.precision or "tf32")
    trt = start_tensorrt(graph.target, options)
    network = pipeline.parse_or_refuse(trt, graph)
    manifest = build_once(pipeline, network, graph, options, plan)
    del network
    run = device and device.load(Built(pipeline, graph, plan, manifest))
    return manifest, report.cached, run_all(run, pipeline.cases) if run else []


def _time(pipeline: Pipeline, built: Built, device: Device) -> Latency:
    machine.start_for_running(built.manifest, pipeline.options.tensorrt)
    return device.time(built)
