import numpy as np
import onnx
import pytest

from tests.rewrites.lowering.numeric.models import check, computed, floats

needs_opset_29 = pytest.mark.skipif(not onnx.defs.has("Log1p"), reason="needs onnx 1.24")


@needs_opset_29
def test_log1p_and_expm1_keep_small_values(level, tmp_path):
    sizes = np.logspace(-30, 0, 400, endpoint=False)
    x = np.float32([*sizes, *-sizes, 0.2499, 0.25, 50, -1, np.inf, np.nan])
    outputs = dict.fromkeys(("l", "e"), "float32")
    got = computed(tmp_path, level, "l = Log1p(x) e = Expm1(x)", {"x": x}, outputs, opset=29)
    with np.errstate(divide="ignore"):
        np.testing.assert_allclose(got["l"], np.log1p(x.astype(float)), 5e-6)
    np.testing.assert_allclose(got["e"], np.expm1(x.astype(float)), 5e-6)


def running_log_sum(dynamic, level, folder):
    x = floats(3, 13) * 200
    x[0, :2], x[1, 5], x[2, 9] = -np.inf, np.inf, np.nan
    body = "y = LogCumSumExp<axis = 1>(x)"
    got = computed(folder, level, body, {"x": x}, {"y": "float32"}, opset=29, dynamic=dynamic)
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(got["y"], np.logaddexp.accumulate(x, 1), 1e-5)


@needs_opset_29
def test_a_running_log_sum(level, tmp_path):
    running_log_sum(None, level, tmp_path)
    running_log_sum({13: "length"}, "graph", tmp_path)


@pytest.mark.parametrize("opset", [11, 13])
def test_log_softmax_does_not_underflow(opset, level, tmp_path):
    inputs = {"x": floats(2, 3, 4) * 500}
    assert "Log" in check(tmp_path, level, "y = LogSoftmax<axis = 1>(x)", inputs, opset=opset).ops


def test_the_logarithm_of_a_half_sum_does_not_overflow(level, tmp_path):
    inputs = {"x": np.full(8, 30000, np.float16)}
    proof = check(tmp_path, level, "s = ReduceSum(x) y = Log(s)", inputs, {"y": "float16"})
    assert proof.ops == ["Cast", "ReduceSum", "Log", "Cast"]
    assert proof.run(inputs)["y"] == pytest.approx(np.log(240000), 1e-3)


def test_float_remainders(level, tmp_path):
    a = np.float32([[7.5], [-7.5], [0], [np.inf], [np.nan]])
    b = np.float32([2, -2, 0, np.inf, -np.inf])
    got = computed(tmp_path, level, "y = Mod<fmod = 1>(a, b)", {"a": a, "b": b}, {"y": "float32"})
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(got["y"], np.fmod(a, b))
