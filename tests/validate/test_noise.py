"""Rounding is measured with no more runs than a comparison needs."""

import numpy as np
import pytest

from tests.validate.judging import loaded
from trtgraft.validate.cases import Case
from trtgraft.validate.jitter import Jitter
from trtgraft.validate.noise import Noise
from trtgraft.validate.reference import Reference

# Rounding to float16 moves these angles by whole radians.
WAVES = """(float[64] x) => (float[64] calm, float[64] wild) <float k = {3001.7}> {
    calm = Sqrt(x)
    angle = Mul(x, k)
    wild = Sin(angle) }"""
FEEDS = {"x": np.linspace(1.1, 1.9, 64, dtype=np.float32)}


@pytest.fixture
def gains(monkeypatch):
    """The gain of each run with other rounding."""
    seen, run = [], Jitter.run
    monkeypatch.setattr(Jitter, "run", lambda *given: seen.append(given[-1]) or run(*given))
    return seen


@pytest.fixture
def reference(tmp_path):
    return Reference(model := loaded(WAVES, tmp_path), model)


def test_finer_rounding_runs_only_for_an_output_that_needs_it(reference, gains):
    noise, case = Noise(reference), Case("one", FEEDS, generated=False)
    next(noise.by_channel(case, "calm", "float16"))
    assert gains == [1]
    assert next(noise.by_channel(case, "wild", "float16")).max() > 2  # It is scaled up.
    assert gains[:2] == [1, 2**-4] and len(gains) == len({*gains})


def test_another_plan_measures_only_new_inputs(reference, gains):
    for feeds, runs in ((FEEDS, 1), (dict(FEEDS), 1), ({"x": FEEDS["x"] + 1}, 2)):
        next(Noise(reference).by_channel(Case("one", feeds, False), "calm", "float16"))
        assert len(gains) == runs


@pytest.mark.parametrize("precision", ["fp32", "bfloat16"])
def test_only_numbers_with_a_fraction_are_rounded(tmp_path, precision):
    model = loaded("(float[n] x) => (float[n] y) { y = Identity(x) }", tmp_path)
    whole = np.float32([0.0, -0.0, 1, -1001, 2**24 + 2, -3.4e38, np.inf, -np.inf])
    x = np.concatenate([whole, np.float32([np.nan, 0.1, -1001.3])])
    y = Jitter(model.proto, model.folder, {"x": x}).run({"x": x}, precision, 0)["y"]
    assert y[:-3].tobytes() == whole.tobytes() and np.isnan(y[-3])
    assert y[-2:] == pytest.approx(x[-2:], rel=2**-6) and np.any(y[-2:] != x[-2:])
