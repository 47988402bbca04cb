"""Raise a model's opset, and mend the nodes whose meaning ONNX's converter changes on the way."""

from pathlib import Path

import numpy as np
import onnx
import onnx.version_converter

from trtgraft.core.errors import ConversionError, first_line
from trtgraft.graph.analysis.infer import infer
from trtgraft.graph.builder import Builder, Value
from trtgraft.graph.io.tidy import Names, tensor_names, tidy
from trtgraft.graph.protos import STANDARD_DOMAINS, all_nodes, opset_of
from trtgraft.graph.replace import replace_nodes
from trtgraft.graph.surgery import Surgery

OLDEST_PARSED = 7  # before it, broadcasting had attributes, which the parser ignores
_RESIZE_GAINS_MODES = 11
_HARDMAX_TAKES_ONE_AXIS = 13
_ASIDE = "trtgraft.aside"


def upgraded(model: onnx.ModelProto, folder: Path, opset: int) -> onnx.ModelProto:
    before = opset_of(model)
    try:
        model = _convert(model, opset)
    except Exception as problem:  # the converter raises several unrelated types
        raise ConversionError(
            f"The model needs rewrites, and its opset {before} cannot be raised for them: "
            f"{first_line(problem)}.",
            f"Export it at opset {opset} or later.",
        ) from None
    tidy(model)
    mends = {}
    if before == _RESIZE_GAINS_MODES - 1:  # an older Upsample cannot shrink
        mends["Resize"] = _round_as_before
    if before < _HARDMAX_TAKES_ONE_AXIS <= opset:
        mends["Hardmax"] = _over_trailing_axes
    if not any(node.op_type in mends for node in all_nodes(model.graph)):
        return model
    surgery = Surgery(model, folder)
    replace_nodes(surgery, lambda b: mends[b.node.op](b), ops=mends)
    return surgery.export()


def may_round_up(b: Builder, scales: Value) -> bool:
    """Return whether ONNX Runtime may round up in a Resize of opset 10.

    It does where a nearest one shrinks, while TensorRT and ONNX's converter round down.
    """
    known = scales.fact.value
    return b.attribute("mode", "nearest") == "nearest" and (
        known is None or any(0 < scale < 1 and 1 / scale % 1 for scale in known.tolist())
    )


def _round_as_before(b: Builder) -> Value | None:
    x, region, scales = b.input(0), b.constant([], np.float32), b.input(2)
    if not may_round_up(b, scales):
        return None
    for rounding, part in (("ceil", b.Min(scales, 1.0)), ("floor", b.Max(scales, 1.0))):
        if part.fact.value is None or np.any(part.fact.value != 1):
            x = b.Resize(
                x, region, part, coordinate_transformation_mode="asymmetric", nearest_mode=rounding
            )
    return x


def _over_trailing_axes(b: Builder) -> Value | None:
    """Keep an old Hardmax on all trailing axes, which the converter of onnx 1.23 does not."""
    x, axis = b.input(0), b.attribute("axis", 1)
    if axis == -1:
        return None
    return b.Reshape(b.Hardmax(b.Flatten(x, axis=axis), axis=-1), b.Shape(x))


def _convert(original: onnx.ModelProto, opset: int) -> onnx.ModelProto:
    """Run ONNX's converter, hiding the operators that ONNX Runtime adds to the standard domain."""
    model = onnx.ModelProto()
    model.CopyFrom(original)
    foreign = [o for o in original.opset_import if o.domain not in STANDARD_DOMAINS]
    if len(foreign) == len(original.opset_import):
        model.opset_import.add(domain="", version=opset)
    model.opset_import.add(domain=_ASIDE, version=1)
    for node in all_nodes(model.graph):
        if node.domain in STANDARD_DOMAINS and not onnx.defs.has(node.op_type, opset_of(original)):
            node.domain = _ASIDE
    if opset_of(original) < OLDEST_PARSED:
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
    """Spell out an old Resize's sampling, where the converter of onnx 1.23 leaves new defaults."""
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
