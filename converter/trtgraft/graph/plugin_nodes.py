"""Nodes that stand for plugins. Each calls a local function that does the same in plain ONNX."""

from collections.abc import Sequence

import numpy as np
import onnx

import trtgraft_plugins
from trtgraft.core.shapes import Shape
from trtgraft.graph.analysis.facts import Fact
from trtgraft.graph.protos import all_nodes
from trtgraft_plugins import Plugin

PLUGIN_DOMAIN = "trtgraft"


def plugin_of(node: onnx.NodeProto) -> Plugin | None:
    spec = trtgraft_plugins.find(node.op_type) if node.domain == PLUGIN_DOMAIN else None
    values = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute} if spec else {}
    return spec.from_attributes(values) if spec else None


def plugin_nodes(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    return [node for node in all_nodes(model.graph) if plugin_of(node)]


def plugin_outputs(plugin: Plugin, inputs: Sequence[Fact]) -> list[Fact]:
    """Infer a plugin's outputs by its own rules. Shapes are known only if all its inputs' are."""
    data = [fact for index, fact in enumerate(inputs) if index not in plugin.shape_inputs]
    dtypes = [fact.dtype for fact in data if fact.dtype is not None]
    if len(dtypes) < len(data):
        return [Fact()] * plugin.output_count
    shapes = [shape for fact in data if (shape := fact.static_shape) is not None]
    known = (_shape_value(inputs[index]) for index in plugin.shape_inputs)
    values = [value for value in known if value is not None]
    if len(shapes) + len(values) < len(inputs):
        return [Fact(dtype) for dtype in plugin.output_dtypes(dtypes)]
    return list(map(Fact, plugin.output_dtypes(dtypes), plugin.output_shapes(shapes, values)))


def _shape_value(fact: Fact) -> Shape | None:
    """Read a shape input. Between stages, it travels as the dimensions of an empty float tensor."""
    if fact.dtype == np.float32:
        return fact.static_shape and fact.static_shape[1:]
    return None if fact.value is None else tuple(fact.value.ravel().tolist())


def without_references(model: onnx.ModelProto) -> onnx.ModelProto:
    """Drop the plugins' ONNX functions, which the parser would silently build if it lacked one."""
    bare = onnx.ModelProto()
    bare.CopyFrom(model)
    bare.ClearField("functions")
    return bare
