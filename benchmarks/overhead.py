"""`trtgraft.load(...).run` beside a bare CUDA graph: python -m benchmarks.overhead

Needs torch, for tensors on the GPU. `run` returns finished outputs, so its peer waits for each
launch too. With `stream=`, both sides only queue their runs.
"""

import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import onnx
import torch

import trtgraft
from benchmarks import timing
from models.demo import demo_model
from trtgraft.compiler.race import gpu_turn

RUNS = 100
ROUNDS = 21  # short and many, since the speed of a core drifts


def stack(
    layer: str, shape: list[int], weights: list[int], depth: int, inputs: int = 1
) -> onnx.ModelProto:
    names = [f"input{i}" for i in range(inputs)]
    nodes = " ".join(f"p{i} = {layer}(x{i}, w{i}) x{i + 1} = Relu(p{i})" for i in range(depth))
    model = onnx.parser.parse_model(
        f"""<ir_version: 8, opset_import: ["" : 17]>
        stack ({", ".join(f"float{shape} {name}" for name in names)}) => (float{shape} x{depth})
        {{ x0 = Sum({", ".join(names)}) {nodes} }}"""
    )
    for i in range(depth):
        values = np.random.default_rng(i).normal(0, 0.05, weights).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, f"w{i}"))
    return model


def convolutions(depth: int, inputs: int = 1) -> onnx.ModelProto:
    return stack("Conv<pads = [1, 1, 1, 1]>", [1, 32, 56, 56], [32, 32, 3, 3], depth, inputs)


CASES = {
    "One Add and Relu, 256 values": (stack("Add", [1, 256], [256], 1), {}),
    "Perceptron, 4 layers of 256": (stack("MatMul", [8, 256], [256, 256], 4), {}),
    "10 convolutions, 32x56x56": (convolutions(10), {}),
    "The same, on the sum of three inputs": (convolutions(10, inputs=3), {}),
    "32 convolutions, 32x56x56": (convolutions(32), {}),
    "The demo model, 2 x 48,000": (demo_model(), {"batch": "2", "frames": "48000"}),
}


def loops(plan: Path, graphs: ExitStack) -> list[Callable[[], None]]:
    engine, stream = trtgraft.load(plan), torch.cuda.Stream()
    shapes = {s.name: s.static_shape or engine.profile[s.name].opt for s in engine.inputs}
    feeds = {name: torch.rand(shape, device="cuda") for name, shape in shapes.items()}
    out = {name: torch.from_dlpack(y).clone() for name, y in engine.run(feeds).items()}
    torch.cuda.synchronize()
    timing.warm_up(bare := timing.start(plan), feeds)
    launch, wait = graphs.enter_context(bare.stopwatch(as_graph=True)).work, bare.memory.wait

    def waiting() -> None:
        for _ in range(RUNS):
            launch()
            wait()

    def ours() -> None:
        for _ in range(RUNS):
            _kept = engine.run(feeds)  # As in a caller's loop, they last during the next run.

    def queueing() -> None:
        for _ in range(RUNS):
            launch()
        wait()

    def on_stream() -> None:
        for _ in range(RUNS):
            engine.run(feeds, out=out, stream=stream)
        stream.synchronize()

    return [waiting, ours, queueing, on_stream]


def microseconds(loop: Callable[[], None]) -> float:
    loop()  # The first runs after another loop's bind their tensors again.
    started = time.perf_counter()
    loop()
    return (time.perf_counter() - started) / RUNS * 1e6


def main() -> None:
    timing.print_machine()
    with tempfile.TemporaryDirectory() as folder, ExitStack() as graphs:
        groups = []
        for index, (model, dims) in enumerate(CASES.values()):
            onnx.save(model, path := Path(folder) / f"{index}.onnx")
            groups.append(loops(timing.build_ours(path, dims=dims, validate=False)[0], graphs))
        report(groups)


def report(groups: list[list[Callable[[], None]]]) -> None:
    columns = ["Model", "Bare graph, µs", "`run` / bare", "Queued, µs", "With `stream=` / queued"]
    print("|", " | ".join(columns), "|\n" + "|---" * len(columns) + "|")
    for name, group in zip(CASES, groups, strict=True):
        with gpu_turn():
            rounds = [[microseconds(loop) for loop in group] for _ in range(ROUNDS)]
        waiting, ours, queueing, on_stream = map(statistics.median, zip(*rounds, strict=True))
        figures = f"{waiting:.1f} | {ours / waiting:.2f} | {queueing:.1f}"
        print(f"| {name} | {figures} | {on_stream / queueing:.2f} |", flush=True)


if __name__ == "__main__":
    main()
