"""Launch leaky_relu.cu."""

from ctypes import c_float, c_int64, c_void_p
from functools import cache
from pathlib import Path

from trtgraft_plugins.runtime.kernel import Kernel
from trtgraft_plugins.runtime.tensor import PACK_BYTES, DType, Tensor, ceil_div

THREADS = 256


@cache
def kernel(dtype: DType) -> Kernel:
    source = Path(__file__).with_name("leaky_relu.cu")
    return Kernel(source, "leaky_relu", ELEMENT=dtype, THREADS=THREADS)


def leaky_relu(x: Tensor, y: Tensor, alpha: float, stream: int) -> None:
    blocks = ceil_div(x.size * x.dtype.itemsize, THREADS * PACK_BYTES)
    arguments = c_void_p(x.address), c_void_p(y.address), c_int64(x.size), c_float(alpha)
    kernel(x.dtype).launch(blocks, THREADS, stream, *arguments)
