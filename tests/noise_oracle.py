"""The noise of docs/randomness.md in NumPy, sharing no code with the converter."""

import hashlib
import struct

import numpy as np
from scipy.special import ndtri

STRIDE = 0x9E3779B97F4A7C15


def _word(counter, key):
    counter, key = np.atleast_1d(np.uint64(counter)), np.uint64(key)
    x = y = counter * key
    z = y + key
    for addend in (y, z, y):
        x = x * x + addend
        x = (x >> np.uint64(32)) | (x << np.uint64(32))
    return x * x + z


def bits(shape, rng, place=0, node_seed=0.0, iterations=()):
    seed, offset = rng
    digest = hashlib.sha256(struct.pack("<qd", place, node_seed)).digest()
    stream = int.from_bytes(digest[:8], "little")
    key = (int(_word((seed + stream) % 2**64, 0x5B7E9C3D81F2A467)[0]) * 2 + 1) % 2**64
    first = offset * STRIDE
    for iteration in iterations:
        first = (first + iteration) * STRIDE
    counters = np.arange(np.prod(shape, dtype=int), dtype=np.uint64) + np.uint64(first % 2**64)
    return (_word(counters, key) >> np.uint64(32)).reshape(shape)


def uniform(*arguments, **keywords):
    return ((bits(*arguments, **keywords) >> np.uint64(8)) * 2.0**-24).astype(np.float32)


def normal(*arguments, **keywords):
    return ndtri((bits(*arguments, **keywords) + 0.5) * 2.0**-32)
