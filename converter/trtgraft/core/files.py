"""Hash files, and write them atomically, so that a reader never sees half of one."""

import hashlib
import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from trtgraft.core.errors import InputError

_ledger: Path | None = None


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to, which replaces `path` if the block succeeds."""
    token = secrets.token_hex(6)
    draft = path.with_name(f".{path.name[:40]}.{token}.tmp")  # Names are limited to 255 bytes.
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if _ledger:
            (_ledger / f"{token}.draft").symlink_to(draft.absolute())
        yield draft
        with draft.open("rb") as file:
            os.fsync(file.fileno())  # Some file systems report a full disk only now.
        draft.replace(path)
    except OSError as problem:
        raise InputError(
            f"Cannot write {path}: {problem.strerror}. Free some space or choose another path."
        ) from None
    finally:
        with suppress(OSError):
            draft.unlink()


def note_drafts_in(folder: Path) -> None:
    """Record each temporary file in `folder`, so that `remove_drafts` can tidy up after a kill."""
    global _ledger
    _ledger = folder


def remove_drafts(folder: Path) -> None:
    for note in folder.glob("*.draft"):
        with suppress(OSError):
            note.readlink().unlink()


def check_destinations(destinations: Iterable[Path], sources: Iterable[Path]) -> None:
    """Refuse, before any work is done, paths that cannot be written or would destroy an input."""
    taken = {os.path.realpath(source): "an input" for source in sources}
    for path in destinations:
        real = os.path.realpath(path)
        if use := taken.get(real):
            raise InputError(f"Writing {path} would overwrite {use}. Choose another path.")
        taken[real] = "another output"
        try:
            if path.exists() and not path.is_file():
                raise InputError(f"{path} exists and is not a plain file. Give a file name.")
            folder = next(parent for parent in Path(real).parents if parent.exists())
        except OSError as problem:
            raise InputError(
                f"Cannot write {path}: {problem.strerror}. Choose another path."
            ) from None
        if not folder.is_dir() or not os.access(folder, os.W_OK):
            raise InputError(f"Cannot write {path}: {folder} is not a writable folder.")
