import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.plugins import samples
from tests.plugins.device import assert_matches, run
from trtgraft_plugins import Fill
from trtgraft_plugins.fill import values

states = st.tuples(samples.int64s, samples.int64s).map(lambda pair: np.array(pair, np.int64))


def numbers(dtype):
    if dtype in samples.FLOATS:
        return st.floats(-100, 100)
    return (
        st.booleans() if dtype == "bool" else st.integers(np.iinfo(dtype).min, np.iinfo(dtype).max)
    )


def test_linspace_reference_has_a_step_for_each_axis():
    (y,) = Fill("linspace", "int64", (2, 3), 2**60 + 1, (10, -1)).reference()
    assert (y - 2**60).tolist() == [[1, 0, -1], [11, 10, 9]]


def test_random_bits_are_squares_in_plain_integers():
    def squares(counter, key):
        x = y = counter * key % 2**64
        for addend in (y, y + key, y):
            high, low = divmod((x * x + addend) % 2**64, 2**32)
            x = low * 2**32 + high
        return (x * x + y + key) % 2**64

    seed, offset, stream = -5, 2**40 + 3, -(2**62) - 9
    key = squares(seed + stream, 0x5B7E9C3D81F2A467) * 2 + 1
    expected = [squares(offset * 0x9E3779B97F4A7C15 + index, key) >> 32 for index in range(6)]
    assert values.random_bits((2, 3), np.array([seed, offset]), stream).tolist() == expected


def test_normal_reference_is_the_quantile_of_its_bits():
    special = pytest.importorskip("scipy.special")
    bits = np.linspace(0, 2**32 - 1, 100_001).astype(np.uint32)
    np.testing.assert_allclose(values.normal(bits), special.ndtri((bits + 0.5) / 2**32), atol=4e-6)


@pytest.mark.parametrize("dtype", samples.FLOATS)
@pytest.mark.parametrize(("low", "high"), [(0, 1), (0.1, 0.3), (-1001, -990)])
def test_uniform_reference_stays_in_its_half_open_range(dtype, low, high):
    (y,) = Fill("uniform", dtype, (200_000,), low, (high,)).reference(np.zeros(2, np.int64))
    assert low <= float(y.min()) < float(y.max()) < high


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["bool", *samples.NUMBERS])
@samples.seeded
@given(shape=samples.shapes(), skews=samples.skews, data=st.data())
def test_constant(dtype, shape, skews, data):
    value = data.draw(st.floats() if dtype in samples.FLOATS else numbers(dtype))
    assert_matches(Fill("constant", dtype, None, value), np.array(shape, np.int64), skews=skews)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", samples.NUMBERS)
@samples.seeded
@given(shape=samples.shapes(), skews=samples.skews, data=st.data())
def test_linspace_from_fields_and_from_inputs(dtype, shape, skews, data):
    start, *steps = (data.draw(numbers(dtype)) for _ in range(len(shape) + 1))
    assert_matches(Fill("linspace", dtype, shape, start, steps), skews=skews)
    inputs = np.array(start, dtype), np.array(steps, dtype)
    assert_matches(Fill("linspace", dtype, shape, parameter_inputs=True), *inputs, skews=skews)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", samples.FLOATS)
@samples.seeded
@given(
    shape=samples.shapes(),
    state=states,
    stream=samples.int64s,
    bounds=st.sampled_from([(0, 1), (0.1, 0.3), (-7.5, 1e4), (2, 2), (3, -1)]),
    skews=samples.skews,
)
def test_uniform_has_numpy_s_bits(dtype, shape, state, stream, bounds, skews):
    plugin = Fill("uniform", dtype, shape, bounds[0], bounds[1:], stream=stream)
    assert_matches(plugin, state, skews=skews)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", samples.FLOATS)
@samples.seeded
@given(shape=samples.shapes(), state=states, stream=samples.int64s, skews=samples.skews)
def test_normal_matches_numpy_to_rounding(dtype, shape, state, stream, skews):
    plugin = Fill("normal", dtype, shape, 0.5, (2.0,), stream=stream)
    actual, (expected,) = run(plugin, state, skews=skews), plugin.reference(state)
    # The quantile is good to 4e-6, doubled here; a half may then round to its neighbour.
    ulp = {"float32": 0, "float16": 2**-10, "bfloat16": 2**-7}[dtype]
    np.testing.assert_allclose(
        actual.astype(np.float32), expected.astype(np.float32), rtol=ulp, atol=8e-6, strict=True
    )
