"""Serves the engine beside this file through Triton's Python backend.

`trtgraft export-triton` copies this file as it is. It uses only trtgraft's public interface.
"""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import triton_python_backend_utils as triton

import trtgraft

PLAN = Path(__file__).with_name("model.plan")
TF32_VARIABLE = "NVIDIA_TF32_OVERRIDE"


class TritonPythonModel:
    """One instance of the model. Triton looks for a class of this name."""

    def initialize(self, args: dict[str, str]) -> None:
        # Each instance has a process of its own, so this reaches no other model.
        needed = json.loads(Path(f"{PLAN}.json").read_bytes())["environment"]
        os.environ.pop(TF32_VARIABLE, None)
        if TF32_VARIABLE in needed:
            os.environ[TF32_VARIABLE] = needed[TF32_VARIABLE]

        if args["model_instance_kind"] == "GPU":
            from cuda.core import Device

            Device(int(args["model_instance_device_id"])).set_current()
        plugins = json.loads(args["model_config"]).get("parameters", {}).get("plugins")
        self.engine = trtgraft.load(
            PLAN, plugins=json.loads(plugins["string_value"]) if plugins else ()
        )

    def execute(self, requests: list[Any]) -> list[Any]:
        return [self._respond(request) for request in requests]

    def _respond(self, request: Any) -> Any:
        feeds = {tensor.name(): _from_triton(tensor) for tensor in request.inputs()}
        for spec in self.engine.inputs:
            if spec.shape == () and spec.name in feeds:
                feeds[spec.name] = feeds[spec.name].reshape(())
        try:
            outputs = self.engine.run(feeds)  # raises if `trtgraft_overflow` is not 0
        except trtgraft.Error as refusal:
            return triton.InferenceResponse(
                output_tensors=[], error=triton.TritonError(str(refusal))
            )
        tensors = [_to_triton(name, array) for name, array in outputs.items()]
        return triton.InferenceResponse(output_tensors=tensors)


# Tensors cross by DLPack. Under NumPy 2, the `as_numpy` and `Tensor` of Triton up to 24.10 fill a
# tensor with copies of its first value.
def _from_triton(tensor: Any) -> Any:
    return np.from_dlpack(tensor)


def _to_triton(name: str, array: Any) -> Any:
    # Triton has no scalars, and NumPy's DLPack takes only writable arrays of NumPy's own types.
    dtype = np.float32 if array.dtype.isbuiltin == 2 else None
    array = np.require(np.atleast_1d(array), dtype, ("C_CONTIGUOUS", "WRITEABLE"))
    if not array.size:  # Triton's DLPack takes an empty array for one that is not contiguous.
        return triton.Tensor(name, array)
    return triton.Tensor.from_dlpack(name, array)
