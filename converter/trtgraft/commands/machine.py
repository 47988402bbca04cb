"""Start TensorRT in this child process, and see how much evidence the machine can give."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from trtgraft.compiler.gpu_probe import gpu_problem
from trtgraft.core.errors import MachineError
from trtgraft.core.manifest import Manifest
from trtgraft.core.options import Options
from trtgraft.core.progress import announce
from trtgraft.core.report import Report
from trtgraft.trt import flavour
from trtgraft.trt.gpu import find_gpu

if TYPE_CHECKING:
    from trtgraft.runtime.loaded_engine import Engine


def start_for_building(choice: str, precision: str = "tf32") -> flavour.TensorRT:
    chosen = flavour.choose_flavour(choice)
    _adopt(flavour.required_environment(chosen, precision))
    return flavour.import_tensorrt(chosen)


def start_for_running(manifest: Manifest | None, choice: str) -> flavour.TensorRT:
    if manifest is None:
        return flavour.import_tensorrt(flavour.choose_flavour(choice))
    _adopt(manifest.environment)
    return flavour.import_as_built(manifest.target)


def _adopt(environment: dict[str, str]) -> None:
    """An engine runs only as it was built, whatever the caller's shell says."""
    os.environ.pop(flavour.TF32_VARIABLE, None)
    if (value := environment.get(flavour.TF32_VARIABLE)) is not None:
        os.environ[flavour.TF32_VARIABLE] = value


def obstacle_to_running(
    trt: flavour.TensorRT, folder: Path, require: str | None, report: Report
) -> str | None:
    """Why no engine can run here, in a few words. Raises if that is too little evidence."""
    problem, gpu = gpu_problem(trt, folder), find_gpu()
    if problem and require in (None, "engine"):
        raise MachineError(f"{problem}\nOr settle for less with `--require build`.")
    if problem:
        report.warn(problem.replace("\n", " "))
        return "the GPU is unusable"
    if gpu is None and require == "engine":
        raise MachineError(
            "Level `engine` needs an NVIDIA GPU, and there is none. "
            "Use a machine with one, or settle for less with `--require build`."
        )
    report.gpu = gpu.name if gpu else None
    return None if gpu else "no GPU"


def load_engine(
    plan: Path, manifest: Manifest | None, options: Options, for_timing: bool = False
) -> "Engine":
    from trtgraft.runtime.loaded_engine import Engine

    announce("loading the engine")
    return Engine(plan, manifest, options.tensorrt, options.plugins, for_timing)
