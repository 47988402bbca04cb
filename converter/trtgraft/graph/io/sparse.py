"""Make a model's sparse tensors dense, as ONNX Runtime does. TensorRT has no sparse storage."""

import math
from pathlib import Path

import numpy as np
import onnx

from trtgraft.core.errors import InputError
from trtgraft.core.shapes import format_shape
from trtgraft.graph.io import weights
from trtgraft.graph.io.soundness import HIGHEST_RANK
from trtgraft.graph.protos import STANDARD_DOMAINS, all_graphs, numpy_type, subgraphs_of

MOST_DENSE_BYTES = 2**32  # docs/limits.md states this.


def make_dense(model: onnx.ModelProto, folder: Path) -> None:
    """Replace the sparse initializers and Constants of every graph. Large ones go to `folder`."""
    bodies = (body for each in model.functions for node in each.node for body in subgraphs_of(node))
    graphs = [graph for top in (model.graph, *bodies) for graph in all_graphs(top)]
    constants = [
        (node, attribute)
        for graph in graphs
        for node in graph.node
        if node.op_type == "Constant" and node.domain in STANDARD_DOMAINS
        for attribute in node.attribute
        if attribute.name == "sparse_value"
    ]
    initializers = [(graph, sparse) for graph in graphs for sparse in graph.sparse_initializer]
    if not constants and not initializers:
        return
    _check_size([*(a.sparse_tensor for _, a in constants), *(s for _, s in initializers)])
    names = set()
    for node, attribute in constants:
        dense = _dense(attribute.sparse_tensor, "".join(node.output), folder)
        attribute.CopyFrom(onnx.helper.make_attribute("value", dense))
        names.update(node.output)
    for graph, sparse in initializers:
        graph.initializer.append(_dense(sparse, sparse.values.name, folder))
        names.add(sparse.values.name)
    for graph in graphs:
        graph.ClearField("sparse_initializer")
        for info in (*graph.input, *graph.output, *graph.value_info):
            if info.name in names and info.type.HasField("sparse_tensor_type"):
                declared = info.type.sparse_tensor_type.SerializeToString()
                info.type.tensor_type.ParseFromString(declared)  # The two have the same fields.


def _check_size(tensors: list[onnx.SparseTensorProto]) -> None:
    size = sum(abs(math.prod(t.dims)) * numpy_type(t.values.data_type).itemsize for t in tensors)
    if size > MOST_DENSE_BYTES:
        raise InputError(
            f"The model's sparse tensors take {size:,} bytes when dense, and the limit is "
            f"{MOST_DENSE_BYTES:,}.",
            "Export them dense, as external data.",
        )


def _dense(sparse: onnx.SparseTensorProto, name: str, folder: Path) -> onnx.TensorProto:
    shape = tuple(sparse.dims)
    try:
        values = onnx.numpy_helper.to_array(sparse.values)
        dense = np.full(shape, "" if values.dtype.hasobject else 0, values.dtype)
        if values.size:
            indices = onnx.numpy_helper.to_array(sparse.indices)
            # An index is either a row of coordinates, or a place in the flattened tensor.
            places = np.ravel_multi_index(tuple(indices.T), shape) if indices.ndim == 2 else indices
            if places.shape != values.shape or places.min() < 0:
                raise IndexError
            dense.reshape(-1)[places] = values
        if dense.ndim > HIGHEST_RANK:
            raise ValueError
    except (IndexError, TypeError, ValueError):
        raise InputError(
            f"The indices of sparse tensor {name!r} do not fit its values or its shape, "
            f"{format_shape(shape)}.",
            "Export or download the model again.",
        ) from None
    tensor = weights.store(dense, folder)
    tensor.name = name
    return tensor
