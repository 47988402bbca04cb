"""`export-triton`: put an engine into a Triton model repository."""

from importlib.resources import files
from pathlib import Path

from trtgraft.commands.request import require_plugins
from trtgraft.core.errors import InputError
from trtgraft.core.files import check_destinations, locked, replacing
from trtgraft.core.interface import OVERFLOW_OUTPUT, RNG_INPUT
from trtgraft.core.job import Job
from trtgraft.core.manifest import manifest_path, publish_engine, read_manifest, read_plan
from trtgraft.core.report import FAILED, INCONCLUSIVE, Report
from trtgraft.triton.config import python_config, tensorrt_config, why_python

_DUTIES = {
    RNG_INPUT: f"Each client must send {RNG_INPUT}, and change it to draw new noise.",
    OVERFLOW_OUTPUT: f"Each client must check that {OVERFLOW_OUTPUT} is 0 in every answer.",
}


def export_triton(job: Job, folder: Path, report: Report) -> None:
    assert job.engine and job.output
    if (manifest := read_manifest(job.engine)) is None:
        raise InputError(
            f"{job.engine} has no manifest to write a config from.",
            "Make it with `trtgraft convert`.",
        )
    name = job.engine.stem if job.served_name is None else job.served_name
    if not name or name.startswith(".") or {*name} & {*"/\\:"} or not name.isprintable():
        raise InputError(f"{name!r} cannot name a model's folder.", "Give another with --name.")
    if manifest.verdict in (FAILED, INCONCLUSIVE):
        report.warn(f"The verdict was `{manifest.verdict}` when this engine was converted.")
    home = job.output / name
    plan, reason = home / "1" / "model.plan", why_python(manifest)
    if reason or job.python_backend:
        if manifest.plugin_sources:
            require_plugins(manifest.recipe, job.options)
        texts = {
            plan.with_name("model.py"): (files("trtgraft.triton") / "model.py").read_text("utf-8"),
            home / "config.pbtxt": python_config(name, manifest, list(job.options.plugins)),
        }
        backend = f"Python backend{f', since {reason}' if reason else ''}"
        needs = f"trtgraft and {manifest.target} in its Python"
    else:
        texts = {home / "config.pbtxt": tensorrt_config(name, manifest)}
        backend, needs = "TensorRT backend", str(manifest.target)
        added = (change.tensor for change in manifest.interface_changes if change.kind == "added")
        report.warn(*(f"{_DUTIES[tensor]} With --python, the server does it." for tensor in added))

    written = [plan, manifest_path(plan), *texts]
    check_destinations(written, job.sources)
    (copy := folder / plan.name).write_bytes(read_plan(job.engine, manifest))
    with locked(home / "config.pbtxt"):  # Two exports must not mix a plan with another's config.
        publish_engine(copy, manifest, plan, like=None if plan.exists() else job.engine)
        for path, text in texts.items():
            with replacing(path) as draft:
                draft.write_text(text, encoding="utf-8")
    report.target, report.written = manifest.target, list(map(str, written))
    report.summary = f"for Triton's {backend}; the server needs {needs}"
