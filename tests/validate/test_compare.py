import numpy as np
import pytest

from trtgraft.validate.compare import Tolerance, compare, mismatch_in_form

NAN, INF, LOWEST = np.nan, np.inf, np.finfo(np.float32).min


@pytest.mark.parametrize(
    ("got", "want", "verdict"),
    [
        ([1.0, 100.005], [1.0, 100.0], "passed"),
        ([1.02, 100.0], [1.0, 100.0], "failed"),
        ([0.0, 0.0], [9e-6, -9e-6], "failed"),
        ([NAN, INF, -INF, 1.0], [NAN, INF, -INF, 1.0], "passed"),
        ([NAN, 1.0], [2.0, 1.0], "failed"),
        ([2.0, 1.0], [NAN, 1.0], "failed"),
        ([INF, 1.0], [-INF, 1.0], "failed"),
        ([LOWEST, 1.0], [LOWEST, 1.0], "passed"),
        ([LOWEST, 2.0], [LOWEST, 1.0], "failed"),
        ([0.0, 1.0], [LOWEST, 1.0], "failed"),
        ([-1e9, 2.0], [-1e9, 1.0], "failed"),
        ([-10000.5, 1.0], [-10000.0, 1.0], "passed"),
        ([-10000.0, -9000.0, 500.5], [-10000.0, -9000.0, 500.0], "passed"),
        ([1000001], [1000000], "failed"),
        ([2**60], [2**60 + 1], "failed"),
        ([True, False], [True, True], "failed"),
        (3, 4, "failed"),
    ],
)
def test_verdicts(got, want, verdict):
    assert compare("y", np.array(got), np.array(want), Tolerance(1e-4)).verdict == verdict


@pytest.mark.parametrize(
    ("want", "weak"),
    [([], True), ([2.0, 2.0], True), ([NAN], True), ([0], True), ([1.0, 2.0], False), (3.0, False)],
)
def test_weak_evidence_is_flagged(want, weak):
    assert compare("y", np.array(want), np.array(want), Tolerance(1e-4)).weak == weak


def test_form():
    want = np.zeros((2, 3))
    assert mismatch_in_form(want, want) is None
    assert "missing" in mismatch_in_form(None, want)
    assert "0x3" in mismatch_in_form(np.zeros((0, 3)), want)
    assert "int64" in mismatch_in_form(want.astype(np.int64), want)
