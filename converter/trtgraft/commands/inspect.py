"""`inspect`: a model's blockers and decisions, or what an engine is and needs."""

from collections.abc import Iterable
from pathlib import Path

from trtgraft.commands import machine
from trtgraft.core.interface import TensorSpec
from trtgraft.core.job import Job
from trtgraft.core.manifest import read_manifest
from trtgraft.core.options import Options
from trtgraft.core.precision import Types
from trtgraft.core.report import Report
from trtgraft.pipeline import Pipeline
from trtgraft.trt.gpu import require_gpu


def inspect(job: Job, folder: Path, report: Report) -> None:
    if job.engine:
        _inspect_engine(job.engine, job.options, report)
        return
    assert job.model
    pipeline = Pipeline(job.model, folder, report)
    _list_interface(report, pipeline.model.inputs, pipeline.model.outputs)
    pipeline.configure(job.options, needs_ranges=False)
    trt = machine.start_for_building(job.options.tensorrt)
    pipeline.parse(trt, pipeline.rewrite_for(trt))
    pipeline.stop_at_blockers()
    report.summary = (
        "no blockers: TensorRT parses the rewritten graph; nothing was built or checked"
    )


def _inspect_engine(plan: Path, options: Options, report: Report) -> None:
    manifest = read_manifest(plan)
    report.details["size"] = f"{plan.stat().st_size / 2**20:.1f} MiB"
    if manifest is None:
        require_gpu(f"{plan} has no manifest, and reading the plan itself")
        engine = machine.load_engine(plan, None, options)
        _list_interface(report, engine.inputs, engine.outputs)
        report.profile = engine.profile
        report.summary = "an engine with no manifest; it loads on this machine"
        return
    _list_interface(report, manifest.inputs, manifest.outputs)
    report.details["model sha256"] = manifest.model_sha256
    report.target, report.precision = manifest.target, manifest.precision
    report.types = Types({}, {}, choice.kept, choice.masks) if (choice := manifest.choice) else None
    report.profile = manifest.profiles[0]
    report.interface_changes = list(manifest.interface_changes)
    report.summary = manifest.description


def _list_interface(
    report: Report, inputs: Iterable[TensorSpec], outputs: Iterable[TensorSpec]
) -> None:
    report.details.update({f"input {spec.name}": spec.type_text for spec in inputs})
    report.details.update({f"output {spec.name}": spec.type_text for spec in outputs})
