"""Read the arrays in one data file. Nothing is unpickled."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx.external_data_helper import uses_external_data

from trtgraft.core.arrays import Array
from trtgraft.core.errors import Error, InputError, first_line

FORMATS = ".npz, .npy, .pb, Polygraphy's .json, a test_data_set_N folder, or a folder of those"


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        with path.open("rb") as file:
            if file.read(23) == b"version https://git-lfs":
                raise InputError(f"{path} is a Git LFS pointer.", "Fetch it with `git lfs pull`.")
        yield
    except Error:
        raise
    except Exception as problem:  # zip, protobuf, JSON and NumPy each have errors of their own
        raise InputError(
            f"Cannot read {path}: {first_line(problem)}.", f"Save it again, as {FORMATS}."
        ) from None


def read_array(path: Path) -> tuple[str, Array]:
    """Return the name, which may be empty, and the values in a .npy or .pb file."""
    with _reading(path):
        if path.suffix.lower() == ".npy":
            with path.open("rb") as file:
                return "", np.lib.format.read_array(file, allow_pickle=False)
        tensor = onnx.TensorProto.FromString(path.read_bytes())
        if uses_external_data(tensor):
            raise ValueError("the tensor keeps its data in another file")
        return tensor.name, onnx.numpy_helper.to_array(tensor)


def read_arrays(paths: Mapping[str, Path]) -> dict[str, Array]:
    return {name: read_array(path)[1] for name, path in paths.items()}


def names_in_npz(path: Path) -> list[str]:
    with _reading(path), path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
        return list(archive.files)


def read_npz(path: Path, members: Mapping[str, str]) -> dict[str, Array]:
    """`members` maps the name that each array is to have to its name in the file."""
    with _reading(path), path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
        return {name: archive[member] for name, member in members.items()}


def read_json(path: Path) -> list[dict[str, Any]]:
    """Return the mappings in Polygraphy's file of inputs or of outputs, still encoded."""
    with _reading(path):
        document = _unwrapped(json.loads(path.read_bytes()))
        samples = document if isinstance(document, list) else [document]
        if not all(isinstance(sample, dict) for sample in samples):
            raise ValueError("it is not a list of mappings from name to array")
        return samples


def _unwrapped(entry: Any) -> Any:
    """Strip the containers that `polygraphy run --save-outputs` adds. The first runner counts."""
    kind = entry.get("polygraphy_class") if isinstance(entry, dict) else None
    if kind == "RunResults":
        return [_unwrapped(result) for result in entry["lst"][0][1]]
    if kind == "IterationResult":
        return {name: _unwrapped(array) for name, array in entry["outputs"].items()}
    return entry["values"] if kind in ("LazyArray", "LazyNumpyArray") else entry


def decoded(sample: Mapping[str, Any], path: Path) -> dict[str, Any]:
    from polygraphy.json import from_json

    with _reading(path):
        for name, entry in sample.items():
            # Polygraphy's other classes, such as torch.Tensor, are pickles.
            if isinstance(entry, dict) and not _is_encoded_array(entry):
                raise ValueError(f"{name!r} is not a NumPy array")
        return {
            n: from_json(json.dumps(e)) if isinstance(e, dict) else e for n, e in sample.items()
        }


def _is_encoded_array(entry: dict[str, Any]) -> bool:
    return (
        entry.keys() == {"array", "polygraphy_class"}
        and entry["polygraphy_class"] == "ndarray"
        and isinstance(entry["array"], str)
    )
