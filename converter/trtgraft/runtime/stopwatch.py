"""Time work on a stream."""

import time
from dataclasses import dataclass

from trtgraft.runtime.cuda_graph import Work
from trtgraft.runtime.memory import Memory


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
