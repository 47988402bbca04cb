"""How a scan is cut into tiles. It depends on the shape alone, and so do the result's bits.

The tensor is seen as a matrix of `outer * length` rows and `inner` columns. Each column is
scanned, starting afresh every `length` rows.
"""

import ctypes
import math
from functools import lru_cache

from trtgraft_plugins.runtime.tensor import PACK_BYTES, ceil_div

THREADS = 128
RUN_BYTES = 320  # about how much of one column a thread scans
STRIP = 32  # columns in a tile of a wide matrix
LEAST_RADIX_BITS = 3
AHEAD = 128  # tiles from a block's own to the one that it prefetches
_SECTOR_BYTES = 32


class Tiling(ctypes.Structure):
    """The tiling of one scan. It mirrors the struct in tiling.cuh, which explains the fields."""

    _fields_ = (
        *((name, ctypes.c_int64) for name in ("rows", "columns", "length")),
        *((name, ctypes.c_int) for name in ("height", "width", "groups", "tiles", "strips")),
        *((name, ctypes.c_int) for name in ("radix_bits", "levels", "ahead")),
    )


def run_length(itemsize: int) -> int:
    """Return the elements per thread. An odd count avoids shared-memory bank conflicts."""
    return RUN_BYTES // itemsize + 1


@lru_cache(maxsize=1024)
def choose(outer: int, length: int, inner: int, itemsize: int) -> Tiling:
    rows, run = outer * length, run_length(itemsize)
    width = _width(rows, inner, itemsize)
    groups = THREADS // width
    most = groups * run
    # Tiles of whole rows can start on a pack's boundary, whatever the width.
    step = PACK_BYTES // math.gcd(PACK_BYTES, inner * itemsize) if width == inner else 1
    whole_scans = most - most % math.lcm(length, step)
    if rows <= most:
        height = rows
    elif 4 * whole_scans >= 3 * most:
        height = whole_scans  # worth some idle threads, since no tile then waits for another
    else:
        height = most - most % step
    tiles = ceil_div(rows, height)
    radix_bits = max(LEAST_RADIX_BITS, groups.bit_length() - 1)
    levels = ceil_div((tiles - 1).bit_length(), radix_bits) if height % length else 0
    strips = ceil_div(inner, width)
    sizes = rows, inner, length, height, width, groups, tiles, strips
    return Tiling(*sizes, radix_bits, levels, AHEAD if levels and width == inner else 0)


def _width(rows: int, inner: int, itemsize: int) -> int:
    if inner < 2 * STRIP:
        return inner
    # The edges of a misaligned strip split sectors of memory, so have fewer edges.
    width = 2 * STRIP if inner * itemsize % _SECTOR_BYTES and inner >= 8 * STRIP else STRIP
    while 2 * width <= min(inner, THREADS) and rows <= THREADS // width // 2 * run_length(itemsize):
        width *= 2  # there are few rows, so spend the threads on columns
    return width


def workspace_used(tiling: Tiling, itemsize: int) -> int:
    slots = sum(tiling.tiles >> level * tiling.radix_bits for level in range(tiling.levels))
    return int(slots * tiling.columns * _slot_bytes(itemsize))


def workspace_bound(size: int, itemsize: int) -> int:
    """Return a workspace size that suffices for any shape of at most `size` elements."""
    least_height = THREADS // (2 * STRIP) * run_length(itemsize) - PACK_BYTES // itemsize
    # Rounding up at most doubles the tiles, and the upper levels add less than a half.
    return 3 * ceil_div(size, least_height) * _slot_bytes(itemsize)


def _slot_bytes(itemsize: int) -> int:
    return 2 * max(itemsize, 4)
