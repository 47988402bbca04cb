"""Replay an engine's run as a CUDA graph, for as long as its shapes and addresses repeat.

TensorRT-RTX can do this by itself, but release 1.6 then gives stale values after some changes of
shape, and for sizes that are computed from data. Its `is_stream_capturable` is false even for
engines that can be captured, so a capture is simply tried. One that waits for the GPU fails.
"""

import math
import os
import time
from collections.abc import Callable, Hashable

from cuda.bindings import driver

from trtgraft.runtime.cuda_graph import CaptureError, CudaGraph, Work, is_being_captured

_MOST_GRAPHS = 12
_MOST_FAILURES = 2  # One may be by chance.
_FIRST_RENEWAL = 0.5  # in seconds


def replays_are_wanted() -> bool:
    return os.environ.get("TRTGRAFT_CUDA_GRAPHS") != "0"


class Replayer:
    """Runs work on a stream. Call `forget` whenever anything changes but the addresses."""

    def __init__(self, stream: int, records: bool, on_failure: Callable[[], object]) -> None:
        self._stream = driver.CUstream(stream)
        self._graphs: dict[Hashable, CudaGraph | None] = {}  # None stands for one plain run.
        self._on_failure, self._tries_left = on_failure, _MOST_FAILURES if records else 0
        self.forget(kernels_may_change=False)

    def forget(self, kernels_may_change: bool) -> None:
        """Kernels for a new shape are compiled in the background, and need new graphs later."""
        self._graphs.clear()
        self._started = time.monotonic()
        self._renewal = self._started + (_FIRST_RENEWAL if kernels_may_change else math.inf)

    def run(self, work: Work, addresses: Hashable, may_be_captured: bool = True) -> None:
        """Put one run on the stream. If someone else is capturing it, they get the kernels."""
        if not self._tries_left or (may_be_captured and is_being_captured(self._stream)):
            work()
            return
        if (now := time.monotonic()) > self._renewal:
            self._graphs.clear()
            self._renewal = now + (now - self._started)
        if graph := self._graphs.get(addresses) or self._record(work, addresses):
            graph.launch()
        else:
            work()

    def _record(self, work: Work, addresses: Hashable) -> CudaGraph | None:
        """Return a graph for addresses that have had their plain run."""
        graphs = self._graphs
        if addresses not in graphs:
            if len(graphs) == _MOST_GRAPHS:
                del graphs[next(iter(graphs))]
            graphs[addresses] = None
        else:
            try:
                graphs[addresses] = CudaGraph(int(self._stream), work)
            except CaptureError:
                self._tries_left -= 1
                self._on_failure()
        return graphs[addresses]
