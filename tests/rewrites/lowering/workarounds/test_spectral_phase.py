import numpy as np

from tests.support import prove


def test_an_empty_bin_has_no_nan_phase(level, tmp_path):
    text = """(float[1,8,1] x) => (float[1,8] y) <int64 first = {0}, int64 second = {1}> {
        spectrum = DFT<axis = 1>(x)
        re = Gather<axis = 2>(spectrum, first) im = Gather<axis = 2>(spectrum, second)
        slope = Div(im, re) y = Atan(slope) }"""
    proof = prove(text, tmp_path, level, inputs={"x": np.arange(8.0).reshape(1, 8, 1) ** 2})
    assert not proof.run({"x": np.zeros((1, 8, 1))})["y"].any()
