"""TensorRT's timing cache and TensorRT-RTX's runtime cache, kept in a folder between runs.

Both only save time, and TensorRT rejects one that does not suit it, so a file that cannot be read
or written is passed over. If two processes write at once, the later one's file stays.
"""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from trtgraft.core.errors import InputError
from trtgraft.core.files import make_private_folder, replacing
from trtgraft.core.target import Kernels
from trtgraft.trt.flavour import TensorRT, compiles_at_load, create_context
from trtgraft.trt.gpu import find_gpu

# Context variables would not reach the threads that load stages.
_folders: list[Path] = []
_shared: list[Path] = []


@contextmanager
def keeping_caches(folder: Path | None, work_folder: Path | None = None) -> Iterator[None]:
    """Keep caches in `folder`. In `work_folder`, a job's engines share their compiled kernels."""
    before = _folders[:], _shared[:]
    _folders.extend([folder] if folder else [])
    _shared.extend([work_folder / "kernels"] if work_folder else [])
    try:
        yield
    finally:
        _folders[:], _shared[:] = before


@contextmanager
def timing_cache(trt: TensorRT, config: Any) -> Iterator[None]:
    """Use the timing cache for one build. Each set of builder flags has a cache of its own."""
    if not _folders or compiles_at_load(trt):
        yield
        return
    path = _path("timing", trt, str(config.flags).encode())
    cache = config.create_timing_cache(_read(path))
    if cache is None or not config.set_timing_cache(cache, ignore_mismatch=False):
        cache = config.create_timing_cache(b"")
        config.set_timing_cache(cache, ignore_mismatch=False)
    trt.take_errors()
    yield
    if (latest := config.create_timing_cache(_read(path))) is not None:
        cache.combine(latest, ignore_mismatch=False)  # Another build may have added to it.
    trt.take_errors()
    _write(path, cache.serialize())


def start_context(
    trt: TensorRT, engine: Any, plan: bytes, kernels: Kernels
) -> tuple[Any, Any, Callable[[], None]]:
    """Return an execution context that uses the runtime cache, and what must outlive it.

    Also returns a function to call after a run that compiled more kernels, which shares them.
    """
    if not (_folders or _shared) or not compiles_at_load(trt):
        return *create_context(trt, engine, kernels), lambda: None
    config, own = engine.create_runtime_config(), [_path("runtime", trt, plan)] if _folders else []
    cache, shared = config.create_runtime_cache(), _shared[-1:]
    # A witness or a repair differs little from the engine before it, so most kernels serve again.
    stored = ((path, _read(path)) for path in (*shared, *own))
    source = next((path for path, data in stored if data and cache.deserialize(data)), None)
    config.set_runtime_cache(cache)
    trt.take_errors()

    def share() -> None:
        for path in shared if kernels == "first" else ():  # Others would hide the first kernels.
            _write(path, cache.serialize())

    context, _ = create_context(trt, engine, kernels, config)  # compiles what the cache lacks
    if context is not None:
        share()
        for path in (path for path in own if path != source):
            _write(path, cache.serialize())
    return context, (config, cache), share


def _path(kind: str, trt: TensorRT, subject: bytes) -> Path:
    digest = hashlib.sha256(f"{trt.target}\0{find_gpu()}\0".encode())
    digest.update(subject)
    return _folders[-1] / kind / digest.hexdigest()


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
