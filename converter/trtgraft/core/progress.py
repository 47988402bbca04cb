"""Progress messages. A long job announces each step, and whoever started it may listen."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Listener = Callable[[str, str], None]

_listener: ContextVar[Listener | None] = ContextVar("progress_listener", default=None)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def current_listener() -> Listener:
    """Return the listener, for use in other threads, which do not inherit it."""
    return _listener.get() or (lambda step, detail: None)


def announce(step: str, detail: str = "") -> None:
    """Report progress. `step` completes "trtgraft is ...", as in "building the engine"."""
    current_listener()(step, detail)
