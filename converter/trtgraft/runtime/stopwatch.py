"""Time work on a stream, as it is or replayed from a CUDA graph."""

import gc
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from cuda.bindings import driver

from trtgraft.core.errors import Error
from trtgraft.runtime.memory import Memory
from trtgraft.trt.gpu import call

Work = Callable[[], None]  # puts one run on the stream


class CaptureError(Exception):
    """The work cannot be captured as a CUDA graph."""


@dataclass(frozen=True)
class Stopwatch:
    """Times repeated runs of `work` on the stream of `memory`."""

    memory: Memory
    work: Work

    def times(self, runs: int) -> list[float]:
        """Return the GPU time of each run in milliseconds, with the stream idle before it."""
        device, stream = self.memory.device, self.memory.stream
        start, stop = (device.create_event({"timing_enabled": True}) for _ in range(2))
        times = []
        for _ in range(runs):
            stream.record(start)
            self.work()
            stream.record(stop)
            stop.sync()
            times.append(float(stop - start))
        return times

    def runs_per_second(self, runs: int) -> float:
        """Measure throughput by the wall clock, with each run queued behind the last."""
        self.memory.wait()
        started = time.perf_counter()
        for _ in range(runs):
            self.work()
        self.memory.wait()
        return runs / (time.perf_counter() - started)


@contextmanager
def captured(memory: Memory, work: Work) -> Iterator[Work]:
    """Capture `work` as a CUDA graph. It must have run once, to allocate and compile."""
    stream, mode = memory.handle, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
    try:
        with _no_collection():
            call(driver.cuStreamBeginCapture(stream, mode))
            try:
                work()
            finally:
                graph = call(driver.cuStreamEndCapture(stream))
        executable = call(driver.cuGraphInstantiate(graph, 0))
    except Error as problem:
        raise CaptureError from problem
    call(driver.cuGraphDestroy(graph))
    try:
        yield lambda: call(driver.cuGraphLaunch(executable, stream))
    finally:
        call(driver.cuGraphExecDestroy(executable))


@contextmanager
def _no_collection() -> Iterator[None]:
    """Pause the garbage collector, because freeing GPU memory would end a capture."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
