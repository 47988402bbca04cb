"""The CumSum plugin inside an engine, beside a device copy: python -m benchmarks.plugin_scans"""

import math
import statistics
import tempfile
from pathlib import Path

import numpy as np

import trtgraft_plugins
from benchmarks import timing
from benchmarks.cumsum import HEADLINE, build
from trtgraft.core.manifest import read_manifest
from trtgraft.core.target import RTX
from trtgraft.runtime.executor import Executor
from trtgraft.trt.flavour import import_tensorrt

WAYS = ("Our runner", "No graph", "Captured graph")


def load(folder: Path) -> list[list[Executor]]:
    built = timing.in_parallel(lambda case: build(case, folder, lower="plugin"), HEADLINE)
    for _, plan, _ in built:
        manifest = read_manifest(plan)
        if manifest.staged or manifest.plugins != ("TrtgraftCumulative",):
            raise SystemExit(f"Expected one engine with the plugin, not {manifest.description}")
    trtgraft_plugins.register((trt := import_tensorrt(RTX)).api)
    # The first of each pair is as `trtgraft.load` makes it, and the second replays no graph itself.
    return [[Executor(trt, plan), timing.start(plan)] for _, plan, _ in built]


def measure(pairs: list[list[Executor]]) -> None:
    # Small integers, whose sums are exact in any order.
    data = np.random.default_rng(0).integers(-3, 4, 2**26, np.int8).astype(np.float32)
    print("| Shape | A copy, ms | " + " | ".join(f"{way} / copy" for way in WAYS) + " |")
    print("|---" * 5 + "|")
    ratios = []
    for case, pair in zip(HEADLINE, pairs, strict=True):
        x = data[: math.prod(case.shape)].reshape(case.shape)
        times = [*timing.race(pair, {"x": x}), *timing.race_as_graphs(pair[1:])]
        copy = timing.copy_time(x.nbytes)
        sums = x.cumsum(case.axis)
        if not all(np.array_equal(each.collect(on_gpu=False)["y"], sums) for each in pair):
            raise SystemExit(f"{case}: the sums are wrong")
        ratios.append([time / copy for time in times])
        print(f"| {case} | {copy:.3f} | " + " | ".join(f"{r:.2f}" for r in ratios[-1]) + " |")
    means = map(statistics.geometric_mean, zip(*ratios, strict=True))
    print("| Geometric mean | | " + " | ".join(f"{mean:.2f}" for mean in means) + " |")


if __name__ == "__main__":
    timing.print_machine()
    with tempfile.TemporaryDirectory() as name:
        measure(load(Path(name)))
