"""Keep sets of arrays on disk, so that memory does not grow with their number."""

import pickle
import shutil
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

_HELD_BYTES = 2**22  # a few small samples are not worth a file each


class Spooled:
    """One set of arrays in a temporary folder, which lasts as long as the original of this does."""

    def __init__(self, arrays: Mapping[str, Any], folder: Path | None) -> None:
        own = tempfile.mkdtemp(prefix="trtgraft-", dir=folder)
        weakref.finalize(self, shutil.rmtree, own, ignore_errors=True)
        self._path = Path(own, "arrays")
        # An .npz file would forget types such as bfloat16. Only this class writes the file.
        with self._path.open("wb") as file:
            pickle.dump(dict(arrays), file)

    def __call__(self) -> dict[str, Any]:
        with self._path.open("rb") as file:
            return dict(pickle.load(file))


def spool(sources: Iterable[Any], folder: Path | None = None) -> Iterator[Any]:
    """Yield each source, with a mapping of arrays copied to memory or, past a few MB, to disk.

    The copy matters because a data loader may fill the same buffer again.
    """
    from trtgraft.core.arrays import as_array  # NumPy is slow to import

    held = 0
    for source in sources:
        if not isinstance(source, Mapping):
            yield source
            continue
        arrays = {str(name): as_array(data, name) for name, data in source.items()}
        held += sum(array.nbytes for array in arrays.values())
        if held > _HELD_BYTES:
            yield Spooled(arrays, folder)
        else:
            yield {name: array.copy() for name, array in arrays.items()}
