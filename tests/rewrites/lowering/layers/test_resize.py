import numpy as np
import pytest

from tests.rewrites.lowering.layers.forms import lowered, model_of
from tests.support import prove

TRANSFORMATIONS = [
    "half_pixel",
    "asymmetric",
    "align_corners",
    "pytorch_half_pixel",
    "half_pixel_symmetric",
]
ROUNDINGS = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
MODES = [f'nearest_mode = "{rounding}"' for rounding in ROUNDINGS] + [
    'mode = "linear"',
    'mode = "cubic"',
    'mode = "cubic", cubic_coeff_a = -0.5, exclude_outside = 1',
    'mode = "linear", antialias = 1',
    'mode = "cubic", antialias = 1, exclude_outside = 1',
]
IMAGE = "float[1,2,h,w] x"
DIMS = {"h": "5:14:33", "w": "4:21:46"}


def every_mode(attributes, operands):
    return [f"y{i} = Resize<{mode}, {attributes}>({operands})" for i, mode in enumerate(MODES)]


@pytest.mark.parametrize("transformation", TRANSFORMATIONS)
@pytest.mark.parametrize("operands", ["x, , scales", "x, , , sizes"])
def test_every_mode_with_dynamic_sizes(transformation, operands, tmp_path):
    nodes = every_mode(f'coordinate_transformation_mode = "{transformation}"', operands)
    model = model_of(IMAGE, nodes, scales=[1, 1, 0.3, 2.6], sizes=[1, 2, 1, 18])
    lowered("Resize", model, tmp_path, dims=DIMS)


@pytest.mark.parametrize("policy", ["not_larger", "not_smaller"])
def test_keeping_the_aspect_ratio(policy, tmp_path):
    nodes = every_mode(f'keep_aspect_ratio_policy = "{policy}", axes = [3, 2]', "x, , , sizes")
    lowered("Resize", model_of(IMAGE, nodes, sizes=[9, 12]), tmp_path, dims=DIMS)


def test_a_crop_that_passes_the_edge(level, tmp_path):
    crop = 'coordinate_transformation_mode = "tf_crop_and_resize", extrapolation_value = 9.0'
    nodes = every_mode(crop, "x, roi, , sizes")[3:6]
    model = model_of(IMAGE, nodes, roi=[0, 0, 0.21, -0.3, 1, 1, 1.3, 0.83], sizes=[1, 2, 6, 7])
    lowered("Resize", model, tmp_path, level, dims=DIMS)


def test_nearest_picks_the_same_element_at_every_size(level, tmp_path):
    policy = 'keep_aspect_ratio_policy = "not_larger", axes = [1]'
    nodes = [
        f'y{i}{j} = Resize<{mode}, coordinate_transformation_mode = "{t}", {policy}>(x, , , size)'
        for i, mode in enumerate(MODES[:4])
        for j, t in enumerate(TRANSFORMATIONS[:3])
    ]
    model = model_of("float[1,n] x, float[m] like", ["size = Shape(like)", *nodes])
    pairs = [(n, m) for n in (2, 7, 14, 41, 90) for m in (3, 21, 46, 82, 12300)]
    feeds = [{"x": np.arange(n).reshape(1, n), "like": np.zeros(m)} for n, m in pairs]
    lowered("Resize", model, tmp_path, level, inputs=feeds)


def test_antialiasing_and_fractional_sizes_build(level, tmp_path):
    nodes = [
        'y0 = Resize<mode = "linear", antialias = 1>(x, , , sizes)',
        'y1 = Resize<mode = "cubic", antialias = 1>(x, , scales)',
        'y2 = Resize<mode = "linear">(x, , scales)',
        "y3 = Resize(x, , scales)",
    ]
    model = model_of(IMAGE, nodes, scales=[1, 1, 0.6, 1.5], sizes=[1, 2, 4, 9])
    lowered("Resize", model, tmp_path, level, dims=DIMS)


def test_an_ordinary_resize_keeps_its_layer(tmp_path):
    nodes = ['y0 = Resize<mode = "linear">(x, , scales)', 'y1 = Resize<mode = "cubic">(x, , , to)']
    model = model_of("float[1,2,8,w] x", nodes, scales=[1, 1, 0.5, 2], to=[1, 2, 5, 7])
    assert prove(model, tmp_path, "build", dims={"w": "4:6:9"}).ops == ["Resize", "Resize"]


@pytest.mark.parametrize(
    "kept",
    [
        "kept = Shape<end = 2>(x)",
        "all = Shape(x) kept = Slice(all, zero, two)",
        "all = Shape(x) kept = Gather(all, first_two)",
    ],
)
def test_axes_whose_size_is_copied_are_left_alone(kept, tmp_path):
    nodes = [kept, "sizes = Concat<axis = 0>(kept, to) y = Resize(x, , , sizes)"]
    model = model_of("float[n,3,h,w] x", nodes, zero=[0], two=[2], first_two=[0, 1], to=[4, 9])
    proof = lowered("Resize", model, tmp_path, dims=DIMS | {"n": "1:2:3"})
    gathers = [node for node in proof.model.graph.node if node.op_type == "Gather"]
    assert [a.i for node in gathers for a in node.attribute] == [3, 2]


@pytest.mark.parametrize(("op", "opset"), [("Upsample", 9), ("Resize", 10)])
@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_old_forms_with_fractional_sizes(op, opset, mode, tmp_path):
    scales = [1, 1, 1.7, 1.5 if op == "Upsample" else 0.5]
    model = model_of(IMAGE, f'y = {op}<mode = "{mode}">(x, scales)', opset, scales=scales)
    assert "Resize" not in lowered(op, model, tmp_path, dims=DIMS).ops


@pytest.mark.parametrize("scales", [(0.6, 0.6), (0.7, 0.7), (0.6, 2.0)])
def test_opset_10_rounds_up_where_it_shrinks(scales, level, tmp_path):
    model = model_of("float[1,1,5,5] x", "y = Resize(x, scales)", 10, scales=[1, 1, *scales])
    y = prove(model, tmp_path, level).run({"x": np.arange(25.0).reshape(1, 1, 5, 5)})["y"]
    assert y[0, 0, :, 0].tolist() == [0, 10, 20 if scales[0] == 0.6 else 15]
