"""Hashing files, and writing them so that a reader never sees half of one."""

import hashlib
import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from trtgraft.core.errors import InputError


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a name to write to, which takes the place of `path` if the block succeeds."""
    draft = path.with_name(f".{path.name}.{secrets.token_hex(6)}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield draft
        draft.replace(path)
    except OSError as problem:
        raise InputError(
            f"Cannot write {path}: {problem.strerror}. Free some space or choose another path."
        ) from None
    finally:
        if draft.exists():
            draft.unlink()


def check_destinations(destinations: Iterable[Path], sources: Iterable[Path]) -> None:
    """Refuse, before any work is done, paths that cannot be written or would destroy an input."""
    taken = {source.resolve(): "an input" for source in sources}
    for path in destinations:
        if use := taken.get(path.resolve()):
            raise InputError(f"Writing {path} would overwrite {use}. Choose another path.")
        taken[path.resolve()] = "another output"
        if path.exists() and not path.is_file():
            raise InputError(f"{path} exists and is not a plain file. Give a file name.")
        folder = next(parent for parent in path.resolve().parents if parent.exists())
        if not folder.is_dir() or not os.access(folder, os.W_OK):
            raise InputError(f"Cannot write {path}: {folder} is not a writable folder.")
