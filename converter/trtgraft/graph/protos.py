"""Helpers that walk and read ONNX protos."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import onnx

from trtgraft.core.interface import TensorSpec

STANDARD_DOMAINS = (None, "", "ai.onnx")

RANDOM_OPS = frozenset(
    {"RandomUniform", "RandomUniformLike", "RandomNormal", "RandomNormalLike"}
    | {"Bernoulli", "Multinomial", "Dropout"}
)


def subgraphs_of(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    attributes = node.attribute  # most nodes have none, and an empty field is slow to iterate
    return [a.g for a in attributes if a.HasField("g")] if attributes else []


def all_graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for subgraph in subgraphs_of(node):
            yield from all_graphs(subgraph)


def all_nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    return with_subgraphs(graph.node)


def with_subgraphs(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """Yield the nodes in order, each followed by those of its subgraphs."""
    for node in nodes:
        yield node
        for subgraph in subgraphs_of(node):
            yield from all_nodes(subgraph)


def reads_of(node: onnx.NodeProto) -> list[str]:
    """Return the names of the node's inputs, and of all inputs inside its subgraphs."""
    inner = (name for body in subgraphs_of(node) for n in all_nodes(body) for name in n.input)
    return [name for name in (*node.input, *inner) if name]


def all_tensors(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    return (tensor for scope in all_graphs(graph) for tensor in _own_tensors(scope))


def _own_tensors(scope: onnx.GraphProto | onnx.FunctionProto) -> Iterator[onnx.TensorProto]:
    yield from getattr(scope, "initializer", ())
    for attribute in (a for node in scope.node for a in node.attribute):
        yield from [attribute.t] if attribute.HasField("t") else attribute.tensors


def model_tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    """Yield every stored tensor of the model, including those in functions."""
    for scope in _scopes(model):
        yield from _own_tensors(scope)
    defaults = (a for function in model.functions for a in function.attribute_proto)
    yield from (attribute.t for attribute in defaults if attribute.HasField("t"))
    yield from sparse_parts(model)


def sparse_parts(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    for scope in _scopes(model):
        attributes = (a for node in scope.node for a in node.attribute)
        constants = [a.sparse_tensor for a in attributes if a.HasField("sparse_tensor")]
        for sparse in (*getattr(scope, "sparse_initializer", ()), *constants):
            yield from (sparse.values, sparse.indices)


def _scopes(model: onnx.ModelProto) -> Iterator[onnx.GraphProto | onnx.FunctionProto]:
    yield from all_graphs(model.graph)
    for function in model.functions:
        yield function
        bodies = (body for node in function.node for body in subgraphs_of(node))
        yield from (graph for body in bodies for graph in all_graphs(body))


def opset_of(model: onnx.ModelProto) -> int:
    return next((o.version for o in model.opset_import if o.domain in STANDARD_DOMAINS), 1)


def numpy_type(elem_type: int) -> np.dtype[Any]:
    return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(elem_type))


def onnx_type(dtype: Any) -> int:
    return int(onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def spec_of(info: onnx.ValueInfoProto) -> TensorSpec:
    tensor = info.type.tensor_type
    dtype = numpy_type(tensor.elem_type).name if tensor.elem_type else "undefined"
    if not tensor.HasField("shape"):
        return TensorSpec(info.name, dtype, None)
    sizes = (
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
        for dim in tensor.shape.dim
    )
    return TensorSpec(info.name, dtype, tuple(sizes))


def with_attributes_bound(
    template: onnx.NodeProto, given: Mapping[str, onnx.AttributeProto]
) -> onnx.NodeProto:
    """Copy a function's node, replacing references to attributes with the caller's values."""
    node = onnx.NodeProto(
        op_type=template.op_type,
        domain=template.domain,
        input=template.input,
        output=template.output,
    )
    for attribute in template.attribute:
        source = given.get(attribute.ref_attr_name) if attribute.ref_attr_name else attribute
        if source is not None:
            node.attribute.append(source)
            node.attribute[-1].name = attribute.name
    return node
