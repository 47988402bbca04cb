"""GPU memory on one stream, and tensors that other libraries own."""

from collections.abc import Callable
from typing import Any

import numpy as np
from cuda.bindings import driver
from cuda.core import Device
from cuda.core.utils import StridedMemoryView

from trtgraft.core.arrays import Array
from trtgraft.core.errors import InputError, MachineError
from trtgraft.core.shapes import Shape
from trtgraft.engine.gpu import call

_ALIGNMENT = 256  # what TensorRT asks of every address
_DLPACK_GPU_MEMORY = (2, 13)  # CUDA, and CUDA managed


def is_on_gpu(tensor: Any) -> bool:
    where = getattr(tensor, "__dlpack_device__", None)
    return where is not None and int(where()[0]) in _DLPACK_GPU_MEMORY


class Memory:
    def __init__(self) -> None:
        self.device = Device()
        self.device.set_current()
        self.stream = self.device.create_stream()
        self.handle = int(self.stream.handle)
        self._buffers: dict[str, Any] = {}

    def reserve(self, name: str, size: int) -> int:
        """The address of at least `size` bytes, reused from one run to the next."""
        buffer = self._buffers.get(name)
        if buffer is None or buffer.size < size:
            try:
                # TensorRT wants an address even for an empty tensor.
                buffer = self.device.allocate(max(size, _ALIGNMENT), stream=self.stream)
            except Exception as problem:  # cuda.core does not export its error class
                raise MachineError(
                    f"The GPU has no room for {name!r} ({size} bytes): {problem} "
                    "Free GPU memory, or use smaller shapes."
                ) from None
            self._buffers[name] = buffer
        return int(buffer.handle)

    def upload(self, name: str, array: Array) -> int:
        """`array` must be contiguous, and must live until the stream has been waited for."""
        address = self.reserve(name, array.nbytes)
        if array.nbytes:
            call(driver.cuMemcpyHtoDAsync(address, array.ctypes.data, array.nbytes, self.handle))
        return address

    def download(self, address: int, shape: Shape, dtype: np.dtype[Any]) -> Array:
        array = np.empty(shape, dtype)
        if array.nbytes:
            call(driver.cuMemcpyDtoHAsync(array.ctypes.data, address, array.nbytes, self.handle))
        self.wait()
        return array

    def borrow(self, name: str, tensor: Any) -> Any:
        """A view of a caller's GPU tensor, ordered after the work that produces it."""
        view = StridedMemoryView.from_dlpack(tensor, self.handle)
        if view.device_id != self.device.device_id:
            raise InputError(f"Input {name!r} is on another GPU than the engine. Move it.")
        step = 1
        for size, stride in zip(view.shape[::-1], (view.strides or ())[::-1], strict=False):
            if size > 1 and stride != step and view.size:
                raise InputError(f"Input {name!r} is not contiguous. Make a contiguous copy.")
            step *= size
        return view

    def aligned(self, name: str, view: Any) -> int:
        """The view's own address or, for one that TensorRT would reject, that of a copy."""
        if view.ptr and view.ptr % _ALIGNMENT == 0:
            return int(view.ptr)
        size = view.size * view.dtype.itemsize
        address = self.reserve(name, size)
        if size:
            call(driver.cuMemcpyDtoDAsync(address, view.ptr, size, self.handle))
        return address

    def give_away(self, name: str, shape: Shape, dtype: np.dtype[Any]) -> Any:
        """The named buffer as a DLPack tensor that the caller now owns."""
        strides = tuple(int(np.prod(shape[axis + 1 :])) for axis in range(len(shape)))
        return StridedMemoryView.from_buffer(self._buffers.pop(name), shape, strides, dtype=dtype)

    def time(self, work: Callable[[], None], runs: int) -> list[float]:
        """Milliseconds of GPU time for each of `runs` calls that put work on the stream."""
        start, stop = (self.device.create_event({"timing_enabled": True}) for _ in range(2))
        times = []
        for _ in range(runs):
            self.stream.record(start)
            work()
            self.stream.record(stop)
            stop.sync()
            times.append(float(stop - start))
        return times

    def wait(self) -> None:
        call(driver.cuStreamSynchronize(self.handle))
