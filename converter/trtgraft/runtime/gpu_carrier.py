"""Keep a session's tensors on the GPU, at fixed addresses, so that one CUDA graph serves."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from trtgraft.core.arrays import Array, as_array, conform
from trtgraft.core.interface import OVERFLOW_OUTPUT, RNG_INPUT, TensorSpec
from trtgraft.core.overflow_flag import check_alarm
from trtgraft.core.shapes import Shape
from trtgraft.core.state import State
from trtgraft.runtime.fast_path import as_state
from trtgraft.runtime.pinned import PinnedArrays
from trtgraft.runtime.tensors import Tensors
from trtgraft.runtime.views import is_on_gpu, view_over

if TYPE_CHECKING:
    from trtgraft.runtime.loaded_engine import Engine


class GpuCarrier:
    """A buffer for each of an engine's inputs. They are bound again only when something moves."""

    def __init__(self, engine: "Engine", state: State) -> None:
        self._engine, self._executor, self._memory = engine, engine._executor, engine._memory
        # These give the plan's name for each of the model's.
        self._inputs = {engine._alias(name): name for name in self._executor.inputs}
        outputs = {engine._alias(name): name for name in self._executor.outputs}
        self._carried = {outputs[pair.output]: self._inputs[pair.input] for pair in state.pairs}
        self._returned = {
            outputs[s.name]: s for s in engine.outputs if outputs[s.name] not in self._carried
        }
        self._buffers: dict[str, Any] = {}
        self._in_flight: dict[str, Any] = {}  # The sources of copies that are not waited for yet.
        self._sent, self._received = PinnedArrays(), PinnedArrays()
        self._bound: Tensors | None = None
        self._was_fed_from_gpu = False

    @contextmanager
    def _turn(self) -> Iterator[None]:
        with self._engine._lock:
            previous = self._memory.enter()
            try:
                yield
            finally:
                self._memory.leave(previous)

    def put(self, spec: TensorSpec, tensor: Any) -> None:
        name = self._inputs[spec.name]
        dtype = np.dtype(self._executor.inputs[name].dtype)
        with self._turn():
            if is_on_gpu(tensor):
                self._was_fed_from_gpu = True
                tensor = self._memory.borrow(spec.name, tensor)
                if tensor.dtype == dtype:
                    self._memory.copy(self._buffer(name, tuple(tensor.shape)).ptr, tensor)
                    self._in_flight[name] = tensor
                    return
                tensor = self._memory.download(tensor.ptr, tensor.shape, tensor.dtype)
            if (array := conform(tensor, spec)).dtype != dtype:
                array = conform(array, TensorSpec(spec.name, dtype.name, None))
            if name in self._carried.values():  # State is seldom given, and may be large.
                self._memory.copy(self._buffer(name, array.shape).ptr, array)
                return
            if name in self._in_flight:  # Its last copy may still be reading the pinned array.
                self._memory.wait()
            self._in_flight[name] = pinned = self._sent.array(name, array.shape, dtype)
            pinned[...] = array
            self._memory.upload_to(self._buffer(name, array.shape).ptr, pinned)

    def put_zeros(self, spec: TensorSpec, shape: Shape) -> None:
        with self._turn():
            self._memory.clear(self._buffer(self._inputs[spec.name], shape))

    def get(self, spec: TensorSpec) -> Array:
        with self._turn():
            view = self._buffers[self._inputs[spec.name]]
            return self._memory.download(view.ptr, view.shape, view.dtype).astype(spec.dtype)

    def on_host(self, name: str, tensor: Any) -> Array:
        if not is_on_gpu(tensor):
            return as_array(tensor, name)
        with self._turn():
            view = self._memory.borrow(name, tensor)
            return self._memory.download(view.ptr, view.shape, view.dtype)

    def run(self) -> dict[str, Any]:
        engine, executor, memory = self._engine, self._executor, self._memory
        on_gpu, self._was_fed_from_gpu = self._was_fed_from_gpu, False
        with self._turn():
            if engine.takes_rng:
                memory.copy(self._buffer(RNG_INPUT, (2,)).ptr, as_state(engine._noise(None)))
            if executor.tensors is not self._bound or not executor.is_all_on_gpu:
                engine._rerun = self._bound = None
                executor.bind(self._buffers, are_ours=True)
            self._bound = tensors = executor.tensors
            executor.enqueue()
            if OVERFLOW_OUTPUT in executor.outputs:
                check_alarm(tensors.on_host(OVERFLOW_OUTPUT).item(), engine._bounds)
            for output, name in self._carried.items():
                self._carry(tensors, output, name)
            outputs = {
                spec: self._copy_of(tensors, name) if on_gpu else self._fetched(tensors, name)
                for name, spec in self._returned.items()
            }
            memory.wait()
            self._in_flight.clear()
        return {spec.name: y if on_gpu else _own(y, spec) for spec, y in outputs.items()}

    def _fetched(self, tensors: Tensors, name: str) -> Array:
        """Start to copy an output to the host."""
        if not self._executor.is_all_on_gpu:
            return cast(Array, tensors.on_host(name))
        array = self._received.array(name, tensors.shapes[name], tensors.dtypes[name])
        self._memory.download_to(array, tensors.address(name))
        return array

    def _carry(self, tensors: Tensors, output: str, name: str) -> None:
        shape, address = tensors.shapes[output], tensors.address(output)
        if address == self._buffers[name].ptr or not math.prod(shape):
            return
        if tensors.dtypes[output] != self._buffers[name].dtype:  # Only one of them is half.
            array = tensors.on_host(output).astype(self._buffers[name].dtype)
            self._memory.copy(self._buffer(name, shape).ptr, array)
        else:
            view = self._buffer(name, shape)
            self._memory.copy_bytes(view.ptr, address, view.size * view.dtype.itemsize)

    def _buffer(self, name: str, shape: Shape) -> Any:
        if name not in self._buffers or tuple(self._buffers[name].shape) != shape:
            self._buffers[name] = self._new(
                name, shape, np.dtype(self._executor.inputs[name].dtype)
            )
            self._bound = None
        return self._buffers[name]

    def _copy_of(self, tensors: Tensors, name: str) -> Any:
        view = self._new(name, tensors.shapes[name], tensors.dtypes[name])
        self._memory.copy_bytes(view.ptr, tensors.address(name), view.size * view.dtype.itemsize)
        return view

    def _new(self, name: str, shape: Shape, dtype: np.dtype[Any]) -> Any:
        buffer = self._memory.allocate(name, math.prod(shape) * dtype.itemsize)
        return view_over(buffer, shape, dtype)


def _own(array: Array, spec: TensorSpec) -> Array:
    """Return the array in the model's type, and in memory that no later step writes to."""
    dtype = array.dtype if spec.dtype == "undefined" else spec.dtype
    return array.astype(dtype, copy=not array.flags.owndata)
