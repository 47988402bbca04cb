"""Views of GPU tensors: of the caller's on the way in, and of our buffers on the way out.

cuda.core makes the views. This module adds what it lacks: tensors that require gradients,
bfloat16 and FP8, and versions of the CUDA array interface before 3.
"""

import ctypes
import math
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np

from trtgraft.core.arrays import as_bits, detached
from trtgraft.core.shapes import Shape
from trtgraft.runtime.cuda_core import StridedMemoryView
from trtgraft.runtime.cuda_graph import CAPTURING

_DLPACK_GPU_MEMORY = (2, 13)  # CUDA, and CUDA managed
_DLPACK_TYPE_CODES = {"bfloat16": 4, "float8_e4m3fn": 10}  # the short floats that TensorRT has
_TYPE_CODE_OFFSETS = {b"dltensor": 20, b"dltensor_versioned": 52}  # in each kind of capsule
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_address = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)

view_of = StridedMemoryView.from_dlpack


@dataclass(frozen=True)
class ShortFloatView:
    """A view of integers that presents itself, to us and through DLPack, as bfloat16 or FP8."""

    raw: Any
    dtype: np.dtype[Any]

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "raw"), name)

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self.raw.__dlpack__(**options)
        kind = _capsule_name(capsule)
        address = _capsule_address(capsule, kind) + _TYPE_CODE_OFFSETS[kind]
        ctypes.c_uint8.from_address(address).value = _DLPACK_TYPE_CODES[self.dtype.name]
        return capsule

    def __dlpack_device__(self) -> Any:
        return self.raw.__dlpack_device__()


def is_on_gpu(tensor: Any) -> bool:
    if (where := getattr(tensor, "__dlpack_device__", None)) is None:
        return hasattr(tensor, "__cuda_array_interface__")
    try:
        return int(where()[0]) in _DLPACK_GPU_MEMORY
    except (BufferError, ValueError):  # It is on no known device; reading it will say so.
        return False


def view_of_dlpack(tensor: Any, stream: int) -> Any:
    """View a DLPack tensor, and make `stream` wait for the work that produces it."""
    if isinstance(tensor, ShortFloatView):  # It is an engine's output, which is complete.
        return tensor
    tensor = detached(tensor)
    if not isinstance(tensor, StridedMemoryView) and (found := as_bits(tensor)):
        return ShortFloatView(view_of(found[0], stream), found[1])
    return view_of(tensor, stream)


def view_of_array_interface(tensor: Any, stream: int, device: Any, spare_address: int) -> Any:
    """View an object with `__cuda_array_interface__`. An empty one gets `spare_address`."""
    interface = dict(tensor.__cuda_array_interface__)
    if interface.get("stream") is None:  # Nothing says which stream produces it.
        with CAPTURING:
            device.sync()
    if not math.prod(interface["shape"]):
        interface["data"] = (spare_address, False)
    holder = SimpleNamespace(__cuda_array_interface__=interface | {"version": 3}, owner=tensor)
    return StridedMemoryView.from_cuda_array_interface(holder, stream)


def view_over(buffer: Any, shape: Shape, dtype: np.dtype[Any]) -> Any:
    """Present a buffer as a contiguous DLPack tensor, which keeps the buffer alive."""
    if dtype.name in _DLPACK_TYPE_CODES:
        return ShortFloatView(
            view_over(buffer, shape, np.dtype(f"uint{8 * dtype.itemsize}")), dtype
        )
    strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    return StridedMemoryView.from_buffer(buffer, shape, strides, dtype=dtype)
