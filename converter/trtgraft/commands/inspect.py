"""`inspect`: a model's blockers and decisions, or what an engine is and needs."""

from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from trtgraft.commands.account import record
from trtgraft.commands.request import open_model, read_request
from trtgraft.commands.run import open_engine
from trtgraft.compiler.build import fused_layers
from trtgraft.compiler.evaluate import Bench, Evaluation, evaluate
from trtgraft.compiler.toolchain import Toolchain, start_for_building, toolchain_for
from trtgraft.compiler.workload import Workload
from trtgraft.core.errors import Error, InputError, first_line
from trtgraft.core.interface import TensorSpec
from trtgraft.core.job import Job
from trtgraft.core.manifest import read_manifest
from trtgraft.core.precision import HALF_TYPES, Types
from trtgraft.core.process import Worker
from trtgraft.core.profile_sets import union
from trtgraft.core.report import Report
from trtgraft.core.speed import Layer
from trtgraft.trt.gpu import require_gpu


def inspect(job: Job, folder: Path, report: Report) -> None:
    if job.engine:
        _inspect_engine(job.engine, job, folder, report)
        return
    model = open_model(job.model, folder)
    _list_interface(report, model.inputs, model.outputs)
    workload, recipe = read_request(model, job.options, report, needs_ranges=False)
    if recipe.precision == "auto":
        raise InputError("`inspect` does not search.", "Name a precision, or give --replay.")
    trt = start_for_building(job.options.tensorrt, recipe.precision)
    toolchain = toolchain_for(trt, model, recipe)
    report.precision = report.precision if job.options.precision or job.options.replay else None
    record(
        report,
        result := evaluate(workload, recipe, Bench(toolchain, builds=False, validates=False)),
    )
    report.summary = "no blockers: TensorRT parses the graph; nothing was built or checked"
    if not workload.profiles:
        report.hints.append("to see what TensorRT fuses, give shapes or --inputs")
    elif result.program and (layers := listed_layers(workload, result, toolchain, report)):
        report.layers = layers
        report.summary = f"no blockers: TensorRT builds {len(layers)} layers; nothing was checked"


def listed_layers(
    workload: Workload, result: Evaluation, toolchain: Toolchain, report: Report
) -> list[Layer]:
    """Build in another process, since a builder that fails or crashes only costs this list."""
    try:
        with closing(Worker(workload.model.folder)) as worker:
            return worker.call(fused_layers, workload, result.program, result.recipe, toolchain)
    except Error as problem:
        report.warn(f"It is not known what fused: {first_line(problem)}")
        return []


def _inspect_engine(plan: Path, job: Job, folder: Path, report: Report) -> None:
    manifest = read_manifest(plan)
    report.details["size"] = f"{plan.stat().st_size / 2**20:.1f} MiB"
    if manifest is None:
        require_gpu(f"{plan} has no manifest, and reading the plan itself")
        engine = open_engine(job, None, folder, report)
        _list_interface(report, engine.inputs, engine.outputs)
        report.profile, report.profiles = union(engine.profiles), list(engine.profiles)
        report.summary = "an engine with no manifest; it loads on this machine"
        return
    _list_interface(report, manifest.inputs, manifest.outputs)
    if manifest.verdict:
        report.details["verdict"] = " at level ".join(
            filter(None, (manifest.verdict, manifest.level))
        )
    if entries := manifest.recipe.builder.entries:
        report.details["builder"] = ", ".join(entries)
    report.details["model sha256"] = manifest.model_sha256
    report.target, report.precision = manifest.target, manifest.precision
    if (choice := manifest.recipe.choice) and manifest.precision in HALF_TYPES:
        report.types = Types({}, {}, choice.kept, choice.masks)
        report.types = replace(report.types, quantisation=manifest.recipe.quantisation)
    report.profile, report.profiles = union(manifest.profiles), list(manifest.profiles)
    report.interface_changes = list(manifest.interface_changes)
    report.summary = manifest.description


def _list_interface(
    report: Report, inputs: Iterable[TensorSpec], outputs: Iterable[TensorSpec]
) -> None:
    report.details.update({f"input {spec.name}": spec.type_text for spec in inputs})
    report.details.update({f"output {spec.name}": spec.type_text for spec in outputs})
