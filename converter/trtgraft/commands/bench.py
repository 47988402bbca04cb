"""`bench`: an engine's latency and throughput, also as a CUDA graph, beside ONNX Runtime's."""

import time
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import onnxruntime

from trtgraft.commands.decoding_speed import time_decoding
from trtgraft.commands.inspect import listed_layers
from trtgraft.commands.request import read_request
from trtgraft.commands.run import open_engine
from trtgraft.compiler.decoder import samples_for
from trtgraft.compiler.device import WARM_UP_RUNS, latency_of
from trtgraft.compiler.evaluate import Bench, evaluate
from trtgraft.compiler.toolchain import start_for_running, toolchain_for
from trtgraft.core.arrays import Feeds, check_names, conform, is_float
from trtgraft.core.errors import InputError, first_line
from trtgraft.core.interface import RNG_INPUT
from trtgraft.core.job import Job
from trtgraft.core.manifest import Manifest, read_manifest
from trtgraft.core.options import Options
from trtgraft.core.profile import resolve_profile
from trtgraft.core.progress import announce
from trtgraft.core.report import Report, Timing
from trtgraft.core.shapes import ShapeRange, format_shape
from trtgraft.core.speed import Layer
from trtgraft.graph.io.load import Model, load_model
from trtgraft.graph.ort import ORT_IR_VERSION, open_session
from trtgraft.validate.oracle import ORT

if TYPE_CHECKING:
    from trtgraft.runtime.loaded_engine import Engine

_ORT_SECONDS = 5.0  # after which it stops short of --runs


def bench(job: Job, folder: Path, report: Report) -> None:
    assert job.engine
    manifest = read_manifest(job.engine)
    model = _model_of(job, manifest, folder)
    engine = open_engine(job, manifest, folder, report, kernels="timed")
    samples, warnings = samples_for(engine.inputs, engine._state, job.options, folder)
    report.warn(*warnings)
    feeds = samples[0].feeds if samples else _filler(engine, job)
    _time_engine(engine, feeds, job.runs, report)
    report.latency = times = report.timings[0].latency
    report.details.update({f"input {name}": format_shape(a.shape) for name, a in feeds.items()})
    report.details.update({f"{n} ms": getattr(times, n) for n in ("min", "median", "p90", "p99")})
    report.summary = f"median {times.median:.4g} ms of GPU time over {job.runs} runs"
    if manifest and manifest.state and manifest.state.tokens:
        time_decoding(engine, manifest.state, feeds, job.runs, report)
    if job.layers:
        report.layers = _timed_layers(engine, feeds, job, manifest, model, report)
    if manifest and manifest.recipe.kv_cache:  # The model does not take these inputs.
        return
    if model is None:
        report.hints.append(f"to time {ORT} too, name the engine's model with --model")
        return
    try:
        report.timings.append(time_onnx_runtime(model, feeds, job.runs))
    except Exception as problem:  # ONNX Runtime's errors share no narrower base
        report.warn(f"{ORT} was not timed: {first_line(problem)}")


def _model_of(job: Job, manifest: Manifest | None, folder: Path) -> Model | None:
    """The one that was named, or else the one beside the engine if it is the engine's own."""
    assert job.engine
    beside = job.engine.with_suffix(".onnx")
    if job.model:
        model = load_model(job.model, folder)
        if manifest and manifest.model_sha256 != model.sha256:
            raise InputError(f"{job.engine} was not built from {job.model}.", "Name its own model.")
        return model
    if manifest is None or not beside.is_file():
        return None
    try:
        model = load_model(beside, folder)
    except InputError:
        return None
    return model if model.sha256 == manifest.model_sha256 else None


def _time_engine(engine: "Engine", feeds: Feeds, runs: int, report: Report) -> None:
    from trtgraft.runtime.cuda_graph import CaptureError

    announce("timing the engine")
    for runner, as_graph in (("TensorRT", False), ("TensorRT, CUDA graph", True)):
        try:
            with engine._stopwatch(feeds, as_graph) as stopwatch:
                times = stopwatch.times(WARM_UP_RUNS + runs)[WARM_UP_RUNS:]
                rate = stopwatch.runs_per_second(runs)
        except CaptureError:
            report.warn(
                "The engine cannot be a CUDA graph: it waits for the GPU part way, as for a loop, "
                "a branch, a size computed from data or a stage on the CPU."
            )
        else:
            report.timings.append(Timing(runner, latency_of(times, feeds), round(rate, 1)))


def _timed_layers(
    engine: "Engine",
    feeds: Feeds,
    job: Job,
    manifest: Manifest | None,
    model: Model | None,
    report: Report,
) -> list[Layer]:
    """Time the engine's layers. A plan holds only their names, so its recipe gives their nodes."""
    announce("timing each layer")
    times, known = engine._layer_times(feeds, job.runs), {}
    if model and manifest:
        replay = Options(replay=str(job.engine), plugins=job.options.plugins)
        workload, recipe = read_request(model, replay, Report("bench", report.model))
        toolchain = toolchain_for(start_for_running(manifest, replay.tensorrt), model, recipe)
        result = evaluate(workload, recipe, Bench(toolchain, builds=False, validates=False))
        layers = [] if result.failure else listed_layers(workload, result, toolchain, report)
        known = {layer.name: layer for layer in layers}
    else:
        report.hints.append("to trace the layers to nodes, name the engine's model with --model")
    return [replace(known.get(name, Layer(name)), ms=ms) for name, ms in times.items() if ms]


def time_onnx_runtime(model: Model, feeds: Feeds, runs: int) -> Timing:
    """By the wall clock, with its default threads and optimisations."""
    announce(f"timing {ORT}")
    check_names(feeds.keys() - {RNG_INPUT}, model.inputs)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    model.proto.ir_version = min(model.proto.ir_version, ORT_IR_VERSION)
    session = open_session(model.proto, model.folder, options)
    feeds = {spec.name: conform(feeds[spec.name], spec) for spec in model.inputs}
    session.run(None, feeds)
    times: list[float] = []
    started = time.perf_counter()
    while len(times) < runs and (now := time.perf_counter()) - started < _ORT_SECONDS:
        session.run(None, feeds)
        times.append((time.perf_counter() - now) * 1000)
    rate = round(1000 * len(times) / sum(times), 1)
    return Timing(f"{ORT}, CPU", latency_of(times, feeds), rate)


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
