"""Decide when a new node needs a later opset than the model has."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import onnx

from trtgraft.graph.protos import STANDARD_DOMAINS, onnx_type

OLDEST_OPSET = 11
FORMULA_OPSET = 18

_TOOLS_ATTRIBUTES = ("__", "plugin_", "tensorrt_")  # notes, and requests for a plugin
# The opset from which a node means something else, though it reads the same.
_REDEFINED_AT = {"HammingWindow": 29}


class OpsetTooOldError(Exception):
    """A new node needs a later opset. `retry.edit` raises the model to it, and starts again."""

    def __init__(self, opset: int = FORMULA_OPSET) -> None:
        self.opset = opset


def is_redefined(op: str, opset: int) -> bool:
    return opset >= _REDEFINED_AT.get(op, opset + 1)


def require_opset_for(node: onnx.NodeProto, dtypes: Sequence[Any], opset: int) -> None:
    if opset < OLDEST_OPSET:
        raise OpsetTooOldError(OLDEST_OPSET)
    if opset < FORMULA_OPSET and node.domain in STANDARD_DOMAINS:
        form = (node.op_type, tuple(a.name for a in node.attribute), tuple(dtypes))
        if not _fits(*form, opset) and _fits(*form, FORMULA_OPSET):
            raise OpsetTooOldError


@cache
def _fits(op: str, attributes: tuple[str, ...], dtypes: tuple[Any, ...], opset: int) -> bool:
    if not onnx.defs.has(op, opset):
        return False
    schema = onnx.defs.get_schema(op, opset)
    return (
        len(dtypes) <= schema.max_input
        and schema.attributes.keys() >= set(attributes)
        and all(
            _type_text(dtype) in formal.types
            for dtype, formal in zip(dtypes, schema.inputs, strict=False)
            if dtype is not None
        )
    )


def unknown_part(node: onnx.NodeProto, opset: int) -> str | None:
    """Name an attribute or input of a standard operator that the installed onnx does not know."""
    if node.domain not in STANDARD_DOMAINS or not (known := _signature(node.op_type, opset)):
        return None
    for attribute in node.attribute:
        if attribute.name not in known[0] and not attribute.name.startswith(_TOOLS_ATTRIBUTES):
            return f"attribute {attribute.name!r}"
    return f"input number {len(node.input)}" if any(node.input[known[1] :]) else None


@cache
def _signature(op: str, opset: int) -> tuple[set[str], int] | None:
    """Return an operator's attributes in any version so far, and its greatest input count."""
    versions = range(1, min(opset, onnx.defs.onnx_opset_version()) + 1)
    schemas = [onnx.defs.get_schema(op, v) for v in versions if onnx.defs.has(op, v)]
    if not schemas:
        return None
    return {name for schema in schemas for name in schema.attributes}, schemas[-1].max_input


def _type_text(dtype: Any) -> str:
    return f"tensor({onnx.TensorProto.DataType.Name(onnx_type(dtype)).lower()})"
