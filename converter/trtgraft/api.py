"""The Python interface. Heavy libraries load only when a call needs them."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from trtgraft.core.errors import InputError
from trtgraft.core.job import Job
from trtgraft.core.manifest import ReplacedError, read_manifest
from trtgraft.core.options import Keywords, Options, StrPath, path_of
from trtgraft.core.report import Decision, Report
from trtgraft.worker import perform, work_folder

if TYPE_CHECKING:
    import onnx

    from trtgraft.runtime.loaded_engine import Engine


@dataclass(frozen=True)
class RewriteResult:
    """What `rewrite` returns: the rewritten model, and the account of it."""

    model: "onnx.ModelProto"
    decisions: list[Decision]
    report: Report


def convert(
    model: "StrPath | onnx.ModelProto", output: StrPath | None = None, **options: Unpack[Keywords]
) -> Report:
    """Rewrite, build and validate; write the plan to `output` and its manifest beside it.

    Outputs that differ give a report whose `passed` is False. Any other failure raises `Error`.
    """
    return _to_engine("convert", model, output, Options.parse(options))


def tune(
    model: "StrPath | onnx.ModelProto", output: StrPath | None = None, **options: Unpack[Keywords]
) -> Report:
    """Search on the GPU for the fastest engine that passes, and write it as `convert` does."""
    return _to_engine("tune", model, output, Options.parse(options))


def _to_engine(
    command: str, model: "StrPath | onnx.ModelProto", output: StrPath | None, options: Options
) -> Report:
    if output is None and not isinstance(model, str | os.PathLike):
        raise InputError("A model in memory has no name to give its engine.", "Pass `output`.")
    with work_folder() as folder:
        source = _model_path(model, folder)
        plan = default_plan(source) if output is None else Path(path_of(output, "output"))
        return _perform_or_raise(Job(command, options, source, output=plan), folder)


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
        report = _perform_or_raise(job, folder)
        return RewriteResult(onnx.load(scratch), report.decisions, report)


def load(
    engine: StrPath, *, tensorrt: str = "auto", plugins: StrPath | Sequence[StrPath] = ()
) -> "Engine":
    """Load an engine in this process, and register our plugins if it has any.

    `tensorrt` names the flavour for a plan with no manifest; `plugins`, those that are not ours.
    """
    plan = Path(path_of(engine, "engine"))
    manifest = read_manifest(plan)
    options = Options.parse({"tensorrt": tensorrt, "plugins": plugins})
    from trtgraft.runtime.loaded_engine import Engine
    from trtgraft.trt.kernel_caches import keeping_caches, users_folder

    with keeping_caches(users_folder()):
        try:
            return Engine(plan, manifest, options.tensorrt, options.plugins)
        except ReplacedError:  # A conversion has just finished, so load its engine.
            return Engine(plan, read_manifest(plan), options.tensorrt, options.plugins)


def default_plan(model: Path) -> Path:
    return model.parent / f"{model.stem}.engine"


def _perform_or_raise(job: Job, folder: Path) -> Report:
    report, refusal = perform(job, folder)
    if refusal:
        raise refusal
    return report


def _model_path(model: "StrPath | onnx.ModelProto", folder: Path) -> Path:
    if isinstance(model, str | os.PathLike):
        return Path(path_of(model, "model"))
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
            "A model over 2 GB must be saved with external data.", "Pass its path."
        ) from None
    path = folder / "model.onnx"
    path.write_bytes(data)
    return path
