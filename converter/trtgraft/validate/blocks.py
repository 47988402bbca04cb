"""Work on a large array in blocks, which stay in the CPU's cache and are shared among its cores."""

import math
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from typing import TypeVar

Block = tuple[slice, ...]  # It has a slice for each axis.
_Result = TypeVar("_Result")

_MOST_VALUES = 2**18
# NumPy holds the interpreter's lock between its loops, so more threads would only wait for it.
_POOL = ThreadPoolExecutor(min(os.cpu_count() or 1, 8), "trtgraft-blocks")


def over_blocks(
    work: Callable[[Block], _Result], shape: tuple[int, ...]
) -> Iterator[tuple[Block, _Result]]:
    """Pair each block of an array of this shape, in order, with what `work` gives for it."""
    cuts = []
    for axis, size in enumerate(shape):
        step = max(_MOST_VALUES // (math.prod(shape[axis + 1 :]) or 1), 1)
        cuts.append([slice(start, start + step) for start in range(0, size, step)])
    blocks = list(product(*cuts))
    return zip(blocks, (_POOL.map if len(blocks) > 1 else map)(work, blocks), strict=True)
