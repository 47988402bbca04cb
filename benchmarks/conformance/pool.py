"""Long-lived workers. One that crashes or hangs costs only the test that it was on."""

import multiprocessing
import os
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from multiprocessing.connection import wait

from benchmarks.conformance.attempt import Outcome

_CONTEXT = multiprocessing.get_context("spawn")  # CUDA does not survive a fork


def _serve(work: Callable, pipe) -> None:
    silence = os.open(os.devnull, os.O_WRONLY)
    for stream in (1, 2):
        os.dup2(silence, stream)
    while True:
        item = pipe.recv()
        try:
            pipe.send(work(item))
        except Exception:
            pipe.send(Outcome("broke", traceback.format_exc()[-600:]))


class _Worker:
    def __init__(self, work: Callable) -> None:
        self.pipe, theirs = _CONTEXT.Pipe()
        self._process = _CONTEXT.Process(target=_serve, args=(work, theirs), daemon=True)
        self._process.start()
        theirs.close()
        self.item, self.started = None, 0.0

    def begin(self, item) -> None:
        self.item, self.started = item, time.monotonic()
        self.pipe.send(item)

    def outcome(self, timeout: float) -> Outcome | None:
        try:
            if self.pipe.poll():
                return self.pipe.recv()
        except (EOFError, OSError):
            return Outcome("broke", "crash")
        late = time.monotonic() - self.started > timeout
        return Outcome("broke", f"no answer in {timeout:g} s") if late else None

    def stop(self) -> None:
        self._process.kill()
        self._process.join()
        self.pipe.close()


def run_all(work: Callable, items: Iterable, jobs: int, timeout: float) -> Iterator[tuple]:
    """Yields each item with its outcome and its seconds, as it finishes."""
    pending = deque(items)
    workers = [_Worker(work) for _ in range(min(jobs, len(pending)))]
    try:
        for worker in workers:
            worker.begin(pending.popleft())
        while workers:
            wait([worker.pipe for worker in workers], timeout=0.5)
            for worker in list(workers):
                if (outcome := worker.outcome(timeout)) is None:
                    continue
                yield worker.item, outcome, time.monotonic() - worker.started
                if outcome.result == "broke" or not pending:  # a CUDA error poisons its process
                    worker.stop()
                    workers.remove(worker)
                    if not pending:
                        continue
                    workers.append(worker := _Worker(work))
                worker.begin(pending.popleft())
    finally:
        for worker in workers:
            worker.stop()
