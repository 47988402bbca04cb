"""Keep large tensors in files in the work folder, so that graphs are cheap to copy."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx.external_data_helper import uses_external_data

from trtgraft.core.arrays import Array
from trtgraft.core.errors import InputError
from trtgraft.graph.protos import model_tensors, sparse_parts

WEIGHTS_FILE = "weights.bin"

_LINK_PREFIX = "source-weights-"
_LARGEST_INLINE_BYTES = 8192
_ALIGNMENT = 64
_CHUNK_BYTES = 1 << 24


@dataclass(frozen=True)
class Extent:
    """The range of a file that holds one tensor's bytes."""

    path: Path
    offset: int
    length: int

    def chunks(self) -> Iterator[bytes]:
        with self.path.open("rb") as file:
            file.seek(self.offset)
            remaining = self.length
            while remaining:
                if not (chunk := file.read(min(remaining, _CHUNK_BYTES))):
                    raise InputError(f"{self.path} was cut short while in use.", "Try again.")
                remaining -= len(chunk)
                yield chunk

    def digest(self) -> bytes:
        digest = hashlib.sha256()
        for chunk in self.chunks():
            digest.update(chunk)
        return digest.digest()


def external_extents(model: onnx.ModelProto, source: Path) -> list[Extent]:
    """Locate the external data of a model that was read from `source`."""
    return [extent_of(t, source) for t in model_tensors(model) if uses_external_data(t)]


def named_files(model: onnx.ModelProto, source: Path) -> set[Path]:
    """Return the paths at which a model that was read from `source` expects external data."""
    tensors = filter(uses_external_data, model_tensors(model))
    names = {_entries(tensor).get("location", "") for tensor in tensors}
    # Protobuf returns a name that is not UTF-8 as bytes.
    return {source.parent / name for name in map(os.fsdecode, names) if "\0" not in name}


def set_aside(model: onnx.ModelProto, source: Path, folder: Path) -> None:
    """Make every large tensor refer to a file in `folder`, and every small one hold its data."""
    for tensor in filter(uses_external_data, sparse_parts(model)):
        _hold(tensor, b"".join(extent_of(tensor, source).chunks()))
    settled = {id(tensor): tensor for tensor in sparse_parts(model)}
    settled |= {id(tensor): tensor for tensor in _link_in_place(model, source, folder)}
    with (folder / WEIGHTS_FILE).open("wb") as file:
        for tensor in (t for t in model_tensors(model) if id(t) not in settled):
            if not uses_external_data(tensor):
                if len(data := tensor.raw_data) > _LARGEST_INLINE_BYTES:
                    _append(tensor, [data], file, WEIGHTS_FILE)
            elif (extent := extent_of(tensor, source)).length > _LARGEST_INLINE_BYTES:
                _append(tensor, extent.chunks(), file, WEIGHTS_FILE)
            else:
                _hold(tensor, b"".join(extent.chunks()))


def store(values: Array, folder: Path) -> onnx.TensorProto:
    """Return a new tensor. If it is large, its data goes to the weights file in `folder`."""
    tensor = onnx.numpy_helper.from_array(np.asarray(values))
    if len(data := tensor.raw_data) > _LARGEST_INLINE_BYTES:
        tensor = onnx.TensorProto(dims=tensor.dims, data_type=tensor.data_type)
        with (folder / WEIGHTS_FILE).open("ab") as file:
            _append(tensor, [data], file, WEIGHTS_FILE)
    return tensor


def _link_in_place(model: onnx.ModelProto, source: Path, folder: Path) -> list[onnx.TensorProto]:
    """Link to the files of the main graph's large external weights, and return those tensors."""
    links: dict[Path, Path] = {}
    linked: list[onnx.TensorProto] = []
    for tensor in filter(uses_external_data, model.graph.initializer):
        extent = extent_of(tensor, source)
        if extent.length > _LARGEST_INLINE_BYTES:
            if extent.path not in links:
                links[extent.path] = link = folder / f"{_LINK_PREFIX}{len(links)}"
                link.unlink(missing_ok=True)
                try:
                    link.symlink_to(extent.path)
                except OSError:  # Windows lets few users make links, so their weights are copied.
                    return linked
            _point_to(tensor, links[extent.path].name, extent.offset, extent.length)
            linked.append(tensor)
    return linked


