"""Can this TensorRT run an engine on this machine's GPU? Only trying tells."""

from pathlib import Path

import numpy as np
import onnx

from trtgraft.core.errors import Error
from trtgraft.core.progress import announce, listening
from trtgraft.engine.build import Network
from trtgraft.trt.flavour import TensorRT, advice_for
from trtgraft.trt.gpu import driver_problem, find_gpu

_MODEL = """<ir_version: 8, opset_import: ["" : 17]>
probe (float[2] x) => (float[2] y) { y = Neg(x) }"""


def build_probe(trt: TensorRT, folder: Path) -> Path:
    plan = folder / "probe.engine"
    with listening(lambda step, detail: None):
        Network(trt, onnx.parser.parse_model(_MODEL), folder).build([{}], "tf32", plan)
    return plan


def gpu_problem(trt: TensorRT, folder: Path) -> str | None:
    """Why the GPU is unusable, and the fix. None if it works, or if there is none."""
    gpu = find_gpu()
    if gpu is None:
        return driver_problem()
    from trtgraft.runtime.executor import Executor

    announce("trying the GPU")
    try:
        y = Executor(trt, build_probe(trt, folder)).run({"x": np.array([1, -2])})["y"]
    except Error as problem:
        reason = problem.cause.rstrip(".")
    else:
        if y.tolist() == [-1, 2]:
            return None
        reason = "a one-node engine gave a wrong answer"
    return f"{trt.target} cannot use this {gpu.name}: {reason}.\n{advice_for(trt.target, gpu)}"
