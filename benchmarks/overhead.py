"""`trtgraft.load(...).run` beside a bare TensorRT loop: python -m benchmarks.overhead

Needs torch, for tensors on the GPU. `run` returns finished outputs, so its peer waits for each
run too; the loop that only queues runs is shown as well.
"""

import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from cuda.bindings import driver

import trtgraft
from benchmarks import timing
from models.demo import demo_model
from trtgraft.core.target import RTX
from trtgraft.trt.flavour import import_tensorrt

RUNS = 200
ROUNDS = 41  # short and many, since the speed of a core drifts


def stack(layer: str, shape: list[int], weights: list[int], depth: int) -> onnx.ModelProto:
    nodes = " ".join(f"p{i} = {layer}(x{i}, w{i}) x{i + 1} = Relu(p{i})" for i in range(depth))
    model = onnx.parser.parse_model(
        f"""<ir_version: 8, opset_import: ["" : 17]>
        stack (float{shape} x0) => (float{shape} x{depth}) {{ {nodes} }}"""
    )
    for i in range(depth):
        values = np.random.default_rng(i).normal(0, 0.05, weights).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, f"w{i}"))
    return model


CASES = {
    "One Add and Relu, 256 values": (stack("Add", [1, 256], [256], 1), {}),
    "Perceptron, 4 layers of 256": (stack("MatMul", [8, 256], [256, 256], 4), {}),
    "8 convolutions, 32x56x56": (
        stack("Conv<pads = [1, 1, 1, 1]>", [1, 32, 56, 56], [32, 32, 3, 3], 8),
        {},
    ),
    "The demo model, 2 x 48,000": (demo_model(), {"batch": "2", "frames": "48000"}),
}


def bare(plan: Path, tensors: dict[str, Any]) -> tuple[Callable[[], Any], Callable[[], Any]]:
    """Functions that queue a run and wait for it, with every address set beforehand."""
    trt, stream = import_tensorrt(RTX), torch.cuda.Stream()
    runtime = trt.api.Runtime(trt.logger)
    engine = runtime.deserialize_cuda_engine(plan.read_bytes())
    context = engine.create_execution_context()
    for name in engine:
        if engine.get_tensor_mode(name) == trt.api.TensorIOMode.INPUT:
            context.set_input_shape(name, tuple(tensors[name].shape))
        context.set_tensor_address(name, tensors[name].data_ptr())
    context_lives_on = (runtime, engine, stream, tensors)
    number, handle = stream.cuda_stream, driver.CUstream(stream.cuda_stream)
    if not context.execute_async_v3(number):
        raise SystemExit(f"{plan} does not run")
    return (
        lambda _=context_lives_on: context.execute_async_v3(number),
        lambda: driver.cuStreamSynchronize(handle),
    )


def loops(plan: Path) -> list[Callable[[], None]]:
    engine = trtgraft.load(plan)
    shapes = {s.name: s.static_shape or engine.profile[s.name].opt for s in engine.inputs}
    feeds = {name: torch.rand(shape, device="cuda") for name, shape in shapes.items()}
    outputs = {name: torch.from_dlpack(y).clone() for name, y in engine.run(feeds).items()}
    noise = {"trtgraft_rng": torch.zeros(2, dtype=torch.int64, device="cuda")}
    torch.cuda.synchronize()
    enqueue, wait = bare(plan, feeds | outputs | noise)

    def ours() -> None:
        for _ in range(RUNS):
            engine.run(feeds)

    def holding() -> None:
        for _ in range(RUNS):
            outputs = engine.run(feeds)
        del outputs

    def waiting() -> None:
        for _ in range(RUNS):
            enqueue()
            wait()

    def queueing() -> None:
        for _ in range(RUNS):
            enqueue()
        wait()

    return [ours, holding, waiting, queueing]


def microseconds(loop: Callable[[], None]) -> float:
    started = time.perf_counter()
    loop()
    return (time.perf_counter() - started) / RUNS * 1e6


def main() -> None:
    timing.print_machine()
    with tempfile.TemporaryDirectory() as folder:
        groups = []
        for index, (model, dims) in enumerate(CASES.values()):
            onnx.save(model, path := Path(folder) / f"{index}.onnx")
            groups.append(loops(timing.build_ours(path, dims=dims, validate=False)[0]))
    report(groups)


def report(groups: list[list[Callable[[], None]]]) -> None:
    columns = [
        "Model",
        "Bare, µs",
        "`run` / bare",
        "Holding the last outputs",
        "Bare with no waits, µs",
    ]
    print("|", " | ".join(columns), "|\n" + "|---" * len(columns) + "|")
    for name, group in zip(CASES, groups, strict=True):
        rounds = [[microseconds(loop) for loop in group] for _ in range(ROUNDS)]
        ours, holding, waiting, queueing = map(statistics.median, zip(*rounds, strict=True))
        figures = f"{waiting:.1f} | {ours / waiting:.2f} | {holding / waiting:.2f} | {queueing:.1f}"
        print(f"| {name} | {figures} |")


if __name__ == "__main__":
    main()
