import pickle

import numpy as np

from trtgraft.core.arrays import BFLOAT16
from trtgraft.core.spool import Spooled

ARRAYS = {
    "plain": np.arange(6.0).reshape(2, 3),
    "strided": np.arange(12).reshape(3, 4)[::2, 1:],
    "short": np.ones(3, BFLOAT16),
    "scalar": np.array(True),
    "empty": np.zeros((0, 2), np.float16),
}


def test_arrays_come_back_as_they_were(tmp_path):
    kept = Spooled(ARRAYS, tmp_path)
    kept()["plain"][:] = 7
    for loaded in (kept(), pickle.loads(pickle.dumps(kept))()):
        assert [*loaded] == [*ARRAYS]
        for name, array in ARRAYS.items():
            np.testing.assert_array_equal(loaded[name], array, strict=True)


def test_one_array_loads_without_the_others(tmp_path, monkeypatch):
    kept, loads, load = Spooled(ARRAYS, tmp_path), [], pickle.load
    monkeypatch.setattr(pickle, "load", lambda file: loads.append(load(file)) or loads[-1])
    assert kept.get("short").dtype == BFLOAT16 and kept.get("absent") is None
    assert len(loads) == 1
