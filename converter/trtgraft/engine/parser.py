"""Ask TensorRT whether it takes one node, and put its refusals into words."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import onnx

from trtgraft.core.errors import first_line
from trtgraft.trt.flavour import TensorRT, can_build, create_builder

NO_SUCH_OPERATOR = "TensorRT has no such operator"
_ASSERTIONS = {
    "convertOnnxDims": "it has a tensor of more than 8 dimensions, which is TensorRT's limit",
    "convertDtype": "it has a tensor of a type that TensorRT lacks, such as a complex or a string",
}

# TensorRT-RTX parses this operator, and then has no kernel for it.
_NMS = """<ir_version: 8, opset_import: ["" : 17]>
nms (float[1,4,4] boxes, float[1,1,4] scores) => (int64[n,3] y) <int64[1] most = {2}> {
    y = NonMaxSuppression(boxes, scores, most) }"""


def new_parser(trt: TensorRT, builder: Any) -> tuple[Any, Any]:
    """An empty network and its parser, which will own the weights. TensorRT 11 ignores the flag."""
    network = builder.create_network(1 << int(trt.api.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    return network, trt.api.OnnxParser(network, trt.logger)


def refusal_probe(trt: TensorRT, folder: Path) -> Callable[[onnx.ModelProto], str | None]:
    """A function that says why TensorRT refuses a small model, whose weights are in `folder`."""

    @cache
    def builder() -> Any:
        return create_builder(trt)

    def parse(model: onnx.ModelProto) -> tuple[Any, Any, bool]:
        network, parser = new_parser(trt, builder())
        parsed = parser.parse(model.SerializeToString(), str(folder / "probe.onnx"))
        return network, parser, bool(parsed)

    @cache
    def builds_nms() -> bool:
        network, _parser, parsed = parse(onnx.parser.parse_model(_NMS))
        with suppress(RuntimeError):
            config = builder().create_builder_config()
            return parsed and builder().build_serialized_network(network, config) is not None
        return False

    def refusal(model: onnx.ModelProto) -> str | None:
        _, parser, parsed = parse(model)
        reason = None
        if not parsed:
            reason = (
                reason_of(parser.get_error(0)) if parser.num_errors else "the parser refuses it"
            )
        elif model.graph.node[0].op_type == "NonMaxSuppression" and not builds_nms():
            reason = "TensorRT's builder has no kernel for it"
        trt.take_errors()
        return reason

    return refusal if can_build(trt) else lambda model: "there is no GPU to ask TensorRT on"


def reason_of(error: Any) -> str:
    lines = (line.strip() for line in error.desc().splitlines())
    told = (n for n in lines if not n.startswith("Invalid Node") and "driver" not in n.lower())
    reason = next(filter(None, told), "")
    if re.search("Plugin not found|Unsupported op|Op type .* is not supported", reason):
        return NO_SUCH_OPERATOR
    if plain := next((words for sign, words in _ASSERTIONS.items() if sign in reason), None):
        return plain
    if reason in ("", "false"):
        return f"TensorRT's parser refuses it in this form ({error.code().name})"
    return first_line(reason)
