import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.plugins import samples
from tests.plugins.device import assert_matches
from trtgraft_plugins import LeakyRelu


def test_reference_scales_only_negatives():
    (y,) = LeakyRelu(0.25).reference(np.array([-8, 0, 3, -np.inf, np.nan], np.float16))
    np.testing.assert_array_equal(y, np.array([-2, 0, 3, -np.inf, np.nan], np.float16), strict=True)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", samples.FLOATS)
@samples.seeded
@given(shape=samples.shapes(), alpha=st.floats(-4, 4), skews=samples.skews)
def test_matches_numpy(dtype, shape, alpha, skews):
    x = np.random.default_rng(0).normal(0, 10, shape).astype(dtype)
    assert_matches(LeakyRelu(alpha), x, skews=skews)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("alpha", [0.0, 0.1, -3.0])
def test_every_half_precision_value(dtype, alpha):
    assert_matches(LeakyRelu(alpha), np.arange(2**16, dtype=np.uint16).view(dtype))
