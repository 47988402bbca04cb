"""Open a model for editing, raising its opset only if the parser or an edit needs that."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import onnx
import onnx.version_converter

from trtgraft.core.errors import ConversionError, first_line
from trtgraft.graph.infer import infer
from trtgraft.graph.opsets import OLDEST_OPSET, OpsetTooOldError
from trtgraft.graph.protos import STANDARD_DOMAINS, all_nodes, opset_of
from trtgraft.graph.surgery import Surgery
from trtgraft.graph.tidy import Names, tensor_names, tidy

Result = TypeVar("Result")

_OLDEST_PARSED = 7  # before it, broadcasting had attributes, which the parser ignores
_RESIZE_GAINS_MODES = 11
_ASIDE = "trtgraft.aside"


def edit(model: onnx.ModelProto, folder: Path, change: Callable[[Surgery], Result]) -> Result:
    if opset_of(model) < _OLDEST_PARSED:
        model = _upgraded(model, OLDEST_OPSET)
    while True:
        try:
            return change(Surgery(model, folder))
        except OpsetTooOldError as need:
            model = _upgraded(model, need.opset)


def _upgraded(model: onnx.ModelProto, opset: int) -> onnx.ModelProto:
    try:
        upgraded = _convert(model, opset)
    except Exception as problem:  # the converter raises several unrelated types
        raise ConversionError(
            f"The model needs rewrites, and its opset {opset_of(model)} cannot be raised for them: "
            f"{first_line(problem)}. Export it at opset {opset} or later."
        ) from None
    tidy(upgraded)
    return upgraded


def _convert(original: onnx.ModelProto, opset: int) -> onnx.ModelProto:
    """ONNX Runtime adds operators to the standard domain, which ONNX's converter must not see."""
    model = onnx.ModelProto()
    model.CopyFrom(original)
    foreign = [o for o in original.opset_import if o.domain not in STANDARD_DOMAINS]
    if len(foreign) == len(original.opset_import):
        model.opset_import.add(domain="", version=opset)
    model.opset_import.add(domain=_ASIDE, version=1)
    for node in all_nodes(model.graph):
        if node.domain in STANDARD_DOMAINS and not onnx.defs.has(node.op_type, opset_of(original)):
            node.domain = _ASIDE
    if opset_of(original) < _OLDEST_PARSED:
        _align_broadcasts(model)
    model = onnx.version_converter.convert_version(model, opset)
    for node in all_nodes(model.graph):
        if node.domain == _ASIDE:
            node.ClearField("domain")
        elif node.op_type == "Resize" and opset_of(original) < _RESIZE_GAINS_MODES:
            _keep_old_coordinates(node)
    del model.opset_import[:]
    model.opset_import.extend([onnx.helper.make_opsetid("", opset), *foreign])
    return model


def _keep_old_coordinates(resize: onnx.NodeProto) -> None:
    """The converter of onnx 1.23 leaves the new defaults, which sample at other places."""
    old = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    if resize.domain in STANDARD_DOMAINS and not any(a.name in old for a in resize.attribute):
        resize.attribute.extend(onnx.helper.make_attribute(*item) for item in old.items())


def _align_broadcasts(model: onnx.ModelProto) -> None:
    """Give an operand that is broadcast from `axis` its trailing axes. The converter cannot."""
    facts, names, nodes = infer(model), Names(tensor_names(model.graph)), []
    for node in model.graph.node:
        given = {attribute.name: attribute for attribute in node.attribute}
        shapes = [facts[name].shape for name in node.input if name]
        if {"axis", "broadcast"} <= given.keys() and shapes[0] and shapes[1]:
            rank, span = len(shapes[0]), len(shapes[1])
            if axes := list(range(span, rank - given["axis"].i % rank)):
                source, node.input[1] = node.input[1], names.fresh(node.input[1])
                nodes.append(
                    onnx.helper.make_node("Unsqueeze", [source], node.input[1:], axes=axes)
                )
            node.attribute.remove(given["axis"])
        nodes.append(node)
    del model.graph.node[:]
    model.graph.node.extend(nodes)
