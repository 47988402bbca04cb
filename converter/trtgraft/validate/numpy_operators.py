"""NumPy references for the operators that ONNX Runtime lacks: a rule's, or a plugin's."""

from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np
import onnx

import trtgraft_plugins
from trtgraft.core.arrays import Array
from trtgraft.graph.ort import is_unknown_operator
from trtgraft.graph.protos import STANDARD_DOMAINS
from trtgraft.rewrites.rule import Reference

# It takes a node's inputs, with None for one that is left out, and returns the node's outputs.
Operator = Callable[..., Sequence[Array]]


def numpy_operator(node: onnx.NodeProto) -> Operator | None:
    """Return a function that computes the node, if only NumPy code says what it does."""
    if not is_unknown_operator(node):
        return None
    op = node.op_type if node.domain in STANDARD_DOMAINS else f"{node.domain}.{node.op_type}"
    attributes = {attribute.name: _value(attribute) for attribute in node.attribute}
    if reference := _references().get(op):
        return partial(reference, attributes)
    if spec := trtgraft_plugins.find(node.op_type):
        return lambda *inputs: spec.from_attributes(attributes).reference(
            *(x for x in inputs if x is not None)
        )
    return None


@cache
def _references() -> dict[str, Reference]:
    from trtgraft.rewrites.passes import NODE_RULES  # Few models need them, and they are many.

    return {op: rule.reference for rule in NODE_RULES if rule.reference for op in rule.ops}


def _value(attribute: onnx.AttributeProto) -> object:
    value = onnx.helper.get_attribute_value(attribute)
    if isinstance(value, onnx.TensorProto):
        return np.asarray(onnx.numpy_helper.to_array(value))
    return value.decode(errors="replace") if isinstance(value, bytes) else value
