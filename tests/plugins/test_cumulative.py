import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.plugins import samples
from tests.plugins.device import assert_matches, run
from trtgraft_plugins import Cumulative
from trtgraft_plugins.cumulative import tiling

FLAGS = list(itertools.product([False, True], repeat=2))


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, [2, 5, 6, 10]),
        ({"exclusive": True}, [0, 2, 5, 6]),
        ({"reverse": True}, [10, 8, 5, 4]),
        ({"exclusive": True, "reverse": True}, [8, 5, 4, 0]),
        ({"operation": "prod", "exclusive": True}, [1, 2, 6, 6]),
        ({"operation": "max", "exclusive": True}, [-(2**31), 2, 3, 3]),
        ({"operation": "min", "reverse": True}, [1, 1, 1, 4]),
    ],
)
def test_reference(fields, expected):
    (y,) = Cumulative(axis=-2, **fields).reference(np.array([[2], [3], [1], [4]], np.int32))
    np.testing.assert_array_equal(y, np.array(expected, np.int32)[:, None], strict=True)


@settings(samples.seeded, max_examples=500)
@given(
    sizes=st.tuples(*[st.integers(1, 300) | st.integers(1, 100_000)] * 3),
    itemsize=st.sampled_from([2, 4, 8]),
)
def test_tiles_fit_their_block_and_the_workspace(sizes, itemsize):
    if math.prod(sizes) > 2**38:
        sizes = (1, *sizes[1:])
    plan = tiling.choose(*sizes, itemsize)
    assert plan.groups * plan.width <= tiling.THREADS
    assert plan.height <= plan.groups * tiling.run_length(itemsize)
    assert plan.tiles * plan.height >= sizes[0] * sizes[1]
    assert tiling.workspace_used(plan, itemsize) <= tiling.workspace_bound(
        math.prod(sizes), itemsize
    )


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", samples.NUMBERS)
@pytest.mark.parametrize("operation", samples.OPERATIONS)
@samples.seeded
@given(shape=samples.shapes(1), flags=st.sampled_from(FLAGS), skews=samples.skews, data=st.data())
def test_matches_numpy(dtype, operation, shape, flags, skews, data):
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    x = samples.exact_scan_input(shape, dtype, operation)
    assert_matches(Cumulative(axis, operation, *flags), x, skews=skews)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float16", "int32", "int64"])
@pytest.mark.parametrize(
    "shape", [(1, 4_500_001, 1), (3, 900_001, 1), (1, 40_000, 64), (2, 5001, 257), (2, 300_007, 3)]
)
def test_totals_cross_every_level_of_the_tree(dtype, shape):
    x = samples.exact_scan_input(shape, dtype, "sum")
    for flags in ((False, False), (True, True)):
        assert_matches(Cumulative(1, "sum", *flags), x)


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [(1, 2**22, 1), (1, 2**16, 64), (7, 100_003, 3), (9, 20, 4096)])
def test_rounding_is_small_and_the_same_at_every_run_and_address(shape):
    x, plugin = np.random.default_rng(1).random(shape, np.float32), Cumulative(1)
    first = run(plugin, x)
    # No chain of additions is much longer than 100, and their errors mostly cancel.
    np.testing.assert_allclose(first, plugin.reference(x)[0], rtol=2e-6)
    for skews in [(0, 0)] * 4 + [(1, 2)]:
        assert run(plugin, x, skews=skews).tobytes() == first.tobytes()


@pytest.mark.gpu
@pytest.mark.parametrize("operation", samples.OPERATIONS)
@pytest.mark.parametrize("special", [np.nan, np.inf])
def test_a_special_value_spreads_along_its_own_row_only(operation, special):
    x = samples.exact_scan_input((3, 20_001), "float32", operation)
    x[1, 5000] = special
    for flags in FLAGS:
        assert_matches(Cumulative(1, operation, *flags), x)
