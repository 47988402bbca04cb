"""Make one model ready on every side, and time it: python -m benchmarks.tuning.sides FOLDER SECONDS

The folder is named after the model. Its row.json is written again whenever more is known. Once all
is ready, the sides are timed, and again for each line on the standard input.
"""

import json
import shutil
import statistics
import sys
import time
import traceback
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import onnx
import torch

import trtgraft
from benchmarks import timing
from benchmarks.blanket import blanket_cast
from benchmarks.tuning.models import Subject, subject
from trtgraft.compiler.race import gpu_turn
from trtgraft.core.cache_layout import in_buffers
from trtgraft.core.errors import first_line
from trtgraft.core.files import replacing
from trtgraft.core.manifest import read_manifest
from trtgraft.core.progress import listening
from trtgraft.trt.kernel_caches import keeping_caches
from trtgraft.tuning.fastest import changes_in

Clock = Callable[[int], list[float]]  # Gives the milliseconds of that many runs.


class Row:
    """One model's figures, and the sides that are ready to be timed."""

    def __init__(self, folder: Path) -> None:
        self._path, self._clocks = folder / "row.json", dict[str, Clock]()
        self.figures: dict[str, Any] = {"problems": {}}

    def note(self, **figures: Any) -> None:
        self.figures |= figures
        with replacing(self._path) as draft:
            draft.write_text(json.dumps(self.figures))

    def add(self, side: str, prepare: Callable[[], Clock]) -> None:
        """A side that fails loses only its own figure."""
        try:
            self._clocks[side] = prepare()
        except Exception as problem:
            traceback.print_exc()
            self.note(problems=self.figures["problems"] | {side: first_line(problem)})

    def time(self) -> None:
        times = {side: list[float]() for side in self._clocks}
        with gpu_turn():
            for _ in range(timing.ROUNDS):
                for side, clock in self._clocks.items():
                    times[side] += clock(1 + timing.RUNS_PER_ROUND)[1:]
        self.note(
            ms={side: statistics.median(each) for side, each in times.items()},
            least_ms={side: min(each) for side, each in times.items()},
            timings=self.figures.get("timings", 0) + 1,
        )


@contextmanager
def seconds_by_step() -> Iterator[Counter[str]]:
    spent, latest = Counter[str](), ["starting", time.monotonic()]

    def listen(step: str, detail: str) -> None:
        spent[latest[0]] += (now := time.monotonic()) - latest[1]
        if step != latest[0]:
            print(f"{spent.total():6.1f} s: {step}", file=sys.stderr, flush=True)
        latest[:] = step, now

    with listening(listen):
        yield spent
    listen("done", "")


def tuned(model: Subject, path: Path, deadline: float) -> dict[str, Any]:
    options = {"dims": model.dims, "half_io": True, "timeout": deadline - time.time()}
    shutil.rmtree(cache := path.with_name("cache"), ignore_errors=True)
    options |= {"cache": cache}  # It starts empty, and saves compiling the winner once more.
    feeds = {name: x.numpy() for name, x in model.feeds.items()}
    with seconds_by_step() as spent:
        report = trtgraft.tune(
            path, inputs=feeds, report=path.with_name("tune.json"), **options | model.options
        )
    if not report.passed:
        raise RuntimeError(report.summary)
    recipe = read_manifest(path.with_suffix(".engine")).recipe
    kept = [recipe.precision, *changes_in(recipe)]
    return {"tune_seconds": spent.total(), "steps": dict(spent.most_common()), "changes": kept}


def engine_clock(plan: Path, model: Subject, graphs: ExitStack) -> Clock:
    feeds = {name: x.numpy() for name, x in model.feeds.items()}
    if (manifest := read_manifest(plan)) and manifest.recipe.kv_cache:
        feeds = in_buffers(manifest.state, feeds)
    timing.warm_up(executor := timing.start(plan), feeds)
    return graphs.enter_context(executor.stopwatch(as_graph=True)).times


@torch.no_grad()
def torch_clock(model: Subject, compiles: bool) -> Clock:
    """Capture the module by hand, so that a run copies no input and runs none of Python."""
    module, tensors = model.on("cuda", torch.float16)
    if "pixel_values" in model.feeds:
        module = module.to(memory_format=torch.channels_last)
        tensors = [x.contiguous(memory_format=torch.channels_last) for x in tensors]
    module = torch.compile(module) if compiles else module
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        with gpu_turn():  # cuDNN times its kernels in a first run, and keeps its choices.
            getattr(module, "_orig_mod", module)(tensors)
        for _ in range(3):
            module(tensors)
    with torch.cuda.graph(graph, stream=stream):
        outputs = module(tensors)

    def clock(runs: int, alive: object = (module, tensors, outputs)) -> list[float]:
        (start, stop), times = (torch.cuda.Event(enable_timing=True) for _ in range(2)), []
        for _ in range(runs):
            start.record()
            graph.replay()
            stop.record()
            stop.synchronize()
            times.append(start.elapsed_time(stop))
        return times

    return clock


def main(folder: Path, seconds: float) -> None:
    warnings.simplefilter("ignore")  # The exporter warns of each branch that it traces.
    torch.backends.cudnn.benchmark = True
    deadline, model, row = time.time() + seconds, subject(folder.name), Row(folder)
    path = model.export(folder / "model.onnx", "cuda")

    def stock() -> Clock:
        half = folder / "half.onnx"
        onnx.save(blanket_cast(onnx.load(path), saturate=True, half_io=True), half)
        plan = timing.build_stock(half, model.profile)
        half.unlink()
        return engine_clock(plan, model, graphs)

    def ours() -> Clock:
        row.note(**search.result())
        with keeping_caches(folder / "cache"):
            return engine_clock(path.with_suffix(".engine"), model, graphs)

    with ThreadPoolExecutor() as pool, ExitStack() as graphs:
        search = pool.submit(tuned, model, path, deadline)
        row.add("stock", stock)
        row.add("eager", lambda: torch_clock(model, compiles=False))
        row.add("compiled", lambda: torch_clock(model, compiles=True))
        row.time()
        row.add("tune", ours)
        row.time()
        row.note(ready=True)
        for _ in sys.stdin:
            row.time()


if __name__ == "__main__":
    main(Path(sys.argv[1]), float(sys.argv[2]))
