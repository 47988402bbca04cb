"""Long jobs say what they are doing here; whoever started them may listen."""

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
    """For code that reports from threads of its own, which do not inherit the listener."""
    return _listener.get() or (lambda step, detail: None)


def announce(step: str, detail: str = "") -> None:
    """`step` continues the sentence "trtgraft is ...", as in "building the engine"."""
    current_listener()(step, detail)
