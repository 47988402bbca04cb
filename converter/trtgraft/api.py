"""The Python interface. Heavy libraries load only when a call needs them."""

import os
import tempfile
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from trtgraft.core.errors import Error, InputError
from trtgraft.core.files import check_destinations
from trtgraft.core.job import Job
from trtgraft.core.manifest import read_manifest
from trtgraft.core.options import Keywords, Options, StrPath, path_of
from trtgraft.core.report import Decision, Report
from trtgraft.report.advice import point_to_diagnose
from trtgraft.report.files import write_reports
from trtgraft.worker.parent import run_in_child

if TYPE_CHECKING:
    import onnx

    from trtgraft.engine.runner import Engine


@dataclass(frozen=True)
class RewriteResult:
    model: "onnx.ModelProto"
    decisions: list[Decision]
    report: Report


def convert(
    model: "StrPath | onnx.ModelProto", output: StrPath | None = None, **options: Unpack[Keywords]
) -> Report:
    """Rewrite, build and validate; write the plan to `output` and its manifest beside it.

    Outputs that differ give a report whose `passed` is False. Any other failure raises `Error`.
    """
    parsed = Options.parse(options)
    if output is None and not isinstance(model, str | os.PathLike):
        raise InputError("A model in memory has no name to give its engine. Pass `output`.")
    with work_folder() as folder:
        source = _model_path(model, folder)
        plan = default_plan(source) if output is None else Path(path_of(output, "output"))
        return _raising(Job("convert", parsed, source, output=plan), folder)


def rewrite(
    model: "StrPath | onnx.ModelProto", output: StrPath | None = None, **options: Unpack[Keywords]
) -> RewriteResult:
    """Rewrite and check the graph. The result holds the model even if `report.passed` is False."""
    import onnx

    parsed = Options.parse(options)
    with work_folder() as folder:
        scratch = folder / "result.onnx"
        job = Job("rewrite", parsed, _model_path(model, folder), scratch=scratch)
        if output is not None:
            job = replace(job, output=Path(path_of(output, "output")))
        report = _raising(job, folder)
        return RewriteResult(onnx.load(scratch), report.decisions, report)


def load(
    engine: StrPath, *, tensorrt: str = "auto", plugins: StrPath | Sequence[StrPath] = ()
) -> "Engine":
    """Load an engine in this process, and register our plugins if it has any.

    `tensorrt` names the flavour for a plan with no manifest; `plugins`, those that are not ours.
    """
    plan = Path(path_of(engine, "engine"))
    manifest, options = (
        read_manifest(plan),
        Options.parse({"tensorrt": tensorrt, "plugins": plugins}),
    )
    from trtgraft.engine.runner import Engine

    return Engine(plan, manifest, options.tensorrt, options.plugins)


def default_plan(model: Path) -> Path:
    return model.parent / f"{model.stem}.engine"


@contextmanager
def work_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="trtgraft-") as name:
        yield Path(name)


def perform(
    job: Job, folder: Path, stop: threading.Event | None = None
) -> tuple[Report, Error | None]:
    """Do a job, and write its reports whether or not it was refused."""
    check_destinations(job.destinations, job.sources)
    spare_weights(job.options.report_files.values(), [job.model, job.against])
    subject = job.model or job.engine
    name = "MODEL" if subject and subject.parent == folder else str(subject or "")
    report, refusal = run_in_child(job, folder, Report(job.command, name), stop)
    if refusal:
        report.refuse(refusal)
    point_to_diagnose(report, job)
    write_reports(report, job.options.report_files)
    return report, refusal


def spare_weights(reports: Iterable[Path], models: Iterable[Path | None]) -> None:
    """Reports are written even after a refusal, so the child's own check comes too late."""
    if existing := [path for path in reports if path.is_file()]:
        from trtgraft.graph.load import data_files

        weights: set[Path] = set()
        for model in filter(None, models):
            with suppress(Error):  # the job says what is wrong with it
                weights |= data_files(model)
        check_destinations(existing, weights)


def _raising(job: Job, folder: Path) -> Report:
    report, refusal = perform(job, folder)
    if refusal:
        raise refusal
    return report


def _model_path(model: "StrPath | onnx.ModelProto", folder: Path) -> Path:
    if isinstance(model, str | os.PathLike):
        return Path(model)
    import onnx
    from google.protobuf.message import EncodeError

    if not isinstance(model, onnx.ModelProto):
        raise InputError(
            f"The model must be a path or an onnx.ModelProto, not a {type(model).__name__}."
        )
    try:
        data = model.SerializeToString()
    except (EncodeError, ValueError):
        raise InputError(
            "A model over 2 GB must be saved with external data. Pass its path."
        ) from None
    path = folder / "model.onnx"
    path.write_bytes(data)
    return path
