"""Read the values of a TensorRT `PluginField`.

Under NumPy 2, the bindings of TensorRT 10.8 to 10.15 fill `PluginField.data` with copies of the
first value. With those, we read the C++ structure that the Python object wraps.
"""

import ctypes
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trtgraft_plugins.runtime.errors import PluginError


class _NativeField(ctypes.Structure):
    """`nvinfer1::PluginField`."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("data", ctypes.c_void_p),
        ("type", ctypes.c_int32),
        ("length", ctypes.c_int32),
    )


def values_of(trt: Any, field: Any) -> NDArray[Any]:
    values: NDArray[Any] = field.data
    if field.size <= 1 or not _repeats_first_value(trt):
        return values
    # A pybind11 object keeps the address of its C++ value right after Python's own header.
    address = ctypes.c_size_t.from_address(id(field) + object.__basicsize__).value
    native = _NativeField.from_address(address)
    if (native.type, native.length) != (int(field.type), field.size):
        raise PluginError(
            f"TensorRT {trt.__version__} cannot read plugin fields under NumPy 2. "
            "Run: pip install 'tensorrt>=10.16'"
        )
    return np.frombuffer(ctypes.string_at(native.data, values.nbytes), values.dtype)


@cache
def _repeats_first_value(trt: Any) -> bool:
    text = b"ab"
    return bool(trt.PluginField("probe", text, trt.PluginFieldType.CHAR).data.tobytes() != text)
