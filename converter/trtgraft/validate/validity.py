"""Ask ONNX Runtime whether a model is itself at fault, once TensorRT has refused it."""

import re
from collections.abc import Collection
from copy import deepcopy

import onnx

from trtgraft.core.arrays import Feeds
from trtgraft.core.errors import InputError, first_line
from trtgraft.graph.io.load import Model
from trtgraft.graph.ort import ORT_IR_VERSION, is_unknown_operator, open_session, session_options
from trtgraft.graph.protos import all_nodes

# ONNX Runtime has one kind of error for a faulty model and for one that is newer than itself.
_FAULT = re.compile(r"This is an invalid model|(Type|Shape)InferenceError|Type Error")
# These parts of its messages speak only of its own files and code.
_NOISE = re.compile(
    r"^.*(Load model from .* failed:|while running )|This is an invalid model\. "
    r"|Status Message: |/\S+:\d+ .* was false\. "
)


def invalidity(model: Model, feeds: Feeds | None, refused: Collection[str]) -> InputError | None:
    """Return the error to report if ONNX Runtime will not load the model, or if on these inputs it
    fails at one of the nodes that TensorRT's parser refused."""
    if any(map(is_unknown_operator, all_nodes(model.proto.graph))):
        return None
    proto = deepcopy(model.proto)
    proto.ir_version = min(proto.ir_version, ORT_IR_VERSION)
    try:
        session = open_session(proto, model.folder, session_options())
        if feeds is not None and refused:
            session.run(None, {spec.name: feeds[spec.name] for spec in model.inputs})
    except Exception as refusal:  # ONNX Runtime's errors share no narrower base.
        text = " ".join(str(refusal).split())
        is_at_fault = _FAULT.search(text) and not _is_merely_newer(model.proto, text)
        if is_at_fault or any(f"Name:'{name}'" in text for name in refused):
            complaint = first_line(_NOISE.sub("", text))
            return InputError(
                f"The model is invalid, and ONNX Runtime refuses it too: {complaint}.",
                "Check any shapes that you gave, or export it again.",
            )
    return None


def _is_merely_newer(model: onnx.ModelProto, refusal: str) -> bool:
    """Is an operator missing only from ONNX Runtime's copy of the standard?"""
    named = re.search(r"No Op registered for (\w+)", refusal)
    versions = (opset.version for opset in model.opset_import if not opset.domain)
    return named is not None and onnx.defs.has(named[1], next(versions, 1))
