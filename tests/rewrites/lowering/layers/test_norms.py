import onnx
import pytest

from tests.rewrites.lowering.layers.forms import like_the_specification, lowered, model_of, noise
from tests.support import prove


def test_layer_statistics_beside_the_layer(level, tmp_path):
    nodes = """
        y0, y1, y2 = LayerNormalization<epsilon = 0.1>(x, scale, bias)
        y3, , y4 = LayerNormalization<axis = 1>(x, plane)"""
    model = model_of("float[n,3,4] x", nodes, 17, scale=noise(4), bias=noise(4), plane=noise(3, 4))
    assert prove(model, tmp_path, level, dims={"n": "1:2:5"}).ops.count("LayerNormalization") == 2


def test_batch_statistics_and_a_wide_window(level, tmp_path):
    nodes = """
        y0, y1, y2 = BatchNormalization<training_mode = 1, momentum = 0.7>(x, a, c, mean, spread)
        y3 = LRN<size = 17, alpha = 2.0>(x)"""
    weights = {name: noise(20, seed=i) + 1 for i, name in enumerate(["a", "c", "mean", "spread"])}
    model = model_of("float[n,20,2,3] x", nodes, 15, **weights)
    lowered("LRN", model, tmp_path, level, dims={"n": "1:2:5"})


def test_mean_variance_reads_its_epsilon(tmp_path):
    if "epsilon" not in onnx.defs.get_schema("MeanVarianceNormalization").attributes:
        pytest.skip("this release of ONNX has no such attribute")
    node = "y = MeanVarianceNormalization<axes = [1, -1], epsilon = 0.5>(x)"
    like_the_specification(model_of("float[2,3,4] x", node, 29), tmp_path, {"x": noise(2, 3, 4)})
