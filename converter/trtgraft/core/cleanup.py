"""Cleanup that happens even if the process that owes it is killed.

A worker notes each cleanup in its private work folder. Whichever of it and its parent outlives the
other does those that are still noted.
"""

import pickle
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from trtgraft.core.errors import Error

_ledger: Path | None = None


def note_cleanups_in(folder: Path) -> None:
    global _ledger
    _ledger = folder


@contextmanager
def cleaning_up(cleanup: Callable[[Path], None], path: Path) -> Iterator[None]:
    """Call `cleanup(path)` after the block, however it ends. It must bear being called twice."""
    note = _ledger and _ledger / f"{secrets.token_hex(8)}.cleanup"
    try:
        if note:
            note.write_bytes(pickle.dumps((cleanup, path.absolute())))
        yield
    finally:
        with suppress(OSError, Error):
            cleanup(path)
        if note:
            note.unlink(missing_ok=True)


def do_noted_cleanups(folder: Path) -> None:
    for note in folder.glob("*.cleanup"):
        with suppress(OSError, Error, EOFError, pickle.UnpicklingError):
            cleanup, path = pickle.loads(note.read_bytes())
            cleanup(path)
            note.unlink()
