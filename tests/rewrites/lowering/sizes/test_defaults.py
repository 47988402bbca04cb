import numpy as np
import pytest

from tests.rewrites.trials import holds
from tests.support import parse, prove
from tests.test_cases import load_case

CONSTANTS = """<int64 zero = {0}, int64 one = {1}, float nought = {0}, float nine = {9},
    float half = {0.5}, int64 seven = {7}, int64[3] table = {2, 11, 5}>"""
SUM = "total = ReduceSum<keepdims = 0>(d) n = Cast<to = 7>(total)"
# Each computes the size n from float[m] x, and has the bound that m <= 40 implies.
IMPLIED = {
    "clipped": (f"d = Clip(x, nought, nine) {SUM}", 360),
    "gated": (f"s = Sigmoid(x) t = Mul(s, nine) d = Ceil(t) {SUM}", 360),
    "counted": (f"big = Greater(x, half) d = Cast<to = 1>(big) {SUM}", 40),
    "position": ("n = ArgMax<keepdims = 0>(x)", 39),
    "remainder": ("t = ReduceMax<keepdims = 0>(x) i = Cast<to = 7>(t) n = Mod(i, seven)", 7),
    "looked up": (
        "i = Cast<to = 7>(x) j = Sign(i) d = Gather(table, j) n = ReduceMax<keepdims = 0>(d)",
        11,
    ),
    "selected": (f"a = Abs(x) big = Greater(a, nine) d = Where(big, nine, a) {SUM}", 360),
}


def counting(nodes):
    return f"(float[m] x) => (int64[k] y) {CONSTANTS} {{ {nodes} y = Range(zero, n, one) }}"


@pytest.mark.parametrize("name", IMPLIED)
def test_an_implied_bound_holds_for_data_unlike_the_samples(name, tmp_path):
    nodes, bound = IMPLIED[name]
    trial = {"sizes": {"m": (1, 40)}, "feeds": lambda d: {"x": d.integers(-9, 90, d.m)}}
    proof = holds(counting(nodes), tmp_path, inputs={"x": [0.0]}, **trial)
    assert proof.why("bound")[-1] == f"the size 'n' is at most {bound}"
    assert not [warning for warning in proof.report.warnings if "guess" in warning]


def test_a_box_anywhere_in_the_image_fits_the_default_bound(level, tmp_path):
    text = """(float[1,1,40,40] x, float[1,5] box) => (float[1,1,2,2] y) {
        y = MaxRoiPool<pooled_shape = [2, 2]>(x, box) }"""
    x = np.arange(1600, dtype="f").reshape(1, 1, 40, 40)
    y = prove(parse(text), tmp_path, level).run({"x": x, "box": np.array([[0.0, 0, 0, 39, 39]])})
    assert y["y"].ravel().tolist() == [779, 799, 1579, 1599]


def test_generated_inputs_do_not_hold_a_cheap_bound_down(tmp_path):
    proof = prove(counting(f"d = Exp(x) {SUM}"), tmp_path, dims={"m": 2})
    assert len(proof.run({"x": np.log([1000.25, 2000.25])})["y"]) == 3000
    assert "guesses from generated inputs" in " ".join(proof.report.warnings)


def test_an_implied_bound_that_would_exhaust_memory_is_cut_and_reported(tmp_path):
    text = """(uint16[1] side) => (float[a,a] y) {
        n = Cast<to = 7>(side) shape = Concat<axis = 0>(n, n) y = ConstantOfShape(shape) }"""
    proof = prove(text, tmp_path, inputs={"side": [3]}, validate=False)
    assert "guesses from the sample inputs: 'side' at 8192" in " ".join(proof.report.warnings)


@pytest.mark.parametrize("step", [1, 3, -2])
def test_a_slice_and_a_range_between_any_two_values(step, tmp_path):
    text = f"""(float[m] x, float[2] ends) => (cut, counted)
        <int64[1] step = {{{step}}}, int64[1] axis = {{0}}> {{
        whole = Cast<to = 7>(ends) start, stop = Split(whole)
        cut = Slice(x, start, stop, axis, step)
        a = Squeeze(start) z = Squeeze(stop) s = Squeeze(step) counted = Range(a, z, s) }}"""
    trial = {"sizes": {"m": (1, 9)}, "feeds": lambda d: {"ends": d.integers(-12, 12, 2)}}
    holds(text, tmp_path, bound=99, trials=80, **trial)


def test_a_float_input_that_is_an_images_size_needs_no_samples(tmp_path):
    proof = prove(load_case("float_image_size_input")[0], tmp_path)
    feeds = {"masks": np.ones((1, 1, 16, 16)), "size": np.array([1080.0, 1920.0])}
    assert proof.run(feeds)["y"].shape == (1, 1, 1080, 1920)


def test_scales_that_are_an_input_need_no_samples(tmp_path):
    text = '(float[1,1,8,8] x, float[4] k) => (y) { y = Resize<mode = "linear">(x, "", k) }'
    feeds = {"x": np.ones((1, 1, 8, 8)), "k": np.array([1, 1, 7, 0.5])}
    assert prove(text, tmp_path).run(feeds)["y"].shape == (1, 1, 56, 4)