def linked_files(model: onnx.ModelProto, folder: Path) -> dict[str, NDArray[np.uint8]]:
    """Map each of the model's weight files into memory, if any of them is a link."""
    tensors = filter(uses_external_data, model.graph.initializer)
    names = {_entries(tensor)["location"] for tensor in tensors}
    if names <= {WEIGHTS_FILE}:
        return {}
    return {name: np.memmap(folder / name, np.uint8, "r") for name in sorted(names)}


def stored_extent(tensor: onnx.TensorProto, folder: Path) -> Extent:
    """Locate the data of a tensor that was set aside in `folder`."""
    entries = _entries(tensor)
    return Extent(folder / entries["location"], int(entries["offset"]), int(entries["length"]))


def stored_bytes(tensor: onnx.TensorProto, folder: Path) -> bytes:
    return b"".join(stored_extent(tensor, folder).chunks())


def bring_back(model: onnx.ModelProto, folder: Path) -> None:
    """Make `model` whole again, in memory."""
    for tensor in filter(uses_external_data, model_tensors(model)):
        _hold(tensor, stored_bytes(tensor, folder))


def gather(model: onnx.ModelProto, folder: Path, file: BinaryIO, location: str) -> None:
    """Copy the weights that `model` still uses to one file, which it will know as `location`."""
    for tensor in filter(uses_external_data, model_tensors(model)):
        _append(tensor, stored_extent(tensor, folder).chunks(), file, location)


def _append(
    tensor: onnx.TensorProto, chunks: Iterable[bytes], file: BinaryIO, location: str
) -> None:
    file.write(bytes(-file.tell() % _ALIGNMENT))
    _point_to(tensor, location, file.tell(), sum(map(file.write, chunks)))


def _hold(tensor: onnx.TensorProto, data: bytes) -> None:
    tensor.ClearField("external_data")
    tensor.ClearField("data_location")
    tensor.raw_data = data


def _point_to(tensor: onnx.TensorProto, location: str, offset: int, length: int) -> None:
    tensor.ClearField("raw_data")
    tensor.ClearField("external_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in (("location", location), ("offset", offset), ("length", length)):
        tensor.external_data.add(key=key, value=str(value))


def _entries(tensor: onnx.TensorProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in tensor.external_data}


def extent_of(tensor: onnx.TensorProto, model: Path) -> Extent:
    """Locate an external tensor of the user's model, and check that its file holds all of it."""
    entries = _entries(tensor)
    path = _external_file(tensor.name, entries.get("location", ""), model)
    size = path.stat().st_size
    try:
        offset = int(entries.get("offset", 0))
        length = int(entries.get("length", size - offset))
    except ValueError:
        offset = length = -1
    if min(offset, length) < 0 or offset + length > size:
        raise InputError(
            f"{path} does not hold all of tensor {tensor.name!r}.", "Download it again."
        )
    return Extent(path, offset, length)


def _external_file(tensor: str, location: str, model: Path) -> Path:
    place = f"Tensor {tensor!r} keeps its data in {location!r}"
    try:
        path = (model.parent / location).resolve()
        # In a Hugging Face cache, the model and its data are both links into one other folder.
        if (
            not path.is_relative_to(model.parent.resolve())
            and path.parent != model.resolve().parent
        ):
            raise InputError(
                f"{place}, which leaves the model's folder.", "Put the data file beside the model."
            )
        if path.is_file():
            path.open("rb").close()
            return path
    except (OSError, RuntimeError, TypeError, ValueError):  # such as a loop of links, or a NUL
        pass
    raise InputError(f"{place}, which is missing or unreadable.", "Put that file beside the model.")
