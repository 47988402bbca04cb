"""Record the work that is put on a stream as a CUDA graph."""

import gc
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from cuda.bindings import driver

from trtgraft.core.errors import Error
from trtgraft.trt.gpu import call

Work = Callable[[], None]  # puts one run on the stream

CAPTURING = threading.Lock()  # To wait for the whole GPU is an error while any thread captures.


class CaptureError(Exception):
    """The work cannot be captured as a CUDA graph."""


def is_being_captured(stream: int | driver.CUstream) -> bool:
    status = driver.cuStreamIsCapturing(stream)[1]
    return bool(status != driver.CUstreamCaptureStatus.CU_STREAM_CAPTURE_STATUS_NONE)


class CudaGraph:
    """A recording of `work`, which must have run once, to allocate and compile."""

    def __init__(self, stream: int, work: Work) -> None:
        mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        try:
            with CAPTURING, _no_collection():
                call(driver.cuStreamBeginCapture(stream, mode))
                try:
                    work()
                finally:
                    graph = call(driver.cuStreamEndCapture(stream))
            try:
                self._executable = call(driver.cuGraphInstantiate(graph, 0))
            finally:
                driver.cuGraphDestroy(graph)
        except Error as problem:
            raise CaptureError from problem
        self._stream = driver.CUstream(stream)
        weakref.finalize(self, driver.cuGraphExecDestroy, self._executable)

    def launch(self) -> None:
        call(driver.cuGraphLaunch(self._executable, self._stream))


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
