"""Build our engine and the stock one of a model, and time them side by side."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import onnx
from cuda.bindings import driver

import trtgraft
from trtgraft.core.shapes import Profile
from trtgraft.core.target import RTX
from trtgraft.engine.build import Network
from trtgraft.runtime.executor import Executor
from trtgraft.runtime.memory import Memory
from trtgraft.runtime.stopwatch import Stopwatch
from trtgraft.trt.flavour import import_tensorrt
from trtgraft.trt.gpu import call, require_gpu

Item = TypeVar("Item")
Result = TypeVar("Result")

ROUNDS = 5
RUNS_PER_ROUND = 7


def print_machine() -> None:
    print(f"{require_gpu('A benchmark')}; {import_tensorrt(RTX).target}")


def in_parallel(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """For building and loading, which use the CPU. Timing is never done in parallel."""
    with ThreadPoolExecutor() as pool:
        return list(pool.map(work, items))


def build_ours(model: Path, **options: Any) -> tuple[Path, trtgraft.Report]:
    plan = model.with_suffix(".engine")
    return plan, trtgraft.convert(model, plan, tensorrt="rtx", **options)


def build_stock(model: Path, profile: Profile) -> Path:
    """The untouched model through the same parser and builder, with their defaults."""
    plan = model.with_suffix(".stock")
    Network(import_tensorrt(RTX), onnx.load(model), model.parent).build([profile], "tf32", plan)
    return plan


def start(plan: Path) -> Executor:
    return Executor(import_tensorrt(RTX), plan, kernels="timed")


def warm_up(executor: Executor, feeds: Mapping[str, Any]) -> None:
    """The first run at a shape compiles kernels for it."""
    executor.bind({**feeds, "trtgraft_rng": np.array([1, 2])})
    executor.time(2)


def race(
    executors: Sequence[Executor], feeds: Mapping[str, Any], rounds: int = ROUNDS
) -> list[float]:
    """Each one's median milliseconds, from rounds that alternate so that drift hits all alike."""
    times: list[list[float]] = [[] for _ in executors]
    for executor in executors:
        warm_up(executor, feeds)
    for _ in range(rounds):
        for executor, record in zip(executors, times, strict=True):
            slow = record and record[0] > 20
            record += executor.time(1 if slow else RUNS_PER_ROUND)
    return [statistics.median(record) for record in times]


def race_as_graphs(executors: Sequence[Executor]) -> list[float]:
    """The same on the inputs that are bound, without the host's time to launch each kernel."""
    with ExitStack() as graphs:
        watches = [graphs.enter_context(each.stopwatch(as_graph=True)) for each in executors]
        rounds = [[watch.times(RUNS_PER_ROUND) for watch in watches] for _ in range(ROUNDS)]
    return [statistics.median(chain(*times)) for times in zip(*rounds, strict=True)]


def copy_time(size: int) -> float:
    """Median milliseconds of a device-to-device copy of `size` bytes."""
    memory = Memory()
    source, destination = (memory.reserve(name, size) for name in ("source", "destination"))

    def copy() -> None:
        call(driver.cuMemcpyDtoDAsync(destination, source, size, memory.handle))

    return statistics.median(Stopwatch(memory, copy).times(ROUNDS * RUNS_PER_ROUND))
