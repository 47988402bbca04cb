"""How rewriting grows with nodes and with weights: python -m benchmarks.scale [nodes|weights]

Each case has a new process. Times are CPU seconds, since the machine may have other work.
"""

import multiprocessing
import random
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from trtgraft.commands.request import read_request
from trtgraft.compiler.compile import lower
from trtgraft.compiler.toolchain import toolchain_for
from trtgraft.core.options import Options
from trtgraft.core.report import Report
from trtgraft.core.target import RTX
from trtgraft.graph.io.load import load_model
from trtgraft.trt.flavour import import_tensorrt

WIDTH, LAYERS = 5000, 24  # 2.4 GB of FP32
HEADER = '<ir_version: 8, opset_import: ["" : 17]> model'


def long_model(count: int, order: str) -> onnx.ModelProto:
    """A chain in which one constant has many readers, and one node in 100 must be rewritten."""
    block = ["Add({}, one)", "LeakyRelu({})", "Transpose({})", "Tanh({})", "Transpose({})"] * 20
    block[3] = "CumSum({}, axis)"
    lines = [f"t{i + 1} = {block[i % len(block)].format(f't{i}')}" for i in range(count)]
    if order == "shuffled":
        random.Random(0).shuffle(lines)
    return onnx.parser.parse_model(
        f"{HEADER} (float[n,8] t0) => (float[n,8] t{count}) <float one = {{1}}, int64 axis = {{0}}>"
        f"{{ {' '.join(lines)} }}"
    )


def write_heavy_model(path: Path) -> None:
    layers = (f"p{i} = MatMul(t{i}, w{i}) t{i + 1} = LeakyRelu(p{i})" for i in range(LAYERS))
    model = onnx.parser.parse_model(
        f"{HEADER} (float[1,{WIDTH}] t0) => (float[1,{WIDTH}] y) <int64 axis = {{1}}>"
        f"{{ {' '.join(layers)} y = CumSum(t{LAYERS}, axis) }}"
    )
    generator = np.random.default_rng(0)
    with path.with_suffix(".data").open("wb") as file:
        for index in range(LAYERS):
            values = (generator.random((WIDTH, WIDTH), np.float32) - 0.5) * (24 / WIDTH) ** 0.5
            tensor = model.graph.initializer.add(name=f"w{index}", dims=values.shape, data_type=1)
            tensor.data_location = onnx.TensorProto.EXTERNAL
            place = {"location": f"{path.stem}.data", "offset": file.tell()}
            for key, value in {**place, "length": file.write(values.data)}.items():
                tensor.external_data.add(key=key, value=str(value))
    onnx.save(model, path)


def _bytes_moved() -> np.ndarray:
    """Read and written by this process."""
    lines = Path("/proc/self/io").read_text().splitlines()
    return np.array([int(line.split()[1]) for line in lines[:2]])


def rewrite(path: Path, **options: Any) -> dict[str, float]:
    """Load and rewrite, as `convert` does."""
    trt, folder = import_tensorrt(RTX), Path(tempfile.mkdtemp(dir=path.parent))
    started, before = time.process_time(), _bytes_moved()
    model, report = load_model(path, folder), Report("rewrite", path.name)
    workload, recipe = read_request(model, Options.parse(options), report)
    lower(workload, recipe, toolchain_for(trt, model, recipe))
    read, written = (_bytes_moved() - before) / 1e6
    # Unlike getrusage, this does not start from the parent's peak.
    peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6
    seconds = time.process_time() - started
    return {"CPU s": seconds, "peak MB": peak, "MB read": read, "MB written": written}


def convert(path: Path) -> dict[str, float]:
    """The whole command: the reference and TensorRT's builder hold the weights too."""
    import trtgraft

    report = trtgraft.convert(path)
    if not report.passed:
        raise RuntimeError(report.summary)
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return {"CPU s": usage.ru_utime + usage.ru_stime, "peak MB": usage.ru_maxrss * 1024 / 1e6}


def measure(label: str, case: Callable[..., dict[str, float]], *given: Any, **more: Any) -> float:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        figures = pool.apply(case, given, more)
    print(f"{label}: {', '.join(f'{n:.1f} {unit}' for unit, n in figures.items())}", flush=True)
    return figures["CPU s"]


def nodes(folder: Path) -> None:
    def seconds(count: int, order: str) -> float:
        onnx.save(long_model(count, order), path := folder / "long.onnx")
        return measure(f"{count} nodes, {order}", rewrite, path, dims="n=1:8:64")

    for order in ("sorted", "shuffled"):
        # A short run feels the machine's other work the most, so there are several around it.
        times = [seconds(count, order) for count in (10_000, 10_000, 100_000, 10_000, 10_000)]
        long, short = times.pop(2), statistics.mean(times)
        print(f"ten times the nodes take {long / short:.1f} times their mean of {short:.1f} s")


def weights(folder: Path) -> None:
    write_heavy_model(path := folder / "heavy.onnx")
    size = path.with_suffix(".data").stat().st_size
    measure(f"rewrite {size / 1e9:.1f} GB", rewrite, path)
    measure(f"convert {size / 1e9:.1f} GB", convert, path)


if __name__ == "__main__":
    for part in (nodes, weights):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            with tempfile.TemporaryDirectory() as name:
                part(Path(name))
