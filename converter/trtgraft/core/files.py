"""Hash, lock and write files. A reader never sees half of one, and nothing private is exposed."""

import glob
import hashlib
import os
import secrets
import shutil
import stat
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from trtgraft.core.cleanup import cleaning_up
from trtgraft.core.errors import InputError

_WINDOWS_IN_USE = (5, 32)  # ERROR_ACCESS_DENIED and ERROR_SHARING_VIOLATION
_BRIEF_SECONDS = 2
_PAUSES_SECONDS = (0.05, 0.2, 0.5, 1, 3)


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def replacing(path: Path, like: Path | None = None) -> Iterator[Path]:
    """Yield a temporary file to write to, which replaces `path` if the block succeeds.

    It has the permissions of the file that it replaces, or of `like`, from the start.
    """
    draft = path.with_name(f"{_hidden_name(path)}.{secrets.token_hex(4)}.tmp")
    with _refusing_to_write(path), cleaning_up(Path.unlink, draft):
        path.parent.mkdir(parents=True, exist_ok=True)
        mode = _create_like(like or path, draft)
        yield draft
        with draft.open("r+b") as file:  # Windows syncs only what is open for writing.
            os.fsync(file.fileno())  # Some file systems report a full disk only now.
        if mode is not None:
            with suppress(OSError):  # Some file systems have no permissions.
                draft.chmod(mode)
        rename(draft, path)


def _create_like(original: Path, draft: Path) -> int | None:
    """Create `draft` for those who may read `original`, if any. Return the mode to end with."""
    try:
        old = original.stat()
    except FileNotFoundError:
        draft.touch(exist_ok=False)
        return None
    draft.touch(0o600, exist_ok=False)
    mode = stat.S_IMODE(old.st_mode)
    if sys.platform != "win32":
        for owner, group in ((-1, old.st_gid), (old.st_uid, -1)):
            with suppress(OSError):
                os.chown(draft, owner, group)
    if draft.stat().st_gid != old.st_gid:
        return mode & ~stat.S_IRWXG  # The old group's rights must not pass to another group.
    with suppress(OSError):
        shutil.copystat(original, draft)  # On Linux, this brings the access control list.
        draft.chmod(mode | stat.S_IRUSR | stat.S_IWUSR)
    return mode


def rename(source: Path, destination: Path) -> None:
    """Replace `destination`. Windows refuses while a reader has it open, so wait a little there."""
    for pause in _PAUSES_SECONDS:
        try:
            source.replace(destination)
            return
        except PermissionError as problem:
            if getattr(problem, "winerror", None) not in _WINDOWS_IN_USE:
                raise
        time.sleep(pause)
    source.replace(destination)


@contextmanager
def locked(path: Path, briefly: bool = False) -> Iterator[None]:
    """Keep out everyone else who locks `path`. The system frees the lock if its holder dies.

    A cleanup waits only `briefly`, so that Ctrl-C is not held up by another process.
    """
    with (
        _refusing_to_write(path),
        cleaning_up(_clear_up_after_holder, path),
        _holding_lock(path, briefly),
    ):
        yield


@contextmanager
def _holding_lock(path: Path, briefly: bool) -> Iterator[None]:
    from filelock import FileLock  # Most processes lock nothing, and it is slow to import.

    lock = path.with_name(f"{_hidden_name(path)}.lock")
    # Other users may write to the folder too, so they must be able to open the lock.
    with FileLock(lock, _BRIEF_SECONDS if briefly else -1, mode=0o666):
        try:
            yield
        finally:
            with suppress(OSError):  # filelock notices if a lock that it awaits was deleted.
                lock.unlink()


def _clear_up_after_holder(path: Path) -> None:
    """Remove the lock file and the temporary files that a killed holder left."""
    leftovers = f"{glob.escape(_hidden_name(path))}.*"
    if any(path.parent.glob(leftovers)):
        with _holding_lock(path, briefly=True):
            for draft in path.parent.glob(f"{leftovers}.tmp"):
                draft.unlink()


def _hidden_name(path: Path) -> str:
    digest = hashlib.sha256(os.fsencode(os.path.normcase(path.name))).hexdigest()
    return f".{path.name[:40]}.{digest[:8]}"  # Names are limited to 255 bytes.


@contextmanager
def _refusing_to_write(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as problem:
        in_use = getattr(problem, "winerror", None) in _WINDOWS_IN_USE
        remedy = "Close the program that has it open," if in_use else "Free some space"
        raise InputError(
            f"Cannot write {path}: {problem.strerror}.", f"{remedy} or choose another path."
        ) from None


def data_path(model: Path) -> Path:
    """Return the path of the weights file that a model needs if it does not fit in one file."""
    return Path(f"{model}.data")


def make_private_folder(folder: Path) -> None:
    """Make a folder that only this user can enter, or close an existing one to all others."""
    folder.mkdir(0o700, parents=True, exist_ok=True)
    with suppress(OSError):  # It is another user's, or its file system has no permissions.
        folder.chmod(0o700)


def check_destinations(destinations: Iterable[Path], sources: Iterable[Path]) -> None:
    """Refuse, before any work is done, paths that cannot be written or would destroy an input."""
    taken = {_identity(source): "an input" for source in sources}
    for path in destinations:
        if use := taken.get(identity := _identity(path)):
            raise InputError(f"Writing {path} would overwrite {use}.", "Choose another path.")
        taken[identity] = "another output"
        try:
            if path.exists() and not path.is_file():
                raise InputError(f"{path} exists and is not a plain file.", "Give a file name.")
            parents = Path(os.path.realpath(path)).parents
            folder = next((parent for parent in parents if parent.exists()), parents[-1])
        except OSError as problem:
            raise InputError(
                f"Cannot write {path}: {problem.strerror}.", "Choose another path."
            ) from None
        if not folder.is_dir() or not os.access(folder, os.W_OK):
            raise InputError(
                f"Cannot write {path}: {folder} is not a writable folder.", "Choose another path."
            )


def _identity(path: Path) -> object:
    """Return what every spelling of a path shares, on a disk that ignores case too."""
    real = os.path.realpath(path)  # It may pass through a folder that the write would make.
    with suppress(OSError):
        found = Path(real).stat()
        if found.st_ino and found.st_nlink == 1:  # Replacing one hard link spares the others.
            return found.st_dev, found.st_ino
    return os.path.normcase(real)
