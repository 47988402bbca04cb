"""`run` and `bench`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from trtgraft.core.arrays import Array, Feeds, is_float
from trtgraft.core.errors import InputError, MachineError
from trtgraft.core.files import check_destinations
from trtgraft.core.job import Job
from trtgraft.core.manifest import read_manifest
from trtgraft.core.npz import save_arrays
from trtgraft.core.profile import resolve_profile
from trtgraft.core.progress import announce
from trtgraft.core.report import Report
from trtgraft.core.shapes import ShapeRange, format_shape
from trtgraft.engine.gpu import require_gpu
from trtgraft.engine.probe import gpu_problem
from trtgraft.jobs import latency, machine
from trtgraft.validate.data import read_samples

if TYPE_CHECKING:
    from trtgraft.engine.runner import Engine


def run(job: Job, folder: Path, report: Report) -> None:
    engine = _open(job, folder, report)
    if engine.inputs and not job.options.inputs:
        raise InputError("`run` needs data. Give it with --inputs.")
    samples = read_samples(job.options.inputs or [{}], engine.inputs)
    paths = _output_paths(job.output, len(samples))
    check_destinations(paths, [Path(s) for s in job.options.inputs if isinstance(s, str)])
    for index, (label, feeds) in enumerate(samples):
        announce("running the engine", label)
        outputs = engine.run(feeds, job.rng and (job.rng[0], job.rng[1] + index))
        report.details.update({f"{label}: {name}": _describe(a) for name, a in outputs.items()})
        if engine.last_rng:
            report.details[f"{label}: replay with"] = "--rng={},{}".format(*engine.last_rng)
        if paths:
            save_arrays(outputs, paths[index])
            report.written.append(str(paths[index]))
    report.summary = f"ran on {len(samples)} set(s) of inputs; nothing was compared"


def bench(job: Job, folder: Path, report: Report) -> None:
    engine = _open(job, folder, report, for_timing=True)
    samples = read_samples(job.options.inputs, engine.inputs)
    feeds = samples[0][1] if samples else _filler(engine, job)
    report.latency = times = latency.time_engine(engine, feeds, job.runs)
    report.details.update({f"input {name}": format_shape(a.shape) for name, a in feeds.items()})
    report.details.update({f"{n} ms": getattr(times, n) for n in ("min", "median", "p90", "p99")})
    report.summary = f"median {times.median:.4g} ms of GPU time over {job.runs} runs"


def _open(job: Job, folder: Path, report: Report, for_timing: bool = False) -> "Engine":
    assert job.engine
    manifest = read_manifest(job.engine)
    report.gpu = require_gpu("Running an engine").name
    trt = machine.start_for_running(manifest, job.options.tensorrt)
    report.target, report.precision = trt.target, manifest.precision if manifest else None
    try:
        return machine.load_engine(job.engine, manifest, job.options, for_timing)
    except InputError:
        if problem := gpu_problem(trt, folder):
            raise MachineError(problem) from None
        raise


def _filler(engine: "Engine", job: Job) -> Feeds:
    """Data for timing, at the opt shapes unless the options name others. Zero is a valid index."""
    random, options, usual = np.random.default_rng(0), job.options, engine.profile
    by_value = [name for name, span in usual.items() if span.of_values]
    unnamed = {
        spec.name: usual[spec.name].opt
        for spec in engine.inputs
        if spec.name in usual and options.dims.keys().isdisjoint(spec.shape or ())
    }
    shapes = options.shapes if "*" in options.shapes else unnamed | options.shapes
    command = "trtgraft bench ENGINE"
    wanted = resolve_profile(engine.inputs, by_value, replace(options, shapes=shapes), [], command)
    feeds = {}
    for spec in engine.inputs:
        span: ShapeRange | None = wanted.get(spec.name)
        shape = span.opt if span and not span.of_values else spec.static_shape or ()
        if span and span.of_values:
            values = np.reshape(span.opt, shape)
        else:
            values = random.uniform(-1, 1, shape) * is_float(np.dtype(spec.dtype))
        feeds[spec.name] = np.asarray(values).astype(spec.dtype)
    return feeds


def _output_paths(output: Path | None, count: int) -> list[Path]:
    if output is None or count == 1:
        return [output] if output else []
    return [output.with_stem(f"{output.stem}_{index}") for index in range(count)]


def _describe(array: Array) -> str:
    text = f"{array.dtype} {format_shape(array.shape)}"
    return (
        f"{text}, from {float(array.min()):.4g} to {float(array.max()):.4g}" if array.size else text
    )
