"""`validate`: check an existing engine, ours or another tool's."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from trtgraft.commands import latency, machine
from trtgraft.core.errors import InputError, MachineError
from trtgraft.core.interface import TensorSpec
from trtgraft.core.job import Job
from trtgraft.core.manifest import Manifest, read_manifest
from trtgraft.core.options import Options
from trtgraft.core.report import Report
from trtgraft.core.shapes import Profile, ShapeRange
from trtgraft.pipeline import Pipeline
from trtgraft.report.summary import summarise
from trtgraft.trt.flavour import TensorRT


def validate(job: Job, folder: Path, report: Report) -> None:
    assert job.model and job.engine
    options = job.options
    pipeline = Pipeline(job.model, folder, report)
    manifest = read_manifest(job.engine)
    asked = None if options.precision == "auto" else options.precision
    report.precision = asked or (manifest.precision if manifest else "tf32")
    trt = machine.start_for_running(manifest, options.tensorrt)
    report.target = trt.target
    obstacle = machine.obstacle_to_running(trt, folder, options.require or "engine", report)
    if obstacle:
        _without_running(pipeline, trt, manifest, options)
        report.conclude("build")
    else:
        engine = machine.load_engine(job.engine, manifest, options)
        if manifest and manifest.model_sha256 != pipeline.model.sha256:
            report.warn("The engine was built from another model file than this one.")
        ranges = _fixed_shapes(engine.inputs) | engine.profile
        pipeline.configure(_within(options, ranges, engine.inputs, pipeline.model.inputs))
        pipeline.check_engine(engine, manifest)
        report.conclude("engine")
        del engine  # its GPU memory
        latency.measure_if_wanted(pipeline, job.engine, manifest, options)
    report.summary = summarise(report, obstacle)


def _without_running(
    pipeline: Pipeline, trt: TensorRT, manifest: Manifest | None, options: Options
) -> None:
    """The manifest shows that the builder made this plan of this model; check the graph again."""
    if manifest is None:
        raise MachineError("Nothing can be shown of an engine with no manifest without a GPU.")
    if manifest.model_sha256 != pipeline.model.sha256:
        raise InputError(
            "The engine was built from another model file than this one. Convert again."
        )
    options = replace(options, random=manifest.random or "seeded", lower=manifest.lower)
    pipeline.configure(_within(options, manifest.profiles[0], manifest.inputs, manifest.inputs))
    pipeline.check_graph(pipeline.rewrite_for(trt))


def _fixed_shapes(inputs: Iterable[TensorSpec]) -> Profile:
    shapes = {spec.name: spec.static_shape for spec in inputs}
    return {name: ShapeRange(shape, shape, shape) for name, shape in shapes.items() if shape}


def _within(
    options: Options,
    ranges: Profile,
    engine_inputs: Iterable[TensorSpec],
    model_inputs: Iterable[TensorSpec],
) -> Options:
    """Check the engine's own min, opt and max, unless the caller names other shapes."""
    known = [spec.name for spec in model_inputs]
    for name in (spec.name for spec in engine_inputs if spec.name not in known):
        raise InputError(f"The engine takes {name!r} and the model does not. Are they a pair?")
    flags = (options.shapes, options.min_shapes, options.opt_shapes, options.max_shapes)
    if options.dims or any(flags):
        return options
    return replace(
        options,
        min_shapes={name: span.min for name, span in ranges.items()},
        opt_shapes={name: span.opt for name, span in ranges.items()},
        max_shapes={name: span.max for name, span in ranges.items()},
    )
