"""Replay an engine's run as a CUDA graph, for as long as its shapes and addresses repeat.

TensorRT-RTX can do this by itself, but release 1.6 then replays an old graph for some new shapes
and for sizes that are computed from data, which gives wrong results.
"""

import math
import time
from collections.abc import Callable, Hashable

from cuda.bindings import driver

from trtgraft.runtime.cuda_graph import CaptureError, CudaGraph, Work

_MOST_GRAPHS = 8
_FIRST_RENEWAL = 0.5  # in seconds
_NOT_CAPTURING = driver.CUstreamCaptureStatus.CU_STREAM_CAPTURE_STATUS_NONE


class Replayer:
    """Runs work on a stream. Call `forget` whenever anything changes but the addresses."""

    def __init__(self, stream: int) -> None:
        self._stream = driver.CUstream(stream)
        self._graphs: dict[Hashable, CudaGraph | None] = {}  # None stands for one plain run.
        self._has_failed = False
        self.forget(kernels_may_change=False)

    def forget(self, kernels_may_change: bool) -> None:
        """Kernels for a new shape are compiled in the background, and need new graphs later."""
        self._graphs.clear()
        self._started = time.monotonic()
        self._lifetime = _FIRST_RENEWAL if kernels_may_change else math.inf

    def run(self, work: Work, can_capture: Callable[[], bool], addresses: Hashable) -> None:
        if self._has_failed or driver.cuStreamIsCapturing(self._stream)[1] != _NOT_CAPTURING:
            return work()
        if (age := time.monotonic() - self._started) > self._lifetime:
            self._graphs.clear()
            self._lifetime = 2 * age
        if graph := self._graphs.get(addresses):
            return graph.launch()
        if addresses in self._graphs and can_capture():
            try:
                self._graphs[addresses] = graph = CudaGraph(int(self._stream), work)
                return graph.launch()
            except CaptureError:
                self._has_failed = True
        work()
        if len(self._graphs) == _MOST_GRAPHS and addresses not in self._graphs:
            # Addresses that have not come again go first.
            del self._graphs[min(self._graphs, key=lambda key: bool(self._graphs[key]))]
        self._graphs[addresses] = None
        return None
