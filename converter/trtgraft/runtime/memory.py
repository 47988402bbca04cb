"""GPU memory, and views of tensors that other libraries own."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from cuda.bindings import driver

from trtgraft.core.arrays import Array
from trtgraft.core.errors import InputError, MachineError, first_line
from trtgraft.core.shapes import Shape
from trtgraft.runtime.cuda_core import Device
from trtgraft.runtime.views import view_of_array_interface, view_of_dlpack, view_over
from trtgraft.trt.gpu import call

ALIGNMENT = 256  # what TensorRT asks of every address


def handle_of(stream: Any) -> int:
    """Return the number of a CUDA stream of PyTorch, CuPy or cuda.core, or a number as it is."""
    named = (getattr(stream, n) for n in ("cuda_stream", "ptr", "handle") if hasattr(stream, n))
    if isinstance(handle := next(named, stream), int | driver.CUstream) and int(handle) >= 0:
        return int(handle)
    raise InputError(f"stream must be a CUDA stream or its handle, not {stream!r}.")


@dataclass(frozen=True)
class _Foreign:
    """A caller's stream as cuda.core takes one. It lives for as long as memory belongs to it."""

    stream: Any

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, handle_of(self.stream)


class Memory:
    """One CUDA stream on the current GPU, with named buffers that are reused between runs."""

    def __init__(self) -> None:
        self.device = Device()
        self.device.set_current()
        self.stream = self.device.create_stream()
        self.handle = int(self.stream.handle)
        self._stream = driver.CUstream(self.handle)  # a call converts a plain number each time
        self._mark = self.device.create_event()  # Orders our stream and a caller's.
        self._event = driver.CUevent(int(self._mark.handle))
        self._buffers: dict[str, Any] = {}
        self._context = int(call(driver.cuCtxGetCurrent()))

    def enter(self) -> Any:
        """Make our GPU the thread's current one. Return a context for `leave`, or None."""
        previous = driver.cuCtxGetCurrent()[1]
        if int(previous) == self._context:
            return None
        self.device.set_current()
        # To CUDA, a thread with no context is on the first GPU already.
        return previous if int(previous) or self.device.device_id else None

    def leave(self, previous: Any) -> None:
        """Put the thread back on the GPU that it had before `enter`."""
        if previous is not None:
            call(driver.cuCtxSetCurrent(previous))

    def allocate(self, name: str, size: int, stream: Any = None) -> Any:
        try:
            # TensorRT wants an address even for an empty tensor.
            return self.device.allocate(max(size, ALIGNMENT), stream=stream or self.stream)
        except Exception as problem:  # cuda.core does not export its error class
            raise MachineError(
                f"The GPU has no room for {name!r} ({size} bytes): {problem} "
                "Free GPU memory, or use smaller shapes."
            ) from None

    def reserve(self, name: str, size: int) -> int:
        """Return the address of the buffer `name`, grown to at least `size` bytes."""
        buffer = self._buffers.get(name)
        if buffer is None or buffer.size < size:
            buffer = self._buffers[name] = self.allocate(name, size)
        return int(buffer.handle)

    def upload(self, name: str, array: Array) -> int:
        """Start to copy a contiguous array to the GPU. If pinned, it must last until `wait`."""
        address = self.reserve(name, array.nbytes)
        self.upload_to(address, array)
        return address

    def upload_to(self, address: int, array: Array) -> None:
        if array.nbytes:
            call(driver.cuMemcpyHtoDAsync(address, array.ctypes.data, array.nbytes, self._stream))

    def download(self, address: int, shape: Shape, dtype: np.dtype[Any]) -> Array:
        self.download_to(array := np.empty(shape, dtype), address)
        self.wait()
        return array

    def download_to(self, array: Array, address: int) -> None:
        if array.nbytes:
            call(driver.cuMemcpyDtoHAsync(array.ctypes.data, address, array.nbytes, self._stream))

    def copy(self, address: int, source: Any) -> None:
        """Start to copy a view to an address on the GPU, or copy an array there."""
        size = source.size * source.dtype.itemsize
        if size and isinstance(source, np.ndarray):
            self.upload_to(address, source := np.asarray(source, order="C"))
            self.wait()
        elif size:
            self.copy_bytes(address, source.ptr, size)

    def copy_bytes(self, address: int, source: int, size: int) -> None:
        if size:
            call(driver.cuMemcpyDtoDAsync(address, source, size, self._stream))

    def clear(self, view: Any) -> None:
        if size := view.size * view.dtype.itemsize:
            call(driver.cuMemsetD8Async(view.ptr, 0, size, self._stream))

    def borrow(self, name: str, tensor: Any, role: str = "Input") -> Any:
        """View a caller's GPU tensor, and make our stream wait for the work that produces it."""
        try:
            if hasattr(tensor, "__dlpack__"):
                view = view_of_dlpack(tensor, self.handle)
            else:
                spare = self.reserve(name, 0)
                view = view_of_array_interface(tensor, self.handle, self.device, spare)
            np.dtype(view.dtype)  # cuda.core reads the type only when it is asked for.
        except Exception as problem:  # The tensor's library chooses the class.
            raise InputError(
                f"{role} {name!r} cannot be used on the GPU: {first_line(problem)}.",
                "Give a dense tensor of the right type, on the engine's GPU.",
            ) from None
        if view.device_id != self.device.device_id:
            raise InputError(f"{role} {name!r} is on another GPU than the engine.", "Move it.")
        step = 1
        for size, stride in zip(view.shape[::-1], (view.strides or ())[::-1], strict=False):
            if size > 1 and stride != step and view.size:
                raise InputError(f"{role} {name!r} is not contiguous.", "Make a contiguous copy.")
            step *= size
        return view

    def aligned(self, name: str, view: Any) -> int:
        """Return the view's address, or that of a copy if TensorRT would reject its own."""
        if view.ptr and view.ptr % ALIGNMENT == 0:
            return int(view.ptr)
        address = self.reserve(name, view.size * view.dtype.itemsize)
        self.copy(address, view)
        return address

    def give_away(self, name: str, shape: Shape, dtype: np.dtype[Any]) -> Any:
        """Hand the buffer `name` over to the caller, as a DLPack tensor."""
        return view_over(self._buffers.pop(name), shape, dtype)

    def handed_over(self, views: Mapping[str, Any], stream: Any) -> dict[str, Any]:
        """Start to copy views into memory that is freed in the order of a caller's stream.

        Ours would serve another stream's run while the caller's work on this one still reads it.
        """
        theirs = self.device.create_stream(_Foreign(stream))
        sizes = {name: view.size * view.dtype.itemsize for name, view in views.items()}
        buffers = {name: self.allocate(name, size, theirs) for name, size in sizes.items()}
        self.follow(handle_of(stream))
        for name, view in views.items():
            self.copy(int(buffers[name].handle), view)
        return {n: view_over(buffers[n], view.shape, view.dtype) for n, view in views.items()}

    def follow(self, stream: int) -> None:
        """Make our later work wait for what is on a caller's stream now."""
        call(driver.cuEventRecord(self._event, stream))
        call(driver.cuStreamWaitEvent(self._stream, self._event, 0))

    def lead(self, stream: int) -> None:
        """Make a caller's later work wait for what is on our stream now."""
        self.mark()
        call(driver.cuStreamWaitEvent(stream, self._event, 0))

    def mark(self) -> None:
        call(driver.cuEventRecord(self._event, self._stream))

    def wait_for_mark(self) -> None:
        call(driver.cuEventSynchronize(self._event))

    def wait(self) -> None:
        call(driver.cuStreamSynchronize(self._stream))
