import numpy as np
import pytest

from tests.support import lowered, prove

ROWS = """(float[n,2] x) => (float[2] y)
    <bool yes = {1}, int64 zero = {0}, float[2] none = {0, 0}> {
    shape = Shape(x) n = Gather(shape, zero)
    y = Loop(n, yes, none) <body = b (int64 i, bool c, float[2] v) => (d, w) {
        d = Identity(c) row = Gather(x, i) w = Add(v, row) }> }"""


def test_a_loop_over_no_rows_gives_its_first_state(level, tmp_path):
    proof = prove(ROWS, tmp_path, level, dims="n=0:2:4")
    assert proof.why("empty-loop")
    assert proof.run({"x": np.ones((0, 2), np.float32)})["y"].tolist() == [0, 0]


@pytest.mark.parametrize("dims", ["n=1:2:4", "n=3"])
def test_a_tensor_that_always_has_rows_is_left_alone(dims, tmp_path):
    assert "fill_empty_gathers" not in lowered(ROWS, tmp_path, dims=dims).passes
