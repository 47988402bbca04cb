"""Call functions in a child process, so that a crash or a hang is an error like any other."""

import math
import os
import pickle
import queue
import shutil
import signal
import subprocess
import sys
import threading
import time
import weakref
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from itertools import count
from pathlib import Path
from typing import IO, Any, TypeVar

import psutil

from trtgraft.core.cleanup import do_noted_cleanups, note_cleanups_in
from trtgraft.core.errors import ConversionError, as_refusal
from trtgraft.core.progress import announce, listening

Result = TypeVar("Result")

_LOG_LINES = 6
_POLL_SECONDS = 0.1
_SERVE = "from trtgraft.core.process import serve; serve()"

_held: dict[int, Callable[..., Any]] = {}  # In a child: what `hold` made, by its number.
_numbers = count()


class Process:
    """Where functions run. This base class runs them in the caller's own process."""

    def call(self, function: Callable[..., Result], *arguments: Any) -> Result:
        return function(*arguments)

    def hold(
        self, factory: Callable[..., Callable[..., Result]], *arguments: Any
    ) -> Callable[..., Result]:
        """Make a callable that stays in the process, such as a loaded engine, while in use."""
        return factory(*arguments)


class Worker(Process):
    """A child process. It starts at the first call, and again after a call that ended it.

    `folder` takes its log, and is removed if the parent dies. `stop` interrupts a call from
    another thread, which Ctrl-C does not reach.
    """

    def __init__(
        self,
        folder: Path,
        environment: Mapping[str, str] | None = None,
        seconds: float = 0,
        stop: threading.Event | None = None,
    ) -> None:
        self.seconds = seconds  # The limit for each call, or 0 for none.
        self._folder, self._environment, self._stop = folder, environment or {}, stop
        self._log = folder / f"worker-{os.getpid()}.log"
        self._child: subprocess.Popen[bytes] | None = None
        self._in_use: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()

    def call(self, function: Callable[..., Result], *arguments: Any) -> Result:
        child = self._child = self._child or self._start()
        messages: queue.SimpleQueue[Any] = queue.SimpleQueue()
        request = pickle.dumps((function, arguments))
        threading.Thread(target=_exchange, args=(child, request, messages), daemon=True).start()
        deadline, step = time.monotonic() + (self.seconds or math.inf), "starting"
        try:
            while (message := self._receive(messages, deadline)) and message[0] == "progress":
                announce(step := message[1], message[2])
        except queue.Empty:
            self.close()
            raise ConversionError(
                f"Gave up after {self.seconds:g} s while {step}.",
                "If it needs longer, raise --timeout.",
            ) from None
        if message is None:
            fate = _fate(child.wait())
            self.close()
            raise ConversionError(
                f"The worker {fate} while {step}.",
                "`--save-onnx` keeps the graph for a bug report, and another TensorRT release "
                f"may cope.{self._last_words()}",
            )
        if message[0] == "refused":
            raise message[1]
        return message[1]  # type: ignore[no-any-return]

    def hold(
        self, factory: Callable[..., Callable[..., Result]], *arguments: Any
    ) -> Callable[..., Result]:
        self.call(_hold, number := next(_numbers), [*self._in_use], factory, *arguments)
        self._in_use[number] = proxy = partial(self.call, _call_held, number)
        return proxy

    def guard_folder(self) -> None:
        """Start the child now, so that the folder is removed if the parent is killed."""
        self._child = self._child or self._start()

    def close(self) -> None:
        if child := self._child:
            self._child = None
            if child.poll() is None:
                _kill_tree(child.pid)
            child.wait()
            do_noted_cleanups(self._folder)
            for pipe in filter(None, (child.stdin, child.stdout)):
                with suppress(OSError):
                    pipe.close()

    def _start(self) -> "subprocess.Popen[bytes]":
        # With one hash seed, a model is always rewritten to the same bytes, which replay needs.
        ours = {"PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "PYTHONHASHSEED": "0"}
        with self._log.open("wb") as log:
            return subprocess.Popen(
                [sys.executable, "-P", "-c", _SERVE, self._folder],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env={**os.environ, **ours, **self._environment},
                # Ctrl-C must reach only the parent, which then stops the child.
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )

    def _receive(self, messages: "queue.SimpleQueue[Any]", deadline: float) -> Any:
        while time.monotonic() < deadline:
            if self._stop and self._stop.is_set():
                raise KeyboardInterrupt
            with suppress(queue.Empty):
                return messages.get(timeout=_POLL_SECONDS)
        raise queue.Empty

    def _last_words(self) -> str:
        lines = self._log.read_text("utf-8", errors="replace").strip().splitlines()[-_LOG_LINES:]
        return "".join(f"\n  {line}" for line in ["Its last words:", *lines]) if lines else ""


def _exchange(
    child: "subprocess.Popen[bytes]", request: bytes, messages: "queue.SimpleQueue[Any]"
) -> None:
    """Send one request and queue the replies, with None last. Both ends are ours, so may pickle."""
    assert child.stdin and child.stdout
    try:
        with suppress(EOFError, OSError, ValueError, pickle.UnpicklingError):
            pickle.dump(request, child.stdin)
            child.stdin.flush()
            while (message := pickle.load(child.stdout))[0] == "progress":
                messages.put(message)
            messages.put(message)
    finally:
        messages.put(None)


def _fate(status: int) -> str:
    if status >= 0:
        return f"stopped with status {status}"
    if status == -9:
        return "was killed, perhaps for lack of memory,"
    return f"crashed ({signal.strsignal(-status) or f'signal {-status}'})"


def _kill_tree(pid: int) -> None:
    with suppress(psutil.Error):
        root = psutil.Process(pid)
        family = [*root.children(recursive=True), root]
        for process in family:
            with suppress(psutil.Error):
                process.kill()
        if sys.platform == "win32":  # Their files cannot be removed until they are gone.
            psutil.wait_procs(family, timeout=10)


def serve() -> None:
    """The child's main function: answer requests until the parent closes the pipe or dies."""
    pipe, channel = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # Whatever a library prints goes to the log.
    note_cleanups_in(folder := Path(sys.argv.pop()))
    requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(pipe, requests, folder), daemon=True).start()
    lock = threading.Lock()

    def send(*message: Any) -> None:
        with lock:
            channel.write(pickle.dumps(message))
            channel.flush()

    with listening(partial(send, "progress")):
        while request := requests.get():
            try:
                function, arguments = pickle.loads(request)
                send("returned", function(*arguments))
            except Exception as problem:
                send("refused", as_refusal(problem))


def _listen(pipe: IO[bytes], requests: "queue.SimpleQueue[bytes]", folder: Path) -> None:
    with suppress(EOFError, pickle.UnpicklingError):
        while True:
            requests.put(pickle.load(pipe))
    do_noted_cleanups(folder)  # The pipe closes when the parent dies, however it dies.
    shutil.rmtree(folder, ignore_errors=True)
    _kill_tree(os.getpid())


def _hold(
    number: int, in_use: list[int], factory: Callable[..., Callable[..., Any]], *arguments: Any
) -> None:
    for unused in _held.keys() - in_use:  # They may hold GPU memory that the new one needs.
        del _held[unused]
    _held[number] = factory(*arguments)


def _call_held(number: int, *arguments: Any) -> Any:
    if number not in _held:
        raise ConversionError("The engine was lost when its worker stopped.", "Try again.")
    return _held[number](*arguments)
