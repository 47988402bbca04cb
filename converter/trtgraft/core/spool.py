"""Keep sets of arrays on disk, so that memory does not grow with their number."""

import pickle
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from trtgraft.core.errors import InputError

_SMALL_BYTES = 2**16
_HELD_BYTES = 2**22  # A few small samples are not worth a file each.


class Spooled:
    """One set of arrays in a temporary folder, which lasts as long as the original of this does."""

    def __init__(self, arrays: Mapping[str, Any], folder: Path | None) -> None:
        own = tempfile.mkdtemp(prefix="trtgraft-", dir=folder)
        weakref.finalize(self, shutil.rmtree, own, ignore_errors=True)
        self._path = Path(own, "arrays")
        self._offsets: dict[str, int] = {}
        # An .npz file would forget types such as bfloat16. Only this class writes the file.
        with self._path.open("wb") as file:
            for name, array in arrays.items():
                self._offsets[name] = file.tell()
                pickle.dump(array, file, protocol=5)  # Earlier ones copy an array on each way.

    def __call__(self) -> dict[str, Any]:
        return {name: self.get(name) for name in self._offsets}

    def get(self, name: str) -> Any:
        """Load only the array of this name. Return None if there is none."""
        if name not in self._offsets:
            return None
        with self._path.open("rb") as file:
            file.seek(self._offsets[name])
            return pickle.load(file)


Source = str | dict[str, Any] | Spooled  # A path, or one set of arrays.


class Loaded(Sequence[dict[str, Any]]):
    """A sequence of sets of arrays, each of which is loaded when it is read and is not kept."""

    def __init__(self, loaders: Iterable[Callable[[], dict[str, Any]]]) -> None:
        self._loaders = list(loaders)

    def __len__(self) -> int:
        return len(self._loaders)

    def __getitem__(self, index: Any) -> Any:
        return Loaded(self._loaders[index]) if isinstance(index, slice) else self._loaders[index]()


def loader_of(arrays: dict[str, Any], folder: Path) -> Callable[[], dict[str, Any]]:
    """Return a function that gives the arrays: from memory if they are small, or else from disk."""
    is_small = sum(getattr(array, "nbytes", 0) for array in arrays.values()) <= _SMALL_BYTES
    return partial(dict, arrays) if is_small else Spooled(arrays, folder)


def spool(sources: Iterable[Any], folder: Path | None = None) -> Iterator[Any]:
    """Yield each source, with a mapping of arrays copied to memory or, past a few MB, to disk.

    The copy matters because a data loader may fill the same buffer again.
    """
    held = 0
    for source in sources:
        if not isinstance(source, Mapping):
            yield source
            continue
        arrays = {str(name): _array_or_blank(data, name) for name, data in source.items()}
        held += sum(array.nbytes for array in arrays.values())
        if held > _HELD_BYTES:
            yield Spooled(arrays, folder)
        else:
            yield {name: array.copy() for name, array in arrays.items()}


def _array_or_blank(data: Any, name: str) -> Any:
    """A sample may hold labels and notes. A blank is refused only if the model takes that name."""
    import numpy as np  # It is slow to import.

    from trtgraft.core.arrays import as_array

    try:
        return as_array(data, name)
    except InputError:
        return np.array(None)
