"""The CPU fallback: one node of a staged engine, as a model that ONNX Runtime runs."""

from pathlib import Path
from typing import Any

import onnx
import onnxruntime as ort

from trtgraft.core.errors import ConversionError, first_line
from trtgraft.graph.io import weights
from trtgraft.graph.ort import ORT_IR_VERSION, session_options
from trtgraft.graph.protos import reads_of
from trtgraft.trt.archive import CpuModel


def cpu_model(
    node: onnx.NodeProto, whole: onnx.ModelProto, types: dict[str, onnx.TypeProto], folder: Path
) -> CpuModel:
    """Make a model of the node and its weights. `types` describes the tensors that it reads."""
    reads = dict.fromkeys(reads_of(node))
    model = onnx.ModelProto(ir_version=ORT_IR_VERSION, opset_import=whole.opset_import)
    model.graph.name = "fallback"
    model.graph.node.append(node)
    model.graph.initializer.extend(t for t in whole.graph.initializer if t.name in reads)
    model.graph.input.extend(
        onnx.ValueInfoProto(name=n, type=types[n]) for n in reads if n in types
    )
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in node.output if name)
    weights.bring_back(model, folder)
    serialised = model.SerializeToString()
    CpuNode(serialised)  # It is better to fail now than when the engine is loaded.
    return CpuModel(serialised)


class CpuNode:
    """One node, loaded in ONNX Runtime."""

    def __init__(self, serialised: bytes) -> None:
        model = onnx.ModelProto.FromString(serialised)
        self._node = model.graph.node[0]
        self.inputs = [info.name for info in model.graph.input]
        self._outputs = [info.name for info in model.graph.output]
        try:
            self._session = ort.InferenceSession(
                serialised, session_options(optimise=True), ["CPUExecutionProvider"]
            )
        except Exception as problem:  # ONNX Runtime's errors share no narrower base
            raise self._failure(problem, "Export the model without it.") from None

    def _failure(self, problem: Exception, fix: str) -> ConversionError:
        node, cause = f"{self._node.op_type} {self._node.name!r}", first_line(problem)
        return ConversionError(f"ONNX Runtime cannot run {node} either: {cause}.", fix)

    def run(self, feeds: dict[str, Any]) -> dict[str, Any]:
        try:
            return dict(zip(self._outputs, self._session.run(self._outputs, feeds), strict=True))
        except Exception as problem:
            raise self._failure(problem, "Check the inputs.") from None
