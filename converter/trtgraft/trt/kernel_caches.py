"""TensorRT's timing cache and TensorRT-RTX's runtime cache, kept in a folder between runs.

Both only save time, and TensorRT rejects one that does not suit it, so a file that cannot be read
or written is passed over. If two processes write at once, the later one's file stays.
"""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from trtgraft.core.errors import InputError
from trtgraft.core.files import make_private_folder, replacing
from trtgraft.core.target import Kernels
from trtgraft.trt.flavour import TensorRT, compiles_at_load, runtime_config
from trtgraft.trt.gpu import find_gpu
from trtgraft_plugins.runtime.cache import kernel_folder

_MOST_RUNTIME_BYTES = 2**31

_folder: ContextVar[Path | None] = ContextVar("cache_folder", default=None)
_job_file: ContextVar[Path | None] = ContextVar("job_kernels", default=None)


@contextmanager
def keeping_caches(folder: Path | None, job_file: Path | None = None) -> Iterator[None]:
    """Keep caches in `folder`. With `job_file`, kernels also stay there between a job's loads."""
    own, shared = _folder.set(folder or _folder.get()), _job_file.set(job_file or _job_file.get())
    try:
        yield
    finally:
        _folder.reset(own)
        _job_file.reset(shared)


def users_folder() -> Path | None:
    """Return where this user's compiled kernels stay between loads, if they have a home."""
    with suppress(RuntimeError):
        return kernel_folder()
    return None


@contextmanager
def timing_cache(trt: TensorRT, config: Any, file: str | None = None) -> Iterator[None]:
    """Use the user's `file` for one build, or else the cache for this set of builder flags."""
    if not (file or _folder.get()) or compiles_at_load(trt):
        yield
        return
    path = (
        Path(file)
        if file
        else _path(Path(_folder.get() or "", "timing"), trt, str(config.flags).encode())
    )
    # The user's file is in TensorRT's own format, so that trtexec can share it.
    read, write = (_read_plain, _write_plain) if file else (_read, _write)
    cache = config.create_timing_cache(read(path))
    if cache is None or not config.set_timing_cache(cache, ignore_mismatch=False):
        if file:
            raise InputError(
                f"{file} is not a timing cache for this TensorRT and GPU: {trt.take_errors()}.",
                "Name another file.",
            )
        cache = config.create_timing_cache(b"")
        config.set_timing_cache(cache, ignore_mismatch=False)
    trt.take_errors()
    yield
    if (latest := config.create_timing_cache(read(path))) is not None:
        cache.combine(latest, ignore_mismatch=False)  # Another build may have added to it.
    trt.take_errors()
    write(path, cache.serialize())


class KernelCache:
    """The kernels that TensorRT-RTX compiles for one plan, and the files that keep them."""

    def __init__(self, trt: TensorRT, plan: bytes, kernels: Kernels) -> None:
        self._trt, self._kernels = trt, kernels
        folder, job_file = _folder.get(), _job_file.get()
        self._own = [_path(folder / "runtime", trt, plan)] if folder else []
        # Specialised kernels are kept apart, or they would hide the first ones from a later check.
        first = [job_file] if job_file else []
        is_specialised = kernels in ("specialised", "timed")
        later = [Path(f"{path}.specialised") for path in first if is_specialised]
        self._read = [*later, *first, *self._own]
        self._written = {"first": first + self._own, "adaptive": self._own}.get(kernels, later)
        self._saved_size = 0
        self._config = self._cache = None  # These must outlive the context.

    def start_context(self, engine: Any) -> Any:
        """Return an execution context, or None. Making it compiles what the files lack."""
        if not compiles_at_load(self._trt):
            return engine.create_execution_context()
        self._config = config = runtime_config(self._trt, engine, self._kernels)
        if self._read:
            self._cache = cache = config.create_runtime_cache()
            for path in self._read:
                if (data := _read(path)) and cache.deserialize(data):
                    self._saved_size = len(data) if self._written == [path] else 0
                    break
            config.set_runtime_cache(cache)
            self._trt.take_errors()
        if (context := engine.create_execution_context(config)) is not None:
            self.save()
        return context

    def save(self) -> None:
        """Write the kernels if there are new ones."""
        serialised = self._cache.serialize() if self._cache is not None and self._written else None
        if serialised is not None and serialised.nbytes != self._saved_size:
            self._saved_size = serialised.nbytes
            for path in self._written:
                _write(path, serialised)
            for path in self._own:
                _evict_beside(path)


def _evict_beside(newest: Path) -> None:
    """Remove the least recently used files that do not fit."""
    with suppress(OSError):  # Another process is evicting too.
        files = [path for path in newest.parent.glob("?" * len(newest.name)) if path != newest]
        total = newest.stat().st_size
        for path in sorted(files, key=lambda path: path.stat().st_mtime, reverse=True):
            if (total := total + path.stat().st_size) > _MOST_RUNTIME_BYTES:
                path.unlink()


def _path(folder: Path, trt: TensorRT, subject: bytes) -> Path:
    digest = hashlib.sha256(f"{trt.target}\0{find_gpu()}\0".encode())
    digest.update(subject)
    return folder / digest.hexdigest()


def _read(path: Path) -> bytes:
    """Read a cache file, or nothing if the checksum at its start shows damage."""
    with suppress(OSError):
        data = path.read_bytes()
        if hashlib.sha256(data[32:]).digest() == data[:32]:
            with suppress(OSError):
                path.touch()  # The least recently used files are evicted first.
            return data[32:]
    return b""


def _write(path: Path, serialised: Any) -> None:
    if serialised is not None:
        data = bytes(serialised)
        with suppress(InputError, OSError):
            make_private_folder(path.parent)
            with replacing(path) as draft:
                draft.write_bytes(hashlib.sha256(data).digest() + data)


def _read_plain(path: Path) -> bytes:
    return path.read_bytes() if path.exists() else b""


def _write_plain(path: Path, serialised: Any) -> None:
    with replacing(path) as draft:
        draft.write_bytes(bytes(serialised))
