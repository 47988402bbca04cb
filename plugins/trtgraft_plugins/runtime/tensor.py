"""Tensors as kernels see them, and their element types."""

import math
from typing import Any, NamedTuple, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]

FLOATS: tuple[DType, ...] = tuple(map(np.dtype, (np.float32, np.float16, ml_dtypes.bfloat16)))
INTEGERS: tuple[DType, ...] = (np.dtype(np.int32), np.dtype(np.int64))
PACK_BYTES = 16  # the widest access of one thread; see elements.cuh


class Tensor(NamedTuple):
    """A contiguous tensor in GPU memory. Its address need only be aligned to one element."""

    address: int
    shape: Shape
    dtype: DType

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def ceil_div(count: int, step: int) -> int:
    return -(-count // step)
