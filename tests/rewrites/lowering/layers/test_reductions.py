import numpy as np

from tests.rewrites.lowering.layers.forms import lowered, model_of, noise
from tests.support import convert, prove


def test_log_sum_exp_of_large_values(level, tmp_path):
    nodes = "y0 = ReduceLogSumExp<keepdims = 0>(x, axes) y1 = ReduceLogSumExp(x)"
    model = model_of("float[3,n,4] x", nodes, 18, axes=[0, -1])
    feeds = [{"x": noise(3, n, 4) * 500} for n in (1, 5)]
    lowered("ReduceLogSumExp", model, tmp_path, level, inputs=feeds)


def test_log_sum_exp_of_infinities(level, tmp_path):
    x = np.float32([[-np.inf, -np.inf], [np.inf, 1], [-np.inf, 2]])
    model = model_of("float[3,2] x", "y = ReduceLogSumExp<axes = [1], keepdims = 0>(x)", 13)
    proof = prove(model, tmp_path, level, inputs={"x": noise(3, 2)})
    np.testing.assert_allclose(proof.run({"x": x})["y"], [-np.inf, np.inf, 2], rtol=1e-6)


def test_no_axes_still_applies_the_pointwise_step(level, tmp_path):
    ops = ["ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceLogSum", "ReduceLogSumExp"]
    nodes = [f"y{i} = {op}<noop_with_empty_axes = 1>(x)" for i, op in enumerate(ops)]
    x = np.float32([-2, 3])
    proof = convert(model_of("float[2] x", nodes, 18), tmp_path, level, inputs={"x": x})
    expected = [[2, 3], [2, 3], [4, 9], [np.nan, np.log(3)], x]
    np.testing.assert_allclose(list(proof.run({"x": x}).values()), expected, rtol=1e-6)


def test_a_float16_norm_whose_square_overflows(level, tmp_path):
    model = model_of("float16[2,8] x", "y0 = ReduceL2(x) y1 = LpNormalization(x)", 18)
    proof = prove(model, tmp_path, level, inputs={"x": noise(2, 8) * 1000})
    assert len(proof.why("wide-sum")) == 2


def test_scalars_and_vectors(level, tmp_path):
    nodes = """
        y0 = ReduceL2(one) y1 = ReduceMax<keepdims = 0>(one)
        y2 = ArgMax(x) y3 = ArgMin<keepdims = 0, select_last_index = 1>(x)"""
    prove(model_of("float one, float[n] x", nodes, 18), tmp_path, level, dims={"n": "2:5:9"})
