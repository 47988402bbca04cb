import numpy as np
import pytest

from tests.support import lowered, prove

LOOP = """(float[n,3] x) => (float[n] y, float[n,3] z) <bool yes = {1}, int64 trips = {3}> {
    start = ReduceMax<axes = [1], keepdims = 0>(x)
    y, z = Loop(trips, yes, start, x) <body = b (int64 i, bool c, float[n] sum, float[n,3] v)
        => (d, more, w) { d = Identity(c) STEP
        least = ReduceMin<axes = [1], keepdims = 0>(read) more = Add(sum, least) }> }"""


def test_a_reduction_reads_this_iterations_state(level, tmp_path):
    text = LOOP.replace("STEP", "w = Cos(v) read = Neg(w)")
    proof = prove(text, tmp_path, level, dims="n=1:2:4")
    assert len(proof.why("overwritten-states")) == 1
    expected = 3 - np.cos(3) - np.cos(np.cos(3)) - np.cos(np.cos(np.cos(3)))
    assert proof.run({"x": np.full((2, 3), 3, np.float32)})["y"] == pytest.approx(expected, 1e-4)


@pytest.mark.parametrize("step", ["w = Cos(v) read = Cos(x)", "w = Softmax(v) read = Neg(w)"])
def test_other_states_are_left_alone(step, tmp_path):
    program = lowered(LOOP.replace("STEP", step), tmp_path, dims="n=1:2:4")
    assert "store_reduced_states" not in program.passes
