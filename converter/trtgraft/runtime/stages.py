"""The stages of a run: TensorRT engines, and plugins that are called between them."""

import time
from typing import Any, Protocol

import trtgraft_plugins
from trtgraft.core.errors import ConversionError, InputError, MachineError
from trtgraft.core.interface import TensorSpec
from trtgraft.core.shapes import Profile, Shape, ShapeRange
from trtgraft.core.target import Kernels
from trtgraft.runtime.memory import Memory
from trtgraft.runtime.replay import Replayer, replays_are_wanted
from trtgraft.runtime.tensors import Tensors
from trtgraft.trt.archive import PluginCall
from trtgraft.trt.flavour import TensorRT, compiles_at_load, create_runtime
from trtgraft.trt.kernel_caches import KernelCache

_COMPILING_SECONDS = 0.2  # A launch that takes this long has compiled kernels for a new shape.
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


class Stage(Protocol):
    """One step of a run. It binds its tensors by name, and then puts its work on the stream."""

    def bind(self, tensors: Tensors) -> bool:
        """Find the inputs and allocate the outputs. Return whether all their shapes are known."""

    def enqueue(self, tensors: Tensors) -> None: ...

    def can_be_captured(self) -> bool:
        """Return False if the stage waits for the GPU, which rules out a CUDA graph."""


class PluginStage:
    """A stage that calls a plugin's `enqueue`, as TensorRT would inside an engine."""

    def __init__(self, call: PluginCall) -> None:
        spec = trtgraft_plugins.find(call.op_type)
        if spec is None:
            raise InputError(
                f"The engine needs the plugin {call.op_type}.", "Name it with --plugins."
            )
        self._call = call
        self._plugin = spec.from_attributes(call.attributes)
        self._arguments: tuple[Any, ...] = ()

    def bind(self, tensors: Tensors) -> bool:
        plugin, names = self._plugin, self._call.inputs
        inputs = [
            trtgraft_plugins.Tensor(tensors.address(n), tensors.shapes[n], tensors.dtypes[n])
            for index, n in enumerate(names)
            if index not in plugin.shape_inputs
        ]
        shapes, dtypes = [x.shape for x in inputs], [x.dtype for x in inputs]
        values = [tensors.shapes[names[index]][1:] for index in plugin.shape_inputs]
        plugin.prepare(dtypes)
        forms = (plugin.output_shapes(shapes, values), plugin.output_dtypes(dtypes))
        outputs = [
            trtgraft_plugins.Tensor(tensors.allocate(name, shape, dtype), shape, dtype)
            for name, shape, dtype in zip(self._call.outputs, *forms, strict=True)
        ]
        size = plugin.workspace_size(shapes, dtypes)
        workspace = tensors.memory.reserve(f"{self._call.outputs[0]}\0workspace", size)
        self._arguments = (inputs, outputs, workspace, tensors.memory.handle)
        return True

    def enqueue(self, tensors: Tensors) -> None:
        self._plugin.enqueue(*self._arguments)

    def can_be_captured(self) -> bool:
        return True


