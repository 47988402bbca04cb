import numpy as np
import onnx
import pytest

from tests.rewrites.lowering.layers.forms import like_the_specification, lowered, model_of, noise
from tests.support import prove


def test_trilu_is_upper_unless_it_says_otherwise(level, tmp_path):
    nodes = "y0 = Trilu(x) y1 = Trilu(x, k) y2 = Trilu<upper = 0>(x)"
    proof = prove(model_of("float[2,4,5] x", nodes, k=-1), tmp_path, level)
    assert [node.attribute[0].i for node in proof.model.graph.node] == [1, 1, 0]


def test_space_to_depth_with_channels_first(tmp_path):
    if "mode" not in onnx.defs.get_schema("SpaceToDepth").attributes:
        pytest.skip("this release of ONNX has no such attribute")
    model = model_of("float[n,2,h,6] x", 'y = SpaceToDepth<blocksize = 3, mode = "CRD">(x)', 28)
    like_the_specification(model, tmp_path, {"x": noise(2, 2, 9, 6)})


def test_what_is_cropped_does_not_wrap_round(level, tmp_path):
    model = model_of("float[4] x", 'y = Pad<mode = "wrap">(x, pads)', pads=[-1, 2])
    proof = prove(model, tmp_path, level)
    assert proof.ops == ["Pad", "Pad"]
    assert proof.run({"x": np.float32([0, 1, 2, 3])})["y"].tolist() == [1, 2, 3, 1, 2]


def test_tensor_scatter_on_any_axis(level, tmp_path):
    nodes = """
        y0 = TensorScatter(cache, step, at)
        y1 = TensorScatter<mode = "circular">(cache, step, late)
        y2 = TensorScatter<axis = -1>(cache, strip)"""
    inputs = "float[2,3,6,4] cache, float[2,3,n,4] step, float[2,3,6,n] strip"
    model = model_of(inputs, nodes, 24, at=[3, 1], late=[5, 14])
    lowered("TensorScatter", model, tmp_path, level, dims={"n": "1:2:3"})


def test_one_hot_with_negative_and_stray_indices(tmp_path):
    nodes = "y0 = OneHot(x, depth, values) y1 = OneHot<axis = 1>(x, depth, values)"
    model = model_of("int64[2,3] x", nodes, depth=4, values=[-1.0, 2.0])
    lowered("OneHot", model, tmp_path, inputs={"x": [[0, 3, -1], [4, -4, -5]]})


def test_eye_like_of_dynamic_size(level, tmp_path):
    model = model_of("float[n,m] x", "y0 = EyeLike(x) y1 = EyeLike<k = -1, dtype = 7>(x)")
    lowered("EyeLike", model, tmp_path, level, dims={"n": "2:3:6", "m": "2:5:5"})


@pytest.mark.parametrize("opset", [11, 13])
def test_depths_that_are_dynamic(opset, level, tmp_path):
    nodes = "y0 = Hardmax<axis = 1>(x) depth = Size(x) y1 = OneHot(at, depth, values)"
    model = model_of("float[2,n,3] x", nodes, opset, at=[1, -2], values=[0.5, 2.0])
    assert "OneHot" not in lowered("Hardmax", model, tmp_path, level, dims={"n": "1:2:5"}).ops
