"""Launch constant.cu, linspace.cu or noise.cu."""

from collections.abc import Sequence
from ctypes import c_double, c_float, c_int, c_int64, c_uint64, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

from trtgraft_plugins.fill import values
from trtgraft_plugins.runtime.kernel import Kernel
from trtgraft_plugins.runtime.tensor import FLOATS, PACK_BYTES, DType, Tensor, ceil_div

MOST_AXES = 8  # TensorRT's limit
THREADS = 256
# For each thread. More of them share the cost of a thread's set-up.
PACKS = {"constant": 2, "linspace": 4, "uniform": 8, "normal": 8}


@cache
def kernel(operation: str, dtype: DType) -> Kernel:
    defines = {"ELEMENT": dtype, "THREADS": THREADS, "PACKS": PACKS[operation]}
    if operation in ("constant", "linspace"):
        source = Path(__file__).with_name(f"{operation}.cu")
        return Kernel(source, operation, **defines, MOST_AXES=MOST_AXES)
    defines |= {"KEY_OF_KEYS": f"{values.KEY_OF_KEYS}ull", "STRIDE": f"{values.STRIDE}ull"}
    quantile = ",".join(f"{coefficient}f" for coefficient in values.QUANTILE)
    return Kernel(Path(__file__).with_name("noise.cu"), operation, **defines, QUANTILE=quantile)


def constant(y: Tensor, value: float, stream: int) -> None:
    bits = int.from_bytes(values.rounded(value, y.dtype).tobytes(), "little")
    _fill("constant", y, stream, c_uint64(bits))


def linspace(
    y: Tensor, start: float, steps: Sequence[float], inputs: Sequence[Tensor], stream: int
) -> None:
    """Launch the kernel. If there are `inputs`, it reads the start and the steps from them."""
    if y.size == 0:
        return
    sizes = y.shape[::-1]
    numbers = (start, *steps[::-1][: len(sizes)])
    if y.dtype in FLOATS:
        line: Any = (c_double * (1 + MOST_AXES))(*numbers)
    else:
        line = (c_int64 * (1 + MOST_AXES))(*map(int, numbers))
    pairs = [number for size in sizes or (1,) for number in (size, (2**64 - 1) // size)]
    axes = (c_uint64 * (2 * MOST_AXES))(*pairs)
    addresses = [tensor.address for tensor in inputs] or [0, 0]
    _fill("linspace", y, stream, c_int(len(sizes)), axes, line, *map(c_void_p, addresses))


def noise(
    y: Tensor, operation: str, state: Tensor, stream_id: int, scaling: values.Scaling, stream: int
) -> None:
    arguments = c_void_p(state.address), c_int64(stream_id), (c_float * 4)(*scaling)
    _fill(operation, y, stream, *arguments)


def _fill(operation: str, y: Tensor, stream: int, *arguments: Any) -> None:
    blocks = ceil_div(y.size * y.dtype.itemsize, THREADS * PACKS[operation] * PACK_BYTES)
    output = c_void_p(y.address), c_int64(y.size)
    kernel(operation, y.dtype).launch(blocks, THREADS, stream, *output, *arguments)
