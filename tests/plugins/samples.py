"""Seeded inputs."""

import math

import numpy as np
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

FLOATS = ["float32", "float16", "bfloat16"]
NUMBERS = [*FLOATS, "int32", "int64"]
OPERATIONS = ["sum", "prod", "max", "min"]

seeded = settings(
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=50,
    suppress_health_check=[HealthCheck.too_slow],
)
int64s = st.integers(-(2**63), 2**63 - 1)
skews = st.sampled_from([(0, 0), (0, 0), (1, 1), (0, 3), (1, 0)])
_sizes = st.one_of(
    st.integers(1, 70), st.sampled_from([0, 1, 2, 64, 96, 256, 1000, 8449]), st.integers(1, 200_000)
)


@st.composite
def shapes(draw, least_rank=0, most=300_000):
    shape = []
    for size in draw(st.lists(_sizes, min_size=least_rank, max_size=4)):
        shape.append(min(size, most // max(1, math.prod(shape))))
    return tuple(draw(st.permutations(shape)))


def exact_scan_input(shape, dtype, operation, seed=0):
    """Values whose scan is the same in any order, so that results can be compared exactly."""
    random, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if operation in ("max", "min"):
        # A walk sets records all along; independent values would only near the start.
        steps = random.integers(-3, 4, math.prod(shape))
        return steps.cumsum().reshape(shape).astype(dtype)
    if dtype.kind == "i":
        # These wrap. They are odd so that a product never ends at zero.
        return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype) | 1
    return random.choice([-1, 1] if operation == "prod" else [-3, -2, -1, 1, 2, 3], shape).astype(
        dtype
    )
