"""Everything that differs between the two flavours: TensorRT-RTX, and TensorRT 10 or 11."""

import ctypes
import importlib
import importlib.util
import shlex
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import IO, Any

from trtgraft.core.errors import InputError, MachineError, first_line
from trtgraft.core.target import RTX, STANDARD, Kernels, Target
from trtgraft.trt.gpu import CUDA_MAJOR, DRIVER, Gpu, find_gpu

TF32_VARIABLE = "NVIDIA_TF32_OVERRIDE"

_MODULES = {RTX: "tensorrt_rtx", STANDARD: "tensorrt"}
_OLDEST = {RTX: (1, 6), STANDARD: (10, 8)}
_STRATEGIES = {"adaptive": "LAZY", "first": "NONE", "specialised": "EAGER", "timed": "EAGER"}
_LIBRARY_ENTRY_POINTS = ("getCreators", "getPluginCreators")  # the second is deprecated


@dataclass(frozen=True)
class TensorRT:
    """One imported flavour, with its only logger: TensorRT keeps the first that it is given."""

    api: Any
    target: Target
    logger: Any

    def take_errors(self) -> str:
        """Return the errors that TensorRT has logged since the last call, as one line."""
        errors, self.logger.errors = self.logger.errors, []
        # With no GPU, RTX adds a complaint about the driver to unrelated errors.
        relevant = [error for error in errors if find_gpu() or "driver" not in error.lower()]
        gist = [first_line(" ".join(error.split())) for error in dict.fromkeys(relevant or errors)]
        return "; ".join(gist[:3]) or "it gave no reason"


def installed_flavours() -> list[str]:
    return [flavour for flavour, module in _MODULES.items() if importlib.util.find_spec(module)]


def choose_flavour(choice: str) -> str:
    """Resolve `--tensorrt`. `auto` prefers TensorRT if it can be used, which takes a GPU."""
    if choice != "auto":
        return RTX if choice == "rtx" else STANDARD
    installed = installed_flavours()
    if installed == [STANDARD]:
        return STANDARD
    return (
        STANDARD if STANDARD in installed and find_gpu() and not import_problem(STANDARD) else RTX
    )


@cache
def import_problem(flavour: str) -> str | None:
    """Say why an installed flavour is of no use, or return None.

    Another process tries it, so that this one never holds the libraries of both flavours.
    """
    script = f"import sys; sys.path[:] = sys.argv[1:]; import {_MODULES[flavour]} as api\n"
    command = [sys.executable, "-c", f"{script}print(api.__version__)", *map(str, sys.path)]
    trial = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace")
    if trial.returncode:
        reason = trial.stderr.strip().rpartition("\n")[2] or f"status {trial.returncode}"
        return f"{flavour} does not import ({first_line(reason)})"
    target = Target(flavour, trial.stdout.split()[-1])
    return f"{target} is too old" if target.release < _OLDEST[flavour] else None


def _wheel(flavour: str) -> str:
    """Name a flavour's package for the CUDA that is installed. The plain name means CUDA 13."""
    return flavour if CUDA_MAJOR >= 13 else f"{flavour}-cu{CUDA_MAJOR}"


@cache
def import_tensorrt(flavour: str) -> TensorRT:
    oldest = ".".join(map(str, _OLDEST.get(flavour, ())))
    fix = f"Run: pip install '{_wheel(flavour)}>={oldest}'"
    if flavour not in _MODULES:
        raise MachineError("The engine is for a TensorRT flavour that this trtgraft does not know.")
    try:
        api = importlib.import_module(_MODULES[flavour])
    except (ImportError, OSError) as problem:
        raise MachineError(f"Cannot import {flavour} ({first_line(problem)}).", fix) from None
    target = Target(flavour, api.__version__)
    if target.release < _OLDEST[flavour]:
        raise MachineError(f"{target} is too old.", fix)

    class Logger(api.ILogger):  # type: ignore[name-defined,misc]
        def __init__(self) -> None:
            api.ILogger.__init__(self)
            self.errors: list[str] = []
            self.layers = ""  # The last detailed build's list of them.
            self.file: IO[str] | None = None  # It gets every message.

        def log(self, severity: Any, message: str) -> None:
            if file := self.file:
                file.write(f"[{severity.name}] {message}\n")
            if int(severity) <= int(api.ILogger.Severity.ERROR):
                self.errors.append(message)
            elif message.startswith("Layers:"):
                self.layers = message

    logger = Logger()
    api.init_libnvinfer_plugins(logger, "")
    return TensorRT(api, target, logger)


