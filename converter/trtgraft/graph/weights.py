"""Large tensors wait in one file in the work folder, so that graphs are cheap to copy."""

import hashlib
from collections.abc import Iterator
from pathlib import Path

import onnx
from onnx.external_data_helper import uses_external_data

from trtgraft.core.errors import InputError
from trtgraft.graph.protos import all_tensors

WEIGHTS_FILE = "weights.bin"

_LARGEST_INLINE_BYTES = 8192
_ALIGNMENT = 64
_CHUNK_BYTES = 1 << 24


def set_aside(model: onnx.ModelProto, source: Path, folder: Path) -> list[bytes]:
    """Move large tensors to the weights file. Returns a digest of each external one."""
    digests = []
    with (folder / WEIGHTS_FILE).open("wb") as store:
        for tensor in all_tensors(model.graph):
            if uses_external_data(tensor):
                data = b"".join(_read_external(tensor, source))
                digests.append(hashlib.sha256(data).digest())
            else:
                data = tensor.raw_data
            if len(data) > _LARGEST_INLINE_BYTES:
                store.write(bytes(-store.tell() % _ALIGNMENT))
                _point_to(tensor, WEIGHTS_FILE, store.tell(), store.write(data))
            elif uses_external_data(tensor):
                _hold(tensor, data)
    return digests


def stored_bytes(tensor: onnx.TensorProto, folder: Path) -> bytes:
    return b"".join(_read_external(tensor, folder / WEIGHTS_FILE))


def bring_back(model: onnx.ModelProto, folder: Path) -> None:
    """Make `model` whole again, in memory."""
    for tensor in filter(uses_external_data, all_tensors(model.graph)):
        _hold(tensor, stored_bytes(tensor, folder))


def rename_store(model: onnx.ModelProto, location: str) -> None:
    for tensor in all_tensors(model.graph):
        for entry in tensor.external_data:
            if entry.key == "location":
                entry.value = location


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


def _read_external(tensor: onnx.TensorProto, model: Path) -> Iterator[bytes]:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    path = _external_file(tensor.name, entries.get("location", ""), model)
    size = path.stat().st_size
    try:
        offset = int(entries.get("offset", 0))
        remaining = int(entries.get("length", size - offset))
    except ValueError:
        offset = remaining = -1
    if min(offset, remaining) < 0 or offset + remaining > size:
        raise InputError(f"{path} does not hold all of tensor {tensor.name!r}. Download it again.")
    with path.open("rb") as file:
        file.seek(offset)
        while chunk := file.read(min(remaining, _CHUNK_BYTES)):
            remaining -= len(chunk)
            yield chunk


def _external_file(tensor: str, location: str, model: Path) -> Path:
    path = (model.parent / location).resolve()
    # In a Hugging Face cache, the model and its data are both links into one other folder.
    if not (path.is_relative_to(model.parent.resolve()) or path.parent == model.resolve().parent):
        raise InputError(
            f"Tensor {tensor!r} keeps its data at {location!r}, which leaves the model's folder. "
            "Put the data file beside the model."
        )
    if not path.is_file():
        raise InputError(
            f"Tensor {tensor!r} keeps its data in {location!r}, which is missing. "
            "Put that file beside the model."
        )
    return path
