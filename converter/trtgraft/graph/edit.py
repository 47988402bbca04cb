"""Open a model for editing, raising its opset only if an edit needs that."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import onnx
import onnx.version_converter

from trtgraft.core.errors import ConversionError, first_line
from trtgraft.graph.opsets import OpsetTooOldError
from trtgraft.graph.protos import opset_of
from trtgraft.graph.surgery import Surgery
from trtgraft.graph.tidy import tidy

Result = TypeVar("Result")


def edit(model: onnx.ModelProto, folder: Path, change: Callable[[Surgery], Result]) -> Result:
    while True:
        try:
            return change(Surgery(model, folder))
        except OpsetTooOldError as need:
            model = _upgraded(model, need.opset)


def _upgraded(model: onnx.ModelProto, opset: int) -> onnx.ModelProto:
    try:
        upgraded = onnx.version_converter.convert_version(model, opset)
    except Exception as problem:  # the converter raises several unrelated types
        raise ConversionError(
            f"The model needs rewrites, and its opset {opset_of(model)} cannot be raised for them: "
            f"{first_line(problem)}. Export it at opset {opset} or later."
        ) from None
    tidy(upgraded)
    return upgraded
