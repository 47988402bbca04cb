"""Read sample inputs from files. Nothing is unpickled."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx.external_data_helper import uses_external_data

from trtgraft.core.arrays import Feeds, check_names, conform
from trtgraft.core.errors import Error, InputError, first_line
from trtgraft.core.interface import RNG_INPUT, TensorSpec

_FORMATS = ".npz, .npy, Polygraphy's .json, a test_data_set_N folder, or a folder of those"

_Named = tuple[str, dict[str, Any]]


def read_samples(
    sources: Sequence[str | dict[str, Any]], inputs: Sequence[TensorSpec]
) -> list[tuple[str, Feeds]]:
    """Return each sample's name, and its arrays in the model's own types."""
    names = [spec.name for spec in inputs]
    samples = []
    for number, source in enumerate(sources, start=1):
        given = [(f"sample {number}", source)] if isinstance(source, dict) else None
        for label, arrays in given or _read_path(Path(str(source)), names):
            try:
                check_names(arrays.keys() - {RNG_INPUT}, inputs)
                samples.append((label, {s.name: conform(arrays[s.name], s) for s in inputs}))
            except InputError as problem:
                raise InputError(f"{label}: {problem}") from None
    return samples


def _read_path(path: Path, names: list[str]) -> list[_Named]:
    if not path.exists():
        raise InputError(f"There is no input data at {path}. Check the path.")
    found = list(_read(path, names))
    if not found:
        raise InputError(f"{path} holds no input data. Give {_FORMATS}.")
    return found


def _read(path: Path, names: list[str]) -> Iterator[_Named]:
    try:
        if path.is_dir():
            yield from _read_folder(path, names)
        elif path.suffix.lower() == ".json":
            yield from _read_polygraphy(path)
        elif path.suffix.lower() in (".npy", ".npz"):
            yield path.name, _read_numpy(path, names)
    except Error:
        raise
    except Exception as problem:  # zip, protobuf, JSON and NumPy each have errors of their own
        raise InputError(
            f"Cannot read {path}: {first_line(problem)}. Save it again, as {_FORMATS}."
        ) from None


def _read_folder(folder: Path, names: list[str]) -> Iterator[_Named]:
    entries = sorted((p for p in folder.iterdir() if not p.name.startswith(".")), key=_natural)
    tensors = [path for path in entries if re.fullmatch(r"input_\d+\.pb", path.name)]
    by_input = {path.stem: path for path in entries if path.suffix.lower() == ".npy"}
    if tensors:
        yield folder.name, _read_test_data_set(tensors, names)
        return
    if by_input.keys() & set(names):
        yield folder.name, {name: _load(by_input[name]) for name in names if name in by_input}
        # Beside x.npy, x2.npy is another sample, and y.npy is more likely an expected output.
        others = [p for n, p in by_input.items() if [n] != names and n.startswith(names[0])]
        entries = [p for p in entries if p.suffix.lower() != ".npy"] + others * (len(names) == 1)
    for entry in entries:
        loops_back = entry.is_symlink() and any(
            entry.resolve() == step.resolve()
            for step in (*entry.parents, *folder.resolve().parents)
        )
        if not loops_back:
            yield from _read(entry, names)


def _natural(path: Path) -> list[str]:
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", path.name)]


def _load(path: Path) -> Any:
    with path.open("rb") as file:
        if file.read(23) == b"version https://git-lfs":
            raise InputError(f"{path} is a Git LFS pointer. Fetch the data with `git lfs pull`.")
    return np.load(path, allow_pickle=False)


def _read_numpy(path: Path, names: list[str]) -> dict[str, Any]:
    loaded = _load(path)
    if isinstance(loaded, np.ndarray):
        arrays = {"arr_0": loaded}
    else:
        with loaded:
            arrays = dict(loaded)
    if list(arrays) != ["arr_0"] or "arr_0" in names:
        return arrays
    if len(names) != 1:
        raise InputError(
            f"{path} holds one unnamed array, but the model has {len(names)} inputs. "
            "Save them by name: numpy.savez(path, **inputs)."
        )
    return {names[0]: arrays["arr_0"]}


def _read_test_data_set(paths: list[Path], names: list[str]) -> dict[str, Any]:
    tensors = [onnx.TensorProto.FromString(path.read_bytes()) for path in paths]
    if any(map(uses_external_data, tensors)):
        raise ValueError("a tensor keeps its data in another file")
    labels = [tensor.name for tensor in tensors]
    if len(tensors) == len(names) and set(labels).isdisjoint(names):
        labels = names  # the format goes by position; names are optional
    return dict(zip(labels, map(onnx.numpy_helper.to_array, tensors), strict=True))


def _read_polygraphy(path: Path) -> Iterator[_Named]:
    from polygraphy.json import from_json

    document = json.loads(path.read_bytes())
    for number, sample in enumerate(document if isinstance(document, list) else [document], 1):
        if not isinstance(sample, dict):
            raise ValueError("it is not a list of mappings from input name to array")
        arrays = {}
        for name, entry in sample.items():
            # Polygraphy's other classes, such as torch.Tensor, are pickles.
            if isinstance(entry, dict) and not _is_encoded_array(entry):
                raise ValueError(f"{name!r} is not a NumPy array")
            arrays[name] = from_json(json.dumps(entry)) if isinstance(entry, dict) else entry
        yield f"{path.name} #{number}", arrays


def _is_encoded_array(entry: dict[str, Any]) -> bool:
    return (
        entry.keys() == {"array", "polygraphy_class"}
        and entry["polygraphy_class"] == "ndarray"
        and isinstance(entry["array"], str)
    )
