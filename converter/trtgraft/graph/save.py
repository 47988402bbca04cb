"""Write a model for the user to keep."""

import shutil
from pathlib import Path

import onnx

from trtgraft.core.files import replacing
from trtgraft.graph import weights

_PROTOBUF_LIMIT = 2**31 - 2**20


def save_model(skeleton: onnx.ModelProto, folder: Path, path: Path) -> list[Path]:
    """One file where it fits; otherwise the weights go beside it. Returns what was written."""
    model = onnx.ModelProto()
    model.CopyFrom(skeleton)
    store = folder / weights.WEIGHTS_FILE
    written = [path]
    if store.stat().st_size + model.ByteSize() < _PROTOBUF_LIMIT:
        weights.bring_back(model, folder)
    else:
        written.append(path.with_name(path.name + ".data"))
        weights.rename_store(model, written[1].name)
        with replacing(written[1]) as draft:
            shutil.copyfile(store, draft)
    with replacing(path) as draft:
        draft.write_bytes(model.SerializeToString())
    return written
