"""Time an engine on inputs that it was validated with."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from trtgraft.commands import machine
from trtgraft.core.arrays import Feeds
from trtgraft.core.errors import Error
from trtgraft.core.interface import RNG_INPUT
from trtgraft.core.job import Job
from trtgraft.core.manifest import Manifest, read_manifest
from trtgraft.core.options import Options
from trtgraft.core.progress import announce
from trtgraft.core.report import Latency, Report
from trtgraft.pipeline import Pipeline

if TYPE_CHECKING:
    from trtgraft.runtime.loaded_engine import Engine

WARM_UP_RUNS = 10
_RUNS = 100


def latency(job: Job, folder: Path, report: Report) -> None:
    """A job of its own, so that a suite can give it the GPU to itself."""
    assert job.model and job.engine
    pipeline = Pipeline(job.model, folder, report)
    pipeline.configure(job.options)
    manifest = read_manifest(job.engine)
    machine.start_for_running(manifest, job.options.tensorrt)
    _measure(pipeline, job.engine, manifest, job.options)


def measure_if_wanted(
    pipeline: Pipeline, plan: Path, manifest: Manifest | None, options: Options
) -> None:
    wanted = bool(options.html) if options.latency is None else options.latency
    if wanted and pipeline.report.level == "engine":
        try:
            _measure(pipeline, plan, manifest, options)
        except Error as problem:
            pipeline.report.warn(f"The engine was not timed: {problem}")


def usual_feeds(pipeline: Pipeline) -> Feeds:
    """The first case at the opt shapes. The user's own data comes first."""
    profile = pipeline.report.profile
    return next(
        case.feeds
        for case in pipeline.cases
        if all(
            span.opt == (tuple(case.feeds[n].flat) if span.of_values else case.feeds[n].shape)
            for n, span in profile.items()
        )
    )


def _measure(pipeline: Pipeline, plan: Path, manifest: Manifest | None, options: Options) -> None:
    engine, feeds = machine.load_engine(plan, manifest, options, True), usual_feeds(pipeline)
    taken = {spec.name: feeds[spec.name] for spec in engine.inputs}
    pipeline.report.latency = time_engine(engine, taken, _RUNS)


def time_engine(engine: "Engine", feeds: Feeds, runs: int) -> Latency:
    announce("timing the engine")
    with engine._stopwatch(feeds) as stopwatch:
        return latency_of(stopwatch.times(WARM_UP_RUNS + runs)[WARM_UP_RUNS:], feeds)


def latency_of(times: list[float], feeds: Feeds) -> Latency:
    shapes = {name: array.shape for name, array in feeds.items() if name != RNG_INPUT}
    return Latency(shapes, len(times), *np.percentile(times, (0, 50, 90, 99)).round(4).tolist())
