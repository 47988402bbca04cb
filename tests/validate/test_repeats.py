import numpy as np
import pytest

from trtgraft.validate import repeats


@pytest.mark.parametrize("spoiled", range(6))
def test_one_run_that_differs_is_the_one_that_is_judged(spoiled, monkeypatch):
    monkeypatch.setattr(repeats, "_SECONDS", 60)
    runs = ({"x": np.array([np.nan]), "y": np.array([n == spoiled])} for n in range(6))
    assert repeats.odd_run(lambda: next(runs))["y"].all()


def test_a_slow_engine_is_not_repeated_for_long(monkeypatch):
    monkeypatch.setattr(repeats, "_SECONDS", 0)
    runs = iter([{"y": np.ones(1)}])
    assert repeats.odd_run(lambda: next(runs))["y"] == 1
