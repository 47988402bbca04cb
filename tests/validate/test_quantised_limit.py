"""The default limit for INT8 and FP8 allows their noise, and no loss that a cosine would hide."""

import numpy as np
import pytest

from trtgraft.core.report import Comparison
from trtgraft.validate.quantised import judge_quantised

SIGNAL, NOISE = np.random.default_rng(0).standard_normal((2, 64, 5))
PIXELS = np.array([500, 500, 500, 500, 1])


def judged(got, want, usual=0.0):
    return judge_quantised(Comparison("y", "failed"), got, want, usual)


def test_noise_passes_up_to_a_cosine_of_099():
    unit = NOISE * np.linalg.norm(SIGNAL) / np.linalg.norm(NOISE)
    assert judged(SIGNAL + 0.139 * unit, SIGNAL).verdict == "passed"
    assert judged(SIGNAL + 0.141 * unit, SIGNAL).verdict == "failed"


@pytest.mark.parametrize(
    ("got", "want", "scale"),
    [
        (SIGNAL * 2, SIGNAL, "the output's,"),
        (np.full_like(SIGNAL, 100), SIGNAL + 100, "standard deviation"),
        (SIGNAL * PIXELS * (PIXELS > 1), SIGNAL * PIXELS, "on axis 1"),
    ],
    ids=["a wrong gain", "only the offset is left", "scores are lost beside boxes"],
)
def test_a_loss_that_a_cosine_hides_fails(got, want, scale):
    assert np.vdot(got, want) > 0.999 * np.linalg.norm(got) * np.linalg.norm(want)
    result = judged(got, want)
    assert result.verdict == "failed" and scale in result.note


def test_a_lone_value_near_zero_takes_its_scale_from_other_cases():
    assert judged(np.array([0.1]), np.array([0.01]), usual=5).verdict == "passed"
    assert judged(np.array([1.1]), np.array([0.01]), usual=5).verdict == "failed"
