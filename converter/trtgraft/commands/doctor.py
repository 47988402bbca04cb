"""`doctor`: what this machine can do, and the fix for each thing that it cannot."""

import importlib
import os
import platform
from pathlib import Path

import onnx
import onnxruntime

from trtgraft.compiler.gpu_probe import build_probe, gpu_problem
from trtgraft.compiler.toolchain import start_for_building
from trtgraft.core.errors import Error, MachineError
from trtgraft.core.job import Job
from trtgraft.core.report import Report
from trtgraft.core.version import __version__
from trtgraft.trt.flavour import TF32_VARIABLE, import_problem, installed_flavours
from trtgraft.trt.gpu import CUDA_MAJOR, find_gpu


def doctor(job: Job, folder: Path, report: Report) -> None:
    gpu = find_gpu()
    report.details |= {
        "trtgraft": f"{__version__} on Python {platform.python_version()}",
        "reference": f"ONNX Runtime {onnxruntime.__version__}, onnx {onnx.__version__}",
        "installed": ", ".join(installed_flavours()) or "no TensorRT",
        "CUDA packages": f"for CUDA {CUDA_MAJOR}",
        "GPU": str(gpu or "none"),
    }
    if TF32_VARIABLE in os.environ:
        report.warn(
            f"{TF32_VARIABLE} is set, so `trtgraft.load` refuses TF32 engines. "
            "Set it only for programs that run strict FP32 engines."
        )
    installed = installed_flavours()
    for fault in filter(None, map(import_problem, installed if len(installed) > 1 else ())):
        report.warn(f"{fault}. Upgrade or uninstall it.")
    importlib.import_module("trtgraft.runtime.cuda_core")  # It refuses if no engine could load.
    trt = start_for_building(job.options.tensorrt)
    report.target = trt.target
    if problem := gpu_problem(trt, folder):
        raise MachineError(problem)
    if gpu:
        report.level = "engine"
        report.summary = "this machine builds and runs engines: level engine"
        return
    try:
        build_probe(trt, folder)
    except Error as failure:
        raise MachineError(
            f"{trt.target} cannot build here. {failure.cause}", failure.remedy
        ) from None
    report.level = "build"
    report.summary = "this machine builds engines: level build; running them needs an NVIDIA GPU"
