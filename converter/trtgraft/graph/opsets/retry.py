"""Open a model for editing, raising its opset only if the parser or an edit needs that."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import onnx

from trtgraft.graph.opsets.upgrade import OLDEST_PARSED, upgraded
from trtgraft.graph.opsets.versions import OLDEST_OPSET, OpsetTooOldError
from trtgraft.graph.protos import opset_of
from trtgraft.graph.surgery import Surgery

Result = TypeVar("Result")


def edit(model: onnx.ModelProto, folder: Path, change: Callable[[Surgery], Result]) -> Result:
    if opset_of(model) < OLDEST_PARSED:
        model = upgraded(model, folder, OLDEST_OPSET)
    while True:
        try:
            return change(Surgery(model, folder))
        except OpsetTooOldError as need:
            model = upgraded(model, folder, need.opset)
