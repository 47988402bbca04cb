"""Write named arrays to an .npz file."""

import zipfile
from pathlib import Path

import numpy as np

from trtgraft.core.arrays import Feeds
from trtgraft.core.files import replacing


def save_arrays(arrays: Feeds, path: Path) -> None:
    """Write what numpy.savez would. Unlike that function, this takes an array named `file`."""
    with replacing(path) as draft, zipfile.ZipFile(draft, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
