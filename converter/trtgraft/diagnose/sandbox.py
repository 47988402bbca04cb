"""Trial builds run in a process of their own: a crash in one is a result, not the end."""

import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from trtgraft.core.errors import ConversionError, Error, first_line

_LEAST_PATIENCE = 120.0  # seconds
_SLOWER_IS_A_HANG = 10


class Sandbox:
    """Calls module-level functions in one helper process, which starts again if it dies."""

    def __init__(self, max_builds: int, seconds: float) -> None:
        """`seconds` is the time for all calls together, or 0 for no limit."""
        self.builds = 0
        self._max_builds = max_builds
        self._deadline = time.monotonic() + seconds if seconds else None
        self._slowest = 0.0
        self._helper: tuple[Any, Connection] | None = None

    @property
    def has_budget(self) -> bool:
        in_time = self._deadline is None or time.monotonic() < self._deadline
        return in_time and self.builds < self._max_builds

    def build(self, function: Callable[..., None], *arguments: Any) -> None:
        self.builds += 1
        self.call(function, *arguments)

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        process, pipe = self._helper = self._helper or _start()
        started = time.monotonic()
        try:
            pipe.send((function, arguments))
            if not pipe.poll(self._patience()):
                self.close()
                raise ConversionError("TensorRT did not finish in the time allowed")
            result, refusal = pipe.recv()
        except (EOFError, OSError):
            process.join(5)
            self.close()
            code = process.exitcode
            fate = signal.strsignal(-code) if code < 0 else f"status {code}"
            refusal = ConversionError(f"TensorRT crashed ({fate})")
        self._slowest = max(self._slowest, time.monotonic() - started)
        if refusal:
            raise refusal
        return result

    def _patience(self) -> float | None:
        limits = [] if self._deadline is None else [max(self._deadline - time.monotonic(), 1)]
        if self.builds > 1:
            limits.append(max(_LEAST_PATIENCE, _SLOWER_IS_A_HANG * self._slowest))
        return min(limits, default=None)

    def close(self) -> None:
        if self._helper:
            (process, pipe), self._helper = self._helper, None
            process.kill()
            process.join()
            pipe.close()


def _start() -> tuple[Any, Connection]:
    context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork
    ours, theirs = context.Pipe()
    process = context.Process(target=_serve, args=(theirs,), daemon=True)
    process.start()
    theirs.close()
    return process, ours


def _serve(pipe: Connection) -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    with suppress(EOFError):
        while True:
            function, arguments = pipe.recv()
            try:
                pipe.send((function(*arguments), None))
            except Error as refusal:
                pipe.send((None, refusal))
            except Exception as problem:  # TensorRT's bindings raise several types
                why = f"{type(problem).__name__}: {first_line(problem)}"
                pipe.send((None, ConversionError(why)))


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
