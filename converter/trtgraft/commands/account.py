"""Write an evaluation into the report. No build is ever steered by what the report holds."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from trtgraft.compiler.device import Device
from trtgraft.compiler.evaluate import Evaluation
from trtgraft.compiler.gpu_probe import gpu_problem
from trtgraft.core.errors import MachineError
from trtgraft.core.precision import Types
from trtgraft.core.report import FAILED, Report, least_cosine, worst_error
from trtgraft.report.summary import summarise
from trtgraft.rewrites.precision.cast import count_types
from trtgraft.trt.flavour import TensorRT
from trtgraft.trt.gpu import find_gpu
from trtgraft.tuning.outcome import Outcome


def find_device(
    trt: TensorRT, folder: Path, require: str | None, report: Report
) -> tuple[Device | None, str | None]:
    """Return the device that runs engines here, or else a few words on why there is none."""
    problem, gpu = gpu_problem(trt, folder), find_gpu()
    if problem and require in (None, "engine"):
        raise MachineError(f"{problem}\n", "Or settle for less with `--require build`.")
    if problem:
        report.warn(problem.replace("\n", " "))
        return None, "the GPU is unusable"
    if gpu is None and require == "engine":
        raise MachineError(
            "Level `engine` needs an NVIDIA GPU, and there is none.",
            "Use a machine with one, or settle for less with `--require build`.",
        )
    report.gpu = gpu.name if gpu else None
    return (Device(), None) if gpu else (None, "no GPU")


def record(report: Report, result: Evaluation) -> None:
    """Copy all that was reached into the report, and then raise the failure, if there is one."""
    if program := result.program:
        report.target, report.passes = program.target, list(program.passes)
        report.decisions = list(program.decisions)
        report.interface_changes = list(program.interface_changes)
        report.warn(*program.warnings)
        report.hints += program.hints
    if result.artifact and (manifest := result.artifact.manifest):
        report.profiles = list(manifest.profiles)
        report.cached = result.artifact.cached
        report.interface_changes = list(manifest.interface_changes)
    report.precision = report.precision and result.recipe.precision
    report.checks = list(result.checks)
    report.latency, report.coverage = result.latency, result.coverage
    report.warn(*result.warnings)
    report.hints += result.hints
    if result.failure:
        raise result.failure
    if result.level:
        report.conclude(result.level, result.verdict)


def record_types(report: Report, outcome: Outcome) -> None:
    """Say which nodes and weights are in each type, and what that costs and gains."""
    result = outcome.best
    if result.program is None or (result.program is result.lowered and result.verdict == FAILED):
        return
    emulated = result.at("emulation")
    types = Types(*count_types(result.program.model), trials=outcome.trials)
    if choice := result.recipe.choice:
        types = replace(types, kept=choice.kept, masks=choice.masks)
    checks = result.at("engine") or emulated
    if plan := result.recipe.quantisation:
        cosine = least_cosine(check for check in checks if check.held_out and not check.generated)
        types = replace(types, quantisation=plan, held_out_cosine=cosine)
    error = worst_error(checks)
    report.types = replace(types, error=error, estimated=bool(emulated), speed_up=outcome.speed_up)


def summary_of(
    report: Report, result: Evaluation, obstacle: str | None = None, remarks: Iterable[str] = ()
) -> str:
    narrows = bool(result.program and result.program.narrows_float64)
    remarks = [*["it computes in float64, which TensorRT lacks"] * narrows, *remarks]
    return summarise(report, obstacle, remarks)
