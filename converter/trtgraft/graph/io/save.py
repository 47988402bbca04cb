"""Write a model for the user to keep."""

from pathlib import Path

import onnx
from onnx.external_data_helper import uses_external_data

from trtgraft.core.files import data_path, locked, replacing
from trtgraft.graph.io import weights
from trtgraft.graph.protos import model_tensors

_PROTOBUF_LIMIT = 2**31 - 2**20


def save_model(skeleton: onnx.ModelProto, folder: Path, path: Path) -> list[Path]:
    """Write the model, with its weights beside it if they pass 2 GB. Return the files written."""
    model = onnx.ModelProto()
    model.CopyFrom(skeleton)
    stored = filter(uses_external_data, model_tensors(model))
    size = model.ByteSize() + sum(weights.stored_extent(t, folder).length for t in stored)
    if size < _PROTOBUF_LIMIT:
        weights.bring_back(model, folder)
        with replacing(path) as draft:
            draft.write_bytes(model.SerializeToString())
        return [path]
    data = data_path(path)
    with locked(path), replacing(path) as draft, replacing(data) as data_draft:
        with data_draft.open("wb") as file:
            weights.gather(model, folder, file, data.name)
        draft.write_bytes(model.SerializeToString())
        # After a kill between the renames, the old graph would read the new weights unawares.
        path.unlink(missing_ok=True)
    return [path, data]