def required_environment(flavour: str, precision: str) -> dict[str, str]:
    """Return the variables needed at build and at run. RTX ignores the TF32 builder flag."""
    return {TF32_VARIABLE: "0"} if flavour == RTX and precision == "fp32" else {}


def polygraphy_for(trt: TensorRT) -> Any:
    """Return Polygraphy's TensorRT backend, which keeps to one flavour in a process."""
    from polygraphy import config
    from polygraphy.logger import G_LOGGER

    G_LOGGER.module_severity = G_LOGGER.CRITICAL
    config.USE_TENSORRT_RTX = trt.target.flavour == RTX
    backend = importlib.import_module("polygraphy.backend.trt")
    importlib.import_module("polygraphy.backend.trt.util").__dict__["TRT_LOGGER"] = trt.logger
    return backend


def can_build(trt: TensorRT) -> bool:
    return trt.target.flavour == RTX or find_gpu() is not None


def check_can_build(trt: TensorRT) -> None:
    if trt.target.flavour != RTX:
        create_builder(trt)


def create_builder(trt: TensorRT) -> Any:
    """Create a builder. TensorRT's starts CUDA, so it needs a GPU and a recent driver."""
    if not can_build(trt):
        raise MachineError(f"{trt.target} builds only on a GPU.", "Use `--tensorrt rtx` here.")
    return _start(trt, "Builder")


def create_runtime(trt: TensorRT) -> Any:
    return _start(trt, "Runtime")


def _start(trt: TensorRT, part: str) -> Any:
    try:
        return getattr(trt.api, part)(trt.logger)
    except TypeError:  # how the bindings report a null pointer
        advice = advice_for(trt.target, gpu) if (gpu := find_gpu()) else "Install it again."
        raise MachineError(
            f"{trt.target} is unusable: its {part.lower()} does not start. The error is: "
            f"{trt.take_errors()}.",
            advice,
        ) from None


def parse_file(trt: TensorRT, parser: Any, path: Path) -> bool:
    """Parse an ONNX file. TensorRT 10 gets the bytes, because its `parse_from_file` can read out of
    bounds when it logs an error in a subgraph.
    """
    if trt.target.flavour == RTX:
        return bool(parser.parse_from_file(str(path)))
    return bool(parser.parse(path.read_bytes(), str(path)))


def load_plugin_library(trt: TensorRT, path: Path) -> None:
    """Load a plugin library, which registers its creators as it loads or when TensorRT asks."""
    library = ctypes.CDLL(str(path), ctypes.RTLD_GLOBAL)
    if trt.target.flavour != RTX and any(hasattr(library, n) for n in _LIBRARY_ENTRY_POINTS):
        trt.api.get_plugin_registry().load_library(str(path))


def compiles_at_load(trt: TensorRT) -> bool:
    """Say whether kernels are compiled at load, as on RTX, and not chosen at build."""
    return trt.target.flavour == RTX


def runtime_config(trt: TensorRT, engine: Any, kernels: Kernels) -> Any:
    """Configure a TensorRT-RTX context. Its own CUDA graphs stay off: see `Replayer`."""
    config, api = engine.create_runtime_config(), trt.api
    strategy = getattr(api.DynamicShapesKernelSpecializationStrategy, _STRATEGIES[kernels])
    config.dynamic_shapes_kernel_specialization_strategy = strategy
    return config


def import_as_built(built_by: Target) -> TensorRT:
    """Import the flavour and release of TensorRT that built an engine. No other can load it."""
    trt = import_tensorrt(built_by.flavour) if built_by.flavour in installed_flavours() else None
    if trt is None or trt.target.release != built_by.release:
        here = f"and this is {trt.target}" if trt else "which is not installed"
        wheel = shlex.quote(f"{_wheel(built_by.flavour)}=={built_by.version}")
        raise InputError(
            f"The engine was built by {built_by}, {here}.",
            f"Convert again, or run: pip install {wheel}",
        )
    return trt


def advice_for(target: Target, gpu: Gpu) -> str:
    """Say how to fix a machine on which `target` cannot run an engine."""
    if gpu.cuda_version < (CUDA_MAJOR, 0):
        other = ", or trtgraft's CUDA 12 dependencies" if gpu.cuda_version >= (12, 0) else ""
        return f"CUDA {CUDA_MAJOR} needs a newer driver. Install {DRIVER}{other}."
    if target.flavour == RTX and gpu.capability == (9, 0) and target.release != (1, 6):
        return f"Release 1.6 runs on this GPU. Run: pip install '{_wheel(RTX)}==1.6.*'"
    if target.flavour == RTX:
        return f"Try TensorRT itself. Run: pip install '{_wheel(STANDARD)}>=10.8'"
    return "Try TensorRT-RTX: add `--tensorrt rtx`."