class EngineStage:
    """A stage that runs one TensorRT plan in an execution context of its own."""

    def __init__(self, trt: TensorRT, plan: bytes, memory: Memory, kernels: Kernels) -> None:
        memory.device.set_current()
        self._trt = trt
        self._runtime = create_runtime(trt)  # must outlive the engine
        self._engine = engine = self._runtime.deserialize_cuda_engine(plan)
        if engine is None:
            raise InputError(
                f"{trt.target} cannot load the engine: {trt.take_errors()}.",
                "It is damaged, or was built for another TensorRT or GPU. Convert it again here.",
            )
        self._context: Any = None  # Attributes are released in this order, and it needs the next.
        self._kernels = KernelCache(trt, plan, kernels)
        self._context = self._kernels.start_context(engine)
        if self._context is None:
            raise MachineError(
                f"TensorRT cannot start the engine: {trt.take_errors()}.",
                "Check the GPU's free memory, and that NVIDIA_TF32_OVERRIDE is as it was when the "
                "engine was built.",
            )
        names = [engine.get_tensor_name(index) for index in range(engine.num_io_tensors)]
        modes = {name: engine.get_tensor_mode(name).name for name in names}
        self.inputs = {name: self._spec(name) for name in names if modes[name] == "INPUT"}
        self.outputs = {name: self._spec(name) for name in names if modes[name] == "OUTPUT"}
        self._on_host = {name for name in names if engine.get_tensor_location(name).name == "HOST"}
        aliased = getattr(engine, "get_aliased_input_tensor", lambda name: None)
        # By output: the input that the engine writes over to make it.
        self.in_place: dict[str, str] = {n: x for n in self.outputs if (x := aliased(n))}
        self.profiles = [*map(self._read_profile, range(engine.num_optimization_profiles))] or [{}]
        self._profile = 0
        self._allocator = _output_allocator(trt.api, memory)
        self._sizes_known = False
        self._stream, self._adapts = memory.handle, kernels == "adaptive"
        replays = compiles_at_load(trt) and kernels != "timed" and replays_are_wanted()
        self.replayer = Replayer(memory.handle, replays, trt.take_errors)
        self._bound_shapes: object = None
        self.addresses: dict[str, int] = {}

    def _spec(self, name: str) -> TensorSpec:
        engine = self._engine
        dtype, layout = engine.get_tensor_dtype(name).name, engine.get_tensor_format(name).name
        if dtype not in _DTYPES or layout != "LINEAR":
            raise ConversionError(
                f"The engine's {name!r} is {dtype} in format {layout}, which NumPy cannot hold.",
                "Build it with plain inputs and outputs.",
            )
        shape = tuple(None if size < 0 else size for size in engine.get_tensor_shape(name))
        return TensorSpec(name, _DTYPES[dtype], shape)

    def _read_profile(self, index: int) -> Profile:
        engine, profile = self._engine, {}
        for name, spec in self.inputs.items():
            of_values = engine.is_shape_inference_io(name)
            if of_values:
                corners = engine.get_tensor_profile_values(index, name)
            else:
                corners = [] if spec.is_static else engine.get_tensor_profile_shape(name, index)
            if corners:
                low, usual, high = map(tuple, corners)
                profile[name] = ShapeRange(low, usual, high, of_values)
        return profile

    def use_profile(self, index: int, stream: int) -> None:
        if index != self._profile:
            if not self._context.set_optimization_profile_async(index, stream):
                raise MachineError(
                    f"TensorRT cannot use profile {index}: {self._trt.take_errors()}."
                )
            self._profile = index

    def bind(self, tensors: Tensors) -> bool:
        context, earlier = self._context, self._bound_shapes
        self._bound_shapes = None  # They stay unknown if this fails half way.
        for name in self.inputs:
            if not context.set_input_shape(name, tensors.shapes[name]):
                raise InputError(f"TensorRT rejects input {name!r}: {self._trt.take_errors()}.")
            self.point(name, tensors.address(name, name in self._on_host))
        known = True
        for name, spec in self.outputs.items():
            shape = self._output_shape(name)
            if any(size < 0 for size in shape):  # known only once the engine has run
                known = False
                context.set_output_allocator(name, self._allocator)
            elif source := self.in_place.get(name):
                self.point(source, address := tensors.overwritable(source, name))
                self.point(name, address)
            else:
                self.point(name, tensors.allocate(name, shape, spec.dtype, name in self._on_host))
        self._sizes_known = known
        shapes = (self._profile, [tensors.shapes[name] for name in self.inputs])
        if shapes != earlier:
            is_dynamic = any(s.min != s.max for s in self.profiles[self._profile].values())
            self.replayer.forget(kernels_may_change=self._adapts and is_dynamic)
        self._bound_shapes = shapes
        return known

    @property
    def depends_only_on_shapes(self) -> bool:
        """Whether a run on inputs of the bound shapes needs nothing more from the host."""
        return self._sizes_known and not self._on_host

    def point(self, name: str, address: int) -> None:
        if not self._context.set_tensor_address(name, address):
            raise InputError(f"TensorRT rejects {name!r}: {self._trt.take_errors()}.")
        self.addresses[name] = address

    def execute(self) -> None:
        if not self._context.execute_async_v3(self._stream):
            raise self._allocator.take_failure() or ConversionError(
                f"The engine failed to run: {self._trt.take_errors()}.",
                "Check that the inputs' shapes suit each other, and that no size passes its bound.",
            )

    def enqueue(self, tensors: Tensors) -> None:
        started = time.monotonic()
        if self.depends_only_on_shapes:
            self.replayer.run(self.execute, (*self.addresses.values(),))
        else:
            self.execute()
        if time.monotonic() - started > _COMPILING_SECONDS:
            self.keep_kernels()
        while self._allocator.shapes:
            name, shape = self._allocator.shapes.popitem()
            tensors.allocate(name, shape, self.outputs[name].dtype)  # finds the buffer it filled

    def start_profiling(self) -> dict[str, list[float]]:
        """Return the record to which each later run adds its layers' milliseconds."""
        record, api = dict[str, list[float]](), self._trt.api

        class Profiler(api.IProfiler):  # type: ignore[name-defined,misc]
            def report_layer_time(self, name: str, ms: float) -> None:
                record.setdefault(name, []).append(ms)

        self._context.profiler = self._profiler = Profiler()
        return record

    def keep_kernels(self) -> None:
        self._kernels.save()

    def can_be_captured(self) -> bool:
        return self._sizes_known

    def _output_shape(self, name: str) -> Shape:
        try:
            return tuple(self._context.get_tensor_shape(name))
        except (RuntimeError, ValueError):
            raise InputError(
                f"The inputs' shapes do not suit each other: {self._trt.take_errors()}.",
                "Dimensions of one name must be equal.",
            ) from None


def _output_allocator(api: Any, memory: Memory) -> Any:
    class Allocator(api.IOutputAllocator):  # type: ignore[misc]
        def __init__(self) -> None:
            api.IOutputAllocator.__init__(self)
            self.shapes: dict[str, Shape] = {}
            self._failure: MachineError | None = None

        def reallocate_output(self, name: str, address: int, size: int, *_: int) -> int:
            try:
                return memory.reserve(name, size)
            except MachineError as problem:  # the bindings would swallow it
                self._failure = problem
                return 0

        reallocate_output_async = reallocate_output

        def take_failure(self) -> MachineError | None:
            failure, self._failure = self._failure, None
            return failure

        def notify_shape(self, name: str, shape: Any) -> None:
            self.shapes[name] = tuple(shape)

    return Allocator()
