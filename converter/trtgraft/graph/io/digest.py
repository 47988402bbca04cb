"""A digest that identifies a graph, wherever its weights happen to be stored."""

import hashlib
from pathlib import Path

import onnx
from onnx.external_data_helper import uses_external_data

from trtgraft.graph.io.weights import stored_extent
from trtgraft.graph.protos import model_tensors


def graph_digest(model: onnx.ModelProto, folder: Path) -> str:
    bare = onnx.ModelProto()
    bare.CopyFrom(model)
    for tensor in filter(uses_external_data, model_tensors(bare)):
        tensor.raw_data = stored_extent(tensor, folder).digest()
        tensor.ClearField("external_data")
    return hashlib.sha256(bare.SerializeToString(deterministic=True)).hexdigest()
