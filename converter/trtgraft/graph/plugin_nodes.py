"""Nodes that stand for plugins. Each calls a local function that does the same in plain ONNX."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

import trtgraft_plugins
from trtgraft.core.errors import InputError, with_users_line
from trtgraft.graph.analysis.facts import Entry, Fact
from trtgraft.graph.protos import all_nodes
from trtgraft_plugins import Plugin, PluginError

PLUGIN_DOMAIN = "trtgraft"


def plugin_of(node: onnx.NodeProto) -> Plugin | None:
    return plugin_named_by(node) if node.domain == PLUGIN_DOMAIN else None


def plugin_named_by(node: onnx.NodeProto) -> Plugin | None:
    spec = trtgraft_plugins.find(node.op_type)
    values = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute} if spec else {}
    return spec.from_attributes(values) if spec else None


def plugin_nodes(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    return [node for node in all_nodes(model.graph) if plugin_of(node)]


class _Size:
    """A dynamic size, for a plugin's shape rule. Arithmetic on it gives an unknown one."""

    def __init__(self, symbol: Any = None) -> None:
        self.symbol = symbol

    def _unknown(self, other: object) -> "_Size":
        return _Size()

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _unknown
    __floordiv__ = __rfloordiv__ = _unknown


def plugin_outputs(plugin: Plugin, inputs: Sequence[Fact]) -> list[Fact]:
    """Infer a plugin's outputs by its own rules. Ranks are known only if all its inputs' are."""
    try:
        return _outputs(plugin, inputs)
    except PluginError:
        raise
    except Exception as problem:  # the user's code
        raise InputError(
            f"The plugin {plugin.op_type} failed to describe its outputs: "
            f"{with_users_line(problem)}.",
            "Mend it. A dynamic size has only +, -, * and //.",
        ) from None


def _outputs(plugin: Plugin, inputs: Sequence[Fact]) -> list[Fact]:
    data = [fact for index, fact in enumerate(inputs) if index not in plugin.shape_inputs]
    dtypes = [fact.dtype for fact in data if fact.dtype is not None]
    if len(dtypes) < len(data):
        return [Fact()] * plugin.output_count
    shapes = [_sizes(fact.dims) for fact in data if fact.shape is not None]
    known = (_shape_value(inputs[index]) for index in plugin.shape_inputs)
    values = [_sizes(value) for value in known if value is not None]
    if len(shapes) + len(values) < len(inputs):
        return [Fact(dtype) for dtype in plugin.output_dtypes(dtypes)]
    return list(map(_fact, plugin.output_dtypes(dtypes), plugin.output_shapes(shapes, values)))


def _sizes(dims: Sequence[Entry]) -> tuple[Any, ...]:
    return tuple(dim if isinstance(dim, int) else _Size(dim) for dim in dims)


def _fact(dtype: np.dtype[Any], sizes: Sequence[Any]) -> Fact:
    shape = tuple(None if isinstance(size, _Size) else size for size in sizes)
    symbols = tuple(size.symbol if isinstance(size, _Size) else None for size in sizes)
    return Fact(dtype, shape, None, symbols if any(symbols) else ())


def _shape_value(fact: Fact) -> Sequence[Entry] | None:
    """Read a shape input. It may travel as the dimensions of an empty float tensor."""
    if fact.dtype == np.float32:
        return fact.shape and fact.dims[1:]
    return fact.entries if fact.is_short_vector else None


def without_references(model: onnx.ModelProto) -> onnx.ModelProto:
    """Drop the plugins' ONNX functions, which the parser would silently build if it lacked one."""
    bare = onnx.ModelProto()
    bare.CopyFrom(model)
    bare.ClearField("functions")
    return bare
