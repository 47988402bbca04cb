"""One execution context, in the plan's own names and types."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from trtgraft.core.arrays import Array, check_shape
from trtgraft.core.errors import ConversionError, InputError, MachineError
from trtgraft.core.interface import TensorSpec
from trtgraft.core.shapes import Profile, Shape, ShapeRange, format_shape
from trtgraft.engine.flavour import TensorRT, create_context
from trtgraft.engine.memory import Memory, is_on_gpu

_DTYPES = {
    "FLOAT": "float32",
    "HALF": "float16",
    "BF16": "bfloat16",
    "FP8": "float8_e4m3fn",
    "INT64": "int64",
    "INT32": "int32",
    "INT8": "int8",
    "UINT8": "uint8",
    "BOOL": "bool",
}


class Executor:
    def __init__(self, trt: TensorRT, plan: Path, for_timing: bool = False) -> None:
        self._trt = trt
        self.memory = Memory()
        self._runtime = trt.api.Runtime(trt.logger)  # must outlive the engine
        self._engine = engine = self._runtime.deserialize_cuda_engine(plan.read_bytes())
        if engine is None:
            raise InputError(
                f"{trt.target} cannot load {plan}: {trt.take_errors()}. It is damaged, or was "
                "built for another TensorRT or GPU. Convert the model again here."
            )
        self._context = create_context(trt, engine, for_timing)
        if self._context is None:
            raise MachineError(
                f"TensorRT cannot start {plan}: {trt.take_errors()}. Check the GPU's free memory, "
                "and that NVIDIA_TF32_OVERRIDE is as it was when the engine was built."
            )
        names = [engine.get_tensor_name(index) for index in range(engine.num_io_tensors)]
        modes = {name: engine.get_tensor_mode(name).name for name in names}
        self.inputs = {name: self._spec(name) for name in names if modes[name] == "INPUT"}
        self.outputs = {name: self._spec(name) for name in names if modes[name] == "OUTPUT"}
        self._on_host = {name for name in names if engine.get_tensor_location(name).name == "HOST"}
        self.profile = self._read_profile()
        self._allocator = _output_allocator(trt.api, self.memory)
        self._held: dict[str, Any] = {}  # host arrays and borrowed views that a run points to

    def _spec(self, name: str) -> TensorSpec:
        engine = self._engine
        dtype, layout = engine.get_tensor_dtype(name).name, engine.get_tensor_format(name).name
        if dtype not in _DTYPES or layout != "LINEAR":
            raise ConversionError(
                f"The engine's {name!r} is {dtype} in format {layout}, which NumPy cannot hold. "
                "Build it with plain inputs and outputs."
            )
        shape = tuple(None if size < 0 else size for size in engine.get_tensor_shape(name))
        return TensorSpec(name, _DTYPES[dtype], shape)

    def _read_profile(self) -> Profile:
        engine, profile = self._engine, {}
        for name, spec in self.inputs.items():
            of_values = engine.is_shape_inference_io(name)
            if of_values:
                corners = engine.get_tensor_profile_values(0, name)
            else:
                corners = [] if spec.is_static else engine.get_tensor_profile_shape(name, 0)
            if corners:
                low, usual, high = map(tuple, corners)
                profile[name] = ShapeRange(low, usual, high, of_values)
        return profile

    def run(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        """Outputs are DLPack tensors on the GPU if any input is one, else NumPy arrays."""
        self.bind(feeds)
        self.enqueue()
        outputs = self.collect(on_gpu=any(map(is_on_gpu, feeds.values())))
        self._held.clear()
        return outputs

    def collect(self, on_gpu: bool) -> dict[str, Any]:
        self.memory.wait()
        return {name: self._collect(spec, on_gpu) for name, spec in self.outputs.items()}

    def bind(self, feeds: Mapping[str, Any]) -> None:
        self.memory.device.set_current()
        context = self._context
        for name, spec in self.inputs.items():
            address, shape = self._place_input(spec, feeds[name])
            if not (
                context.set_input_shape(name, shape) and context.set_tensor_address(name, address)
            ):
                raise InputError(f"TensorRT rejects input {name!r}: {self._trt.take_errors()}.")
        for name, spec in self.outputs.items():
            shape = self._output_shape(name)
            if any(size < 0 for size in shape):  # known only once the engine has run
                context.set_tensor_address(name, 0)
                context.set_output_allocator(name, self._allocator)
            elif name in self._on_host:
                self._held[name] = np.empty(shape, spec.dtype)
                context.set_tensor_address(name, self._held[name].ctypes.data)
            else:
                size = math.prod(shape) * np.dtype(spec.dtype).itemsize
                context.set_tensor_address(name, self.memory.reserve(name, size))

    def enqueue(self) -> None:
        if not self._context.execute_async_v3(self.memory.handle):
            raise ConversionError(
                f"The engine failed to run: {self._trt.take_errors()}. "
                "Check that the inputs' shapes suit each other."
            )

    def _place_input(self, spec: TensorSpec, tensor: Any) -> tuple[int, Shape]:
        name, memory = spec.name, self.memory
        if is_on_gpu(tensor):
            self._held[name] = view = memory.borrow(name, tensor)
            if view.dtype != np.dtype(spec.dtype):
                raise InputError(
                    f"Input {name!r} is {view.dtype}. On the GPU it must be {spec.dtype}."
                )
            if name not in self._on_host:
                self._check(spec, view)
                return memory.aligned(name, view), view.shape
            tensor = memory.download(view.ptr, view.shape, view.dtype)
        self._held[name] = array = np.asarray(tensor, spec.dtype, order="C")
        self._check(spec, array)
        address = array.ctypes.data if name in self._on_host else memory.upload(name, array)
        return address, array.shape

    def _check(self, spec: TensorSpec, tensor: Any) -> None:
        check_shape(tensor.shape, spec)
        span = self.profile.get(spec.name)
        extent = tuple(tensor.flat) if span and span.of_values else tensor.shape
        if span and not span.holds(extent):
            raise InputError(
                f"Input {spec.name!r} is {format_shape(extent)}, outside the engine's range "
                f"({span}). Convert again with a wider range."
            )

    def _output_shape(self, name: str) -> Shape:
        try:
            return tuple(self._context.get_tensor_shape(name))
        except (RuntimeError, ValueError):
            raise InputError(
                f"The inputs' shapes do not suit each other: {self._trt.take_errors()}. "
                "Dimensions of one name must be equal."
            ) from None

    def _collect(self, spec: TensorSpec, on_gpu: bool) -> Any:
        name, dtype = spec.name, np.dtype(spec.dtype)
        if name in self._on_host:
            result: Array = self._held[name]
            return result
        shape = self._allocator.shapes.pop(name, None)
        shape = self._output_shape(name) if shape is None else shape
        address = self.memory.reserve(name, 0)
        if on_gpu:
            return self.memory.give_away(name, shape, dtype)
        return self.memory.download(address, shape, dtype)

    def time(self, runs: int) -> list[float]:
        """Milliseconds of GPU time for each of `runs` runs on the inputs that are bound."""
        return self.memory.time(self.enqueue, runs)


def _output_allocator(api: Any, memory: Memory) -> Any:
    class Allocator(api.IOutputAllocator):  # type: ignore[misc]
        def __init__(self) -> None:
            api.IOutputAllocator.__init__(self)
            self.shapes: dict[str, Shape] = {}

        def reallocate_output(self, name: str, address: int, size: int, alignment: int) -> int:
            return memory.reserve(name, size)

        def reallocate_output_async(
            self, name: str, address: int, size: int, alignment: int, stream: int
        ) -> int:
            return memory.reserve(name, size)

        def notify_shape(self, name: str, shape: Any) -> None:
            self.shapes[name] = tuple(shape)

    return Allocator()
