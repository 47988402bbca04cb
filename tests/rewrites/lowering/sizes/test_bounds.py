import numpy as np
import pytest

import trtgraft
from tests.support import convert, lowered, prove
from trtgraft.core.options import Options

DURATIONS = """(float[3] d) => (int64[N] y) <int64 zero = {0}, int64 one = {1}> {
    total = ReduceSum<keepdims = 0>(d)
    n = Cast<to = 7>(total)
    y = Range(zero, n, one) }"""
SAMPLES = [{"d": [1, 2, 2]}, {"d": [0, 1, 0]}, {"d": [0, 0, 0]}]


def test_the_default_bound_is_four_times_the_largest_seen(level, tmp_path):
    proof = prove(DURATIONS, tmp_path, level, inputs=SAMPLES)
    assert proof.manifest.bounds == (("n", 20),)
    assert proof.why("bound") == ["the size 'n' is at most 20"]
    outputs = proof.run({"d": np.array([20, 0, 0])})
    assert list(outputs) == ["y"] and outputs["y"].tolist() == list(range(20))
    with pytest.raises(trtgraft.Error, match="pass its bound"):
        proof.run({"d": np.array([20, 1, 0])})


@pytest.mark.parametrize("bound", ["n=9", "y=9", "total=9", "9", {"n": 9}])
def test_a_bound_may_name_the_size_or_a_neighbour(bound, tmp_path):
    rewritten = lowered(DURATIONS, tmp_path, inputs=SAMPLES, bound=bound)
    assert rewritten.bounds == (("n", 9),)
    assert rewritten.model.graph.output[-1].name == "trtgraft_overflow"


def test_a_bound_on_an_unknown_name_suggests_the_right_one(tmp_path):
    with pytest.raises(trtgraft.Error, match=r"'m' is not one size.*Choose from: n\."):
        convert(DURATIONS, tmp_path, inputs=SAMPLES, bound="m=9")


@pytest.mark.parametrize("bound", ["n=0", "n=-1", "n=1.5", "n", "n=9999999999", {"n": True}])
def test_a_bad_bound(bound):
    with pytest.raises(trtgraft.Error, match="whole number"):
        Options.parse({"bound": bound})


def test_samples_past_the_bound_are_an_error_that_gives_the_flag(tmp_path):
    with pytest.raises(trtgraft.Error, match=r"'n' pass its bound of 4.*--bound n=16"):
        convert(DURATIONS, tmp_path, inputs=SAMPLES, bound="n=4")


def test_a_selection_can_be_bounded_more_tightly(level, tmp_path):
    text = "(float[8] x) => (int64[1,n] found) { found = NonZero(x) }"
    proof = prove(text, tmp_path, level, inputs={"x": np.eye(8)[2]}, bound="found=3")
    with pytest.raises(trtgraft.Error, match="bound"):
        proof.run({"x": np.arange(8) % 2})


def test_a_rewritten_model_converts_again(tmp_path):
    first = prove(DURATIONS, tmp_path, inputs=SAMPLES)
    assert prove(first.model, tmp_path, inputs=SAMPLES).ops == first.ops


def test_each_operator_that_takes_a_size(level, tmp_path):
    text = """(float[6] x, float[2] ends)
        => (float[a] cut, float[b] steps, float[c] padded, float[d,2] tiled)
        <int64[1] two = {2}, int64[1] back = {-1}, int64[1] z = {0}, int64 first = {0},
            int64 second = {1}, float tenth = {0.25}> {
        peak = ArgMax(x)
        stop = Sub(peak, two)
        cut = Slice(x, peak, stop, z, back)
        low = Gather(ends, first) high = Gather(ends, second)
        steps = Range(low, high, tenth)
        pads = Concat<axis = 0>(peak, two)
        padded = Pad(x, pads)
        shape = Concat<axis = 0>(peak, two)
        tiled = Expand(ends, shape) }"""
    inputs = [{"x": np.eye(6)[k], "ends": [-1, k]} for k in (5, 3, 1)]
    assert len(prove(text, tmp_path, level, inputs=inputs).manifest.bounds) == 2


def test_a_count_of_a_mask_needs_no_bound(level, tmp_path):
    text = """(bool[n] m) => (float[k] y) {
        i = Cast<to = 7>(m) count = ReduceSum(i) y = ConstantOfShape(count) }"""
    proof = prove(text, tmp_path, level, inputs=[{"m": [1] + [0] * (n - 1)} for n in (1, 9)])
    assert not proof.manifest.bounds and proof.run({"m": np.ones(9, bool)})["y"].shape == (9,)


def test_arithmetic_on_shapes_needs_no_bound(level, tmp_path):
    text = """(float[n] x) => (float[m] y) <int64[1] two = {2}> {
        s = Shape(x) t = Mul(s, two) y = ConstantOfShape(t) }"""
    assert not prove(text, tmp_path, level, dims={"n": "1:2:3"}).report.interface_changes


def test_zeros_added_to_a_convolution(level, tmp_path):
    text = """(float[1,1,n] x) => (float[1,2,n] y) <float[2,1,1] w = {1, 2}, float[2] k = {3, 4}> {
        h = Conv(x, w, k) s = Shape(h) zeros = ConstantOfShape(s) y = Add(h, zeros) }"""
    assert "Add" not in prove(text, tmp_path, level, dims={"n": "1:9:99"}).ops


def test_noise_that_is_reduced_builds(level, tmp_path):
    text = "(float[n] x) => (float y) { z = RandomNormalLike(x) y = ReduceMax<keepdims = 0>(z) }"
    prove(text, tmp_path, level, dims={"n": "1:200:5000"})
