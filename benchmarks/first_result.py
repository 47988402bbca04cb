"""Time a load's first result, and later runs: python -m benchmarks.first_result ENGINE INPUTS.npz

Each load is in a new process, and only the first starts with no compiled kernels. The noise is
fresh, so a speech model's length changes from run to run.
"""

import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import trtgraft
from benchmarks import timing

LOADS, RUNS = 4, 21


def seconds_of(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def row(plan: Path, inputs: Path) -> str:
    feeds, started = dict(np.load(inputs)), time.perf_counter()
    (engine := trtgraft.load(plan)).run(feeds)
    first = time.perf_counter() - started
    fresh = [seconds_of(lambda: engine.run(feeds)) for _ in range(RUNS)]
    same = [seconds_of(lambda: engine.run(feeds, engine.last_rng)) for _ in range(RUNS)]
    later = (statistics.median(fresh), max(fresh), statistics.median(same))
    return " | ".join([f"{first:.2f}", *(f"{seconds * 1e3:.1f}" for seconds in later)])


def main(plan: Path, inputs: Path) -> None:
    timing.print_machine()
    columns = ["Load", "First result, s", "Later runs, ms", "Their slowest", "With the same noise"]
    print("|", " | ".join(columns), "|\n" + "|---" * len(columns) + "|")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TRTGRAFT_KERNEL_CACHE"] = folder
        for number in range(1, LOADS + 1):
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(f"| {number} | {pool.apply(row, (plan, inputs))} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
