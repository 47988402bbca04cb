import numpy as np
import pytest

from tests.support import request_for
from trtgraft.core.report import verdict_of
from trtgraft.validate import repeats

DOUBLE = "(float[2] x) => (float[2] y) { y = Add(x, x) }"


@pytest.mark.parametrize("noise", ["seeded", "unknown"])
@pytest.mark.parametrize("runs", ["RRRRRR", "RRWRRR", "RWWWWW", "WWWRWW", "RWRWRW", "RRRRRW"])
def test_one_wrong_run_among_the_repeats_fails(runs, noise, tmp_path, monkeypatch):
    monkeypatch.setattr(repeats, "_SECONDS", 60)

    def run(feeds):
        results = ({"y": feeds["x"] * (2 if each == "R" else 3)} for each in runs)
        return repeats.repeated(lambda: next(results))

    judgement = request_for(DOUBLE, tmp_path)[0].validator.check("engine", run, "fp32", noise)
    assert verdict_of(judgement.checks) == ("failed" if "W" in runs else "passed")


def test_runs_that_give_nan_agree():
    assert not isinstance(repeats.repeated(lambda: {"y": np.array([np.nan])}), repeats.Unsteady)


def test_a_slow_engine_is_not_repeated_for_long(monkeypatch):
    monkeypatch.setattr(repeats, "_SECONDS", 0)
    runs = iter([{"y": np.ones(1)}])
    assert repeats.repeated(lambda: next(runs))["y"] == 1
