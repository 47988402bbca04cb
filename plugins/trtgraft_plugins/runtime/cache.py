"""The disk cache of compiled kernels. If it is damaged or read-only, they are compiled again."""

import contextlib
import hashlib
import os
import uuid
from pathlib import Path

_DIGEST_BYTES = hashlib.sha256().digest_size


def read(key: str) -> bytes | None:
    try:
        stored = (kernel_folder() / key).read_bytes()
    except (OSError, RuntimeError):  # RuntimeError: the user has no home
        return None
    digest, content = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
    return content if hashlib.sha256(content).digest() == digest else None


def write(key: str, content: bytes) -> None:
    """Store an entry by renaming a temporary file, so that no reader sees half of it."""
    with contextlib.suppress(OSError, RuntimeError):
        folder = kernel_folder()
        folder.mkdir(0o700, parents=True, exist_ok=True)
        draft = folder / f"{uuid.uuid4().hex}.draft"
        try:
            draft.touch(0o600)
            draft.write_bytes(hashlib.sha256(content).digest() + content)
            draft.replace(folder / key)
        finally:
            draft.unlink(missing_ok=True)


def kernel_folder() -> Path:
    if chosen := os.environ.get("TRTGRAFT_KERNEL_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "trtgraft" / "kernels"
