"""Choose between the two scan kernels, and launch one."""

import math
from ctypes import c_bool, c_int, c_int64, c_void_p
from functools import cache
from pathlib import Path
from typing import NamedTuple

from trtgraft_plugins.cumulative import tiling
from trtgraft_plugins.runtime.errors import PluginError
from trtgraft_plugins.runtime.kernel import Kernel
from trtgraft_plugins.runtime.tensor import PACK_BYTES, DType, Tensor, ceil_div

_SOURCE = Path(__file__).with_name("cumulative.cu")
_SHORT = 32  # the longest scan that one thread does alone


class Mode(NamedTuple):
    """What a scan computes, and in which direction."""

    operation: str
    exclusive: bool
    reverse: bool


@cache
def kernels(dtype: DType, operation: str) -> tuple[Kernel, Kernel]:
    defines = {
        "ELEMENT": dtype,
        "OPERATION": operation.capitalize(),
        "THREADS": tiling.THREADS,
        "RUN": tiling.run_length(dtype.itemsize),
    }
    return Kernel(_SOURCE, "scan_tiles", **defines), Kernel(_SOURCE, "scan_short", **defines)


def scan(x: Tensor, y: Tensor, axis: int, mode: Mode, workspace: int, stream: int) -> None:
    from trtgraft_plugins.runtime import device

    if x.size == 0:
        return
    outer, length, inner = math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])
    scan_tiles, scan_short = kernels(x.dtype, mode.operation)
    common = c_void_p(x.address), c_void_p(y.address), c_bool(mode.exclusive), c_bool(mode.reverse)
    itemsize = x.dtype.itemsize

    if length <= _SHORT and inner >= 2 * tiling.STRIP:
        packed = (x.address | y.address | inner * itemsize) % PACK_BYTES == 0
        across = inner * itemsize // PACK_BYTES if packed else inner
        sizes = c_int64(outer), c_int(length), c_int64(across), c_bool(packed)
        blocks = ceil_div(outer * across, tiling.THREADS)
        scan_short.launch(blocks, tiling.THREADS, stream, *common, *sizes)
        return

    plan = tiling.choose(outer, length, inner, itemsize)
    if used := tiling.workspace_used(plan, itemsize):
        if not workspace or workspace % 8:
            raise PluginError("This scan needs `workspace_size` bytes, at a multiple of 8.")
        device.clear(workspace, used, stream)
    blocks = plan.tiles * plan.strips
    scan_tiles.launch(blocks, tiling.THREADS, stream, *common, plan, c_void_p(workspace))
