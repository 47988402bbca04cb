"""Formulas are written for one opset. A model is raised to it only if a new node needs that."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import onnx

from trtgraft.graph.protos import STANDARD_DOMAINS, onnx_type

OLDEST_OPSET = 11
FORMULA_OPSET = 18


class OpsetTooOldError(Exception):
    """`graph.edit` raises the model to `opset`, and starts again."""

    def __init__(self, opset: int = FORMULA_OPSET) -> None:
        self.opset = opset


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


def _type_text(dtype: Any) -> str:
    return f"tensor({onnx.TensorProto.DataType.Name(onnx_type(dtype)).lower()})"
