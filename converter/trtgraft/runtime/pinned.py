"""Page-locked host memory, through which small tensors reach the GPU and return with no wait."""

import ctypes
import math
import weakref
from typing import Any

import numpy as np
from cuda.bindings import driver

from trtgraft.core.arrays import Array
from trtgraft.core.shapes import Shape
from trtgraft.trt.gpu import call

_MOST_BYTES = 2**23  # A larger copy gains little, and locking so much memory is slow.


class PinnedArrays:
    """Host arrays by name. Each is overwritten by the next of its name."""

    def __init__(self) -> None:
        self._blocks: dict[str, Any] = {}

    def array(self, name: str, shape: Shape, dtype: np.dtype[Any]) -> Array:
        size = math.prod(shape) * dtype.itemsize
        if not 0 < size <= _MOST_BYTES:
            return np.empty(shape, dtype)
        if len(self._blocks.get(name, ())) < size:
            self._blocks[name] = _locked(1 << size.bit_length())
        return np.ndarray(shape, dtype, self._blocks[name])


def _locked(size: int) -> Any:
    address = int(call(driver.cuMemAllocHost(size)))
    block = (ctypes.c_char * size).from_address(address)
    weakref.finalize(block, driver.cuMemFreeHost, address)
    return block
