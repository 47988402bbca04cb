import numpy as np
import pytest

from tests.support import parse, prove
from trtgraft.validate.oracle import Oracle
from trtgraft.validate.reference_graph import repaired


def test_the_reference_does_not_saturate_on_large_codes(tmp_path):
    text = """(uint8[1,2] x) => (int32[1,1] y) <int8[2,1] w = {127, 127}> {
        y = MatMulInteger(x, w) }"""
    feeds = {"x": np.uint8([[255, 255]])}
    assert prove(text, tmp_path, inputs=feeds).run(feeds)["y"].item() == 2 * 255 * 127


def test_the_reference_loses_no_update_of_a_scatter(tmp_path):
    text = """(float[4,64] x, int64[200000,1] i, float[200000,64] u) => (float[4,64] y) {
        y = ScatterND<reduction = "add">(x, i, u) }"""
    feeds = {"x": np.zeros((4, 64)), "i": np.zeros((200000, 1)), "u": np.ones((200000, 64))}
    assert (Oracle(parse(text), tmp_path).run(feeds)["y"][0] == 200000).all()


def test_the_reference_takes_a_zero_point_for_each_channel(tmp_path):
    text = """(uint8[1,1,2] x) => (int32[1,2,1] y)
        <int8[2,1,2] w = {1, 2, 3, 4}, uint8 xz = {1}, int8[2] wz = {0, -1}> {
        y = ConvInteger(x, w, xz, wz) }"""
    feeds = {"x": np.uint8([[[2, 11]]])}
    assert prove(text, tmp_path, inputs=feeds).run(feeds)["y"].ravel().tolist() == [21, 54]


def test_the_reference_reduces_no_booleans(tmp_path):
    text = """(bool[2,0] x) => (bool[2,1] a, bool[2,1] b) <int64[1] axes = {1}> {
        a = ReduceMax(x, axes) b = ReduceMin(x, axes) }"""
    feeds = {"x": np.zeros((2, 0), bool)}
    outputs = prove(parse(text, 20), tmp_path, inputs=feeds).run(feeds)
    assert outputs["b"].all() and not outputs["a"].any()


@pytest.mark.parametrize("kind", ["float", "bool"])
def test_the_reference_takes_a_short_attention_mask(kind, tmp_path):
    text = f"""(float[1,2,3,4] q, float[1,2,6,4] k, {kind}[3,4] mask) => (y) <int64[1] n = {{4}}> {{
        y = Attention(q, k, k, mask, "", "", n) }}"""
    prove(parse(text, 24), tmp_path)


def test_masked_scores_are_minus_infinity(tmp_path):
    text = """(float[1,2,3,4] q) => (y, scores) {
        y, "", "", scores = Attention<is_causal = 1, qk_matmul_output_mode = 2>(q, q, q) }"""
    proof = prove(parse(text, 23), tmp_path)
    assert proof.run({"q": np.ones((1, 2, 3, 4))})["scores"][0, 0, 0, 1] == -np.inf


@pytest.mark.parametrize("side", ["UPPER", "LOWER"])
@pytest.mark.parametrize("op", ["AveragePool", "LpPool", "MaxPool"])
def test_a_dilated_pool_keeps_the_same_size(op, side, tmp_path):
    text = f"""(float[1,2,7,8] x) => (y) {{ y = {op}<kernel_shape = [2, 3], dilations = [3, 2],
        strides = [1, 2], auto_pad = "SAME_{side}">(x) }}"""
    proof = prove(parse(text, 19), tmp_path)
    assert proof.run({"x": np.ones((1, 2, 7, 8))})["y"].shape == (1, 2, 7, 4)


def test_int64_extremes_past_31_bits(tmp_path):
    text = """(int64[8] a, int64[8] b) => (int64[8] most, int64[8] least, int64[8] clipped)
        <int64 cap = {3000000000}> {
        most = Max(a, b) least = Min(a, b) clipped = Clip(a, "", cap) }"""
    feeds = {"a": np.full(8, 343), "b": np.full(8, 3950187045)}
    outputs = Oracle(repaired(parse(text), tmp_path), tmp_path).run(feeds)
    assert [array[0] for array in outputs.values()] == [3950187045, 343, 343]
