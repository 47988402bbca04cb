import numpy as np
import pytest

from tests.support import lowered
from tests.validate.test_validator import judge
from trtgraft.core.errors import InputError
from trtgraft.core.options import Options
from trtgraft.core.output_limits import Limits

SAME = "(float[n] x) => (float[n] y) { y = Identity(x) }"


def test_the_metrics_have_their_textbook_values(tmp_path):
    result = judge(SAME, tmp_path, [3, 4, 0], [3, 4, 0.05])
    assert result.snr == pytest.approx(40)
    assert result.cosine == pytest.approx(5 / np.hypot(5, 0.05))
    assert result.histogram == (2, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0)


def test_a_mask_constant_does_not_drown_the_noise(tmp_path):
    assert judge(SAME, tmp_path, [3, 4, 0, -1e9], [3, 4, 0.05, -1e9]).snr == pytest.approx(40)


@pytest.mark.parametrize(
    ("limits", "y", "verdict"),
    [
        ({"snr": 39}, [3, 4, 0.05], "passed"),
        ({"snr": 41}, [3, 4, 0.05], "failed"),
        ({"snr": 39, "atol": 0.01}, [3, 4, 0.05], "failed"),
        ({"snr": 1}, [3, 4, np.nan], "failed"),
        ({"cosine": 0.9999}, [6, 8, 0.0], "passed"),
        ({"cosine": 0.9999}, [4, 3, 0.0], "failed"),
        ({"cosine": 0.1}, [0, 0, 0.0], "failed"),
        ({"top_k": 2}, [9, 8, 0.0], "passed"),
        ({"top_k": 1}, [9, 8, 0.0], "failed"),
        ({"top_k": 2, "top_k_agreement": 0.5}, [0, 8, 9.0], "passed"),
        ({"top_k": 2, "top_k_agreement": 0.6}, [0, 8, 9.0], "failed"),
    ],
)
def test_the_limits_given_replace_the_default_and_must_all_hold(tmp_path, limits, y, verdict):
    assert judge(SAME, tmp_path, [3, 4, 0], y, outputs={"y": limits}).verdict == verdict


def test_a_top_k_that_cannot_fail_is_weak_evidence(tmp_path):
    assert judge(SAME, tmp_path, [3, 4], [9.0, 1.0], outputs="top_k=2").weak


def test_an_outputs_own_limits_come_first():
    options = Options.parse({"rtol": 0.1, "outputs": ["snr=20", "a:0:atol=1e-3"]})
    assert options.tolerances.limits_for("a:0") == Limits(atol=1e-3, snr=20)
    assert options.tolerances.limits_for("b") == Limits(rtol=0.1, snr=20)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"outputs": {"yy": {"snr": 3}}}, "no output 'yy'.*Did you mean 'y'"),
        ({"outputs": {"y": {"cosin": 0.9}}}, "Did you mean 'cosine'"),
        ({"outputs": {"y": {"cosine": 99}}}, "at most 1"),
        ({"outputs": {"y": {"top_k": 1.5}}}, "whole number"),
        ({"outputs": {"y": {"top_k_agreement": 0.5}}}, "no top_k"),
        ({"outputs": {"y": 0.1}}, "must be a table"),
        ({"disable": "lower_cumsum"}, "Did you mean 'lower_cumsums'"),
    ],
)
def test_a_mistake_is_named(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        lowered(SAME, tmp_path, dims="n=3", **options)
