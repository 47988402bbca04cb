"""The converter as an `onnx.backend`: `trtgraft.backend.prepare(model).run(inputs)`."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx
from onnx.backend.base import Backend, BackendRep, namedtupledict

from trtgraft import api
from trtgraft.core.arrays import Feeds
from trtgraft.core.errors import ConversionError, InputError
from trtgraft.core.options import Options
from trtgraft.graph.protos import onnx_type
from trtgraft.trt.gpu import find_gpu, require_gpu

if TYPE_CHECKING:
    from trtgraft.runtime.loaded_engine import Engine

__all__ = ["TrtgraftBackend", "prepare", "run_model", "run_node", "supports_device"]

_DEVICES = ("CUDA", "CUDA:0")
_USUAL_OPSET = 18


class PreparedModel(BackendRep):
    """Converts at the first run, and again for inputs that no earlier engine's profile covers."""

    def __init__(self, model: onnx.ModelProto, options: Mapping[str, Any]) -> None:
        Options.parse(options)
        constants = {tensor.name for tensor in model.graph.initializer}
        self._inputs = [info.name for info in model.graph.input if info.name not in constants]
        self._outputs = [info.name for info in model.graph.output]
        self._model = model
        self._options = options
        self._engines: list[Engine] = []

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` is a dict, a list in the model's order, or the only input."""
        feeds = self._feeds(inputs)
        engine = next((engine for engine in self._engines if _covers(engine, feeds)), None)
        outputs = (engine or self._convert(feeds)).run(feeds, **kwargs)
        named: Any = namedtupledict("Outputs", self._outputs)
        return named(*(outputs[name] for name in self._outputs))  # type: ignore[no-any-return]

    def _feeds(self, inputs: Any) -> Feeds:
        if not isinstance(inputs, Mapping):
            values = inputs if isinstance(inputs, Sequence) else [inputs]
            if len(values) != len(self._inputs):
                raise InputError(
                    f"The model takes {len(self._inputs)} inputs, not {len(values)}.",
                    f"Give {', '.join(map(repr, self._inputs))}.",
                )
            inputs = dict(zip(self._inputs, values, strict=True))
        return {name: np.asarray(value) for name, value in inputs.items()}

    def _convert(self, feeds: Feeds) -> "Engine":
        require_gpu("Running a model")
        options: Any = {"inputs": feeds or (), **self._options}
        with tempfile.TemporaryDirectory(prefix="trtgraft-") as folder:
            plan = Path(folder) / "model.engine"
            report = api.convert(self._model, plan, **options)
            if not plan.exists():
                raise ConversionError(report.summary)
            loading = {key: options[key] for key in ("tensorrt", "plugins") if key in options}
            self._engines.append(api.load(plan, **loading))
        return self._engines[-1]


def _covers(engine: "Engine", feeds: Feeds) -> bool:
    for name, span in engine.profile.items():
        if name in feeds:
            given = feeds[name].ravel() if span.of_values else feeds[name].shape
            limits = zip(span.min, given, span.max, strict=False)
            if not all(least <= size <= most for least, size, most in limits):
                return False
    return True


class TrtgraftBackend(Backend):
    """Keywords are those of `trtgraft.convert`."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device in _DEVICES and find_gpu() is not None

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CUDA", **kwargs: Any) -> PreparedModel:
        if device not in _DEVICES:
            raise InputError(
                f"An engine cannot run on {device!r}.",
                "Pass 'CUDA', and choose the GPU with CUDA_VISIBLE_DEVICES.",
            )
        return PreparedModel(model, kwargs)

    @classmethod
    def run_model(
        cls, model: onnx.ModelProto, inputs: Any, device: str = "CUDA", **kwargs: Any
    ) -> tuple[Any, ...]:
        return cls.prepare(model, device, **kwargs).run(inputs)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CUDA",
        outputs_info: Any = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        model = model_of_node(node, inputs, kwargs.pop("opset_version", None))
        return cls.run_model(model, inputs, device, **kwargs)


def model_of_node(
    node: onnx.NodeProto, inputs: Sequence[Any], opset: int | None
) -> onnx.ModelProto:
    helper, names = onnx.helper, [name for name in node.input if name]
    if len(names) != len(inputs):
        raise InputError(
            f"The node takes {len(names)} inputs, not {len(inputs)}.", "Give them all."
        )
    infos = [
        helper.make_tensor_value_info(name, onnx_type(array.dtype), array.shape)
        for name, array in zip(names, map(np.asarray, inputs), strict=True)
    ]
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    newest = onnx.defs.has(node.op_type) and onnx.defs.get_schema(node.op_type).since_version
    opsets = [helper.make_opsetid("", opset or newest or _USUAL_OPSET)]
    opsets += [helper.make_opsetid(node.domain, 1)] if node.domain else []
    graph = helper.make_graph([node], "node", infos, outputs)
    return onnx.shape_inference.infer_shapes(helper.make_model(graph, opset_imports=opsets))


prepare = TrtgraftBackend.prepare
run_model = TrtgraftBackend.run_model
run_node = TrtgraftBackend.run_node
supports_device = TrtgraftBackend.supports_device
