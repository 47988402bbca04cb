import ml_dtypes
import numpy as np
import onnx
import pytest

from tests.support import parse, prove
from trtgraft.validate.onnx_reference import stand_in


def run(text, opset=21, **feeds):
    return stand_in(parse(text, opset)).run(None, feeds)


@pytest.mark.parametrize("shape", [(), (2,), (2, 3)])
def test_a_loop_with_no_condition_stacks_values_of_any_rank(shape):
    text = """(x) => (last, all) <int64 n = {3}> {
        last, all = Loop(n, "", x) <body = step (i, go, s) => (again, t, row) {
            again = Identity(go) t = Add(s, s) row = Identity(s) }> }"""
    x = np.ones(shape, np.float32)
    last, rows = run(text, x=x)
    np.testing.assert_array_equal(last, 8 * x, strict=True)
    np.testing.assert_array_equal(rows, np.stack([x, 2 * x, 4 * x]), strict=True)


def test_a_ceil_mode_window_starts_where_the_pads_say():
    text = "(x) => (y) { y = AveragePool<kernel_shape = [5], strides = [3], ceil_mode = 1>(x) }"
    (y,) = run(text, x=np.arange(1, 7).reshape(1, 1, 6).astype(ml_dtypes.bfloat16))
    assert y.dtype == ml_dtypes.bfloat16 and y.ravel().tolist() == [3, 5]


def test_a_cast_to_four_bits_truncates_and_wraps(tmp_path):
    model = parse("(float[6] x) => (int4[6] y) { y = Cast<to = 22>(x) }", 21)
    feeds = {"x": np.float32([-9, -8.5, -1.5, 7.5, 8, 100])}
    assert prove(model, tmp_path, inputs=feeds).run(feeds)["y"].tolist() == [7, -8, -1, 7, -8, 4]


def test_a_window_follows_its_opset_or_has_no_reference():
    text = "() => (y) <int64 n = {4}> { y = HammingWindow(n) }"
    if onnx.defs.onnx_opset_version() < 29:
        with pytest.raises(ValueError, match="upgrade onnx"):
            run(text, 29)
    else:
        assert run(text, 29)[0][0] == pytest.approx(0.08)
