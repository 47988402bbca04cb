"""Each layer rule, on shapes and values that the validator did not choose."""

import numpy as np
import pytest

from tests.rewrites.lowering.layers.forms import model_of, noise
from tests.rewrites.trials import holds

SIZES = {"n": (1, 3), "c": (1, 5), "h": (5, 40), "w": (5, 13), "r": (1, 6), "k": (1, 4)}
IMAGE = "float[n,2,h,w] x"
POOL = "kernel_shape = [3, 2], strides = [2, 3], pads = [1, 0, 2, 1]"
CONSTANTS = {
    "scales": [1, 1, 0.7, 1.3],
    "two_scales": [0.7, 2.5],
    "size": [7, 9],
    "crop": [0, 0, 0.1, -0.2, 1, 1, 0.8, 1.3],
    "cropped": [2, 2, 7, 9],
    "kernel": noise(2, 2, 3, 2),
    "pair": noise(2),
    "pads": [0, 0, -2, 3, 0, 0, 3, -1],
    "axes": [1, 3],
    "off_on": [-1.0, 2.0],
    "block": [2, 3],
    "step": 2,
    "window": noise(4),
    "one": 1,
}


def resizes(operands, *forms):
    return [f"y{i} = Resize<{form}>(x, {operands})" for i, form in enumerate(forms)]


def by(transformation):
    return f'coordinate_transformation_mode = "{transformation}"'


FORMS = {
    "resize by scales": resizes(
        '"", scales',
        'mode = "nearest"',
        f'nearest_mode = "floor", {by("asymmetric")}',
        f'nearest_mode = "ceil", {by("pytorch_half_pixel")}',
        f'nearest_mode = "round_prefer_ceil", {by("align_corners")}',
        f'mode = "linear", {by("half_pixel_symmetric")}',
        'mode = "linear", antialias = 1',
        'mode = "cubic", exclude_outside = 1',
    ),
    "resize to sizes": resizes(
        '"", "", size',
        "axes = [2, 3]",
        'axes = [3, 2], mode = "linear", keep_aspect_ratio_policy = "not_smaller"',
        'axes = [2, 3], keep_aspect_ratio_policy = "not_larger"',
        'axes = [2, 3], mode = "cubic", antialias = 1',
    ),
    "resize and measure": ['z = Resize<axes = [2, 3]>(x, "", two_scales) y = Shape(z)'],
    "resize by computed scales": [
        "s = Shape<end = 1>(x) f = Cast<to = 1>(s) e = Mul(f, two_scales)",
        'y = Resize<axes = [2, 3], mode = "linear">(x, "", e)',
    ],
    "pools": [
        f"y0, y1 = MaxPool<{POOL}, dilations = [2, 1], ceil_mode = 1, storage_order = 1>(x)",
        f"y2 = AveragePool<{POOL}, ceil_mode = 1, count_include_pad = 1>(x)",
        f"y3 = AveragePool<{POOL}, dilations = [2, 2]>(x)",
        f"y4 = LpPool<{POOL}, p = 3, ceil_mode = 1>(x)",
        'y5 = MaxPool<kernel_shape = [3, 3], strides = [2, 2], auto_pad = "SAME_LOWER">(x)',
        "y6 = GlobalLpPool<p = 1>(x)",
        "v, i = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x) s = Shape(x)",
        "y7 = MaxUnpool<kernel_shape = [2, 2], strides = [2, 2]>(v, i, s)",
    ],
    "transposed convolutions": [
        "y0 = ConvTranspose<strides = [2, 3], dilations = [2, 1]>(x, kernel, pair)",
        'y1 = ConvTranspose<strides = [2, 2], auto_pad = "SAME_LOWER", output_padding = [1, 0]>'
        "(x, kernel)",
        "y2 = ConvTranspose<strides = [2, 2], pads = [1, 0, 0, 1], output_padding = [1, 1]>"
        "(x, kernel, pair)",
    ],
    "rearranging": [
        'y0 = Pad<mode = "wrap">(x, pads) y1 = Trilu(x, one) y2 = Hardmax<axis = 2>(x)',
        "m = ReduceMax<keepdims = 0>(x, axes) y3 = EyeLike<k = 1>(m)",
    ],
    "norms and reductions": [
        "y0 = LRN<size = 3>(x) y1 = MeanVarianceNormalization<axes = [2, 3]>(x)",
        "y2 = ReduceLogSumExp(x, axes)",
        "y3 = LogSoftmax<axis = 2>(x) y4 = Mod<fmod = 1>(x, y3)",
        'y5 = Einsum<equation = "...Ij,...Kj->...IK">(x, x)',
    ],
    "windows and grids": [
        "s = Shape<start = 2, end = 3>(x) e = Squeeze(s) y0 = HannWindow<periodic = 0>(e)",
        "y1 = BlackmanWindow(e)",
    ],
}


def check(inputs, nodes, folder, level="graph", opset=20, sizes=SIZES, **rest):
    text = " ".join(nodes) if isinstance(nodes, list) else nodes
    words = text.replace("(", " ").replace(")", " ").replace(",", " ").split()
    constants = {name: values for name, values in CONSTANTS.items() if name in words}
    return holds(model_of(inputs, text, opset, **constants), folder, level, sizes, **rest)


@pytest.mark.parametrize("name", FORMS)
def test_operators_on_images(name, tmp_path):
    check(IMAGE, FORMS[name], tmp_path, tolerance=1e-4)


@pytest.mark.parametrize(
    ("inputs", "nodes"),
    [
        ("float[n,c,h,w] x, float[r,c,k,k] f", "y = Conv<strides=[2,1], pads=[1,0,0,2]>(x, f)"),
        ("float[n,h,w,2] x", "y0 = DFT<inverse = 1>(x) y1 = DFT(x, step, one)"),
        ("float[n,h,1] x", "y0 = STFT(x, step, window) y1 = DFT<onesided = 1>(x)"),
        ("float[n,3,3] x, float[3] v", "y0 = Det(x) y1 = MatMul(v, x) y2 = Softmax(v)"),
        (
            "float[n,2,3] t, float[n,1,r,w] x",
            "s = Shape(x) y0 = AffineGrid(t, s) y1 = AffineGrid<align_corners = 1>(t, s)",
        ),
        ("int64[n,c] i, float[r] x", "s = Shape(x) y = OneHot<axis = 1>(i, s, off_on)"),
    ],
)
def test_other_operators(inputs, nodes, tmp_path):
    check(inputs, nodes, tmp_path, tolerance=1e-4)


def test_nan_in_a_pool(tmp_path):
    nodes = f"y0, y1 = MaxPool<{POOL}>(x) y2 = MaxPool<{POOL}, dilations = [2, 1]>(x)"
    check(IMAGE, nodes, tmp_path, feeds=lambda d: {"x": d.awkward(d.n, 2, d.h, d.w)})


def test_ties_and_nan_in_a_hardmax(tmp_path):
    # On a longer row, what ONNX Runtime makes of a NaN depends on the CPU's vector width.
    check("float[h,3] x", "y = Hardmax(x)", tmp_path, feeds=lambda d: {"x": d.awkward(d.h, 3)})


def test_nan_on_the_engine(level, tmp_path):
    nan = np.nan
    x = np.float32([[[nan, 1, 2], [1, nan, 2], [2, 2, nan]]])
    expected = [[[[nan], [2], [2]]], [[[0], [5], [6]]], [[[0.0, 0, 0], [0, 0, 1], [1, 0, 0]]]]
    nodes = "y0, y1 = MaxPool<kernel_shape = [3]>(x) y2 = Hardmax(x)"
    given = {"feeds": lambda draw: {"x": x}, "reference": lambda feeds: expected, "trials": 1}
    check("float[1,3,3] x", nodes, tmp_path, level, **given)


def boxes_on_edges(draw):
    """Boxes whose scaled corners lie on or just beside a half, where a rounding shows."""
    corners = np.sort(draw.integers(0, 24, draw.r, 2, 2), axis=1).reshape(-1, 4) / 2
    corners = np.float32(corners / 0.3)
    corners = np.nextafter(corners, corners + draw.among([-1, 0, 1], draw.r, 4).astype("f4"))
    images = draw.integers(0, draw.n - 1, draw.r)
    return {"boxes": corners, "images": images, "rois": np.column_stack([images, corners])}


def test_the_bins_of_boxes(level, tmp_path):
    nodes = """y0 = MaxRoiPool<pooled_shape = [3, 7], spatial_scale = 0.3>(x, rois)
        y1 = RoiAlign<output_height = 3, output_width = 2, spatial_scale = 0.3>(x, boxes, images)"""
    inputs = "float[n,2,14,14] x, float[r,5] rois, float[r,4] boxes, int64[r] images"
    check(inputs, nodes, tmp_path, level, feeds=boxes_on_edges, tolerance=1e-4, bound="*=16")


@pytest.mark.parametrize("scale", [0.7, 1.2345678])
def test_a_scaled_length_at_every_size(scale, level, tmp_path):
    model = model_of("float[1,1,h] x", 'y = Resize(x, "", s)', 18, s=[1, 1, scale])
    holds(model, tmp_path, level, {"h": (2, 400)}, trials=150)


@pytest.mark.parametrize("step", [0.1, -0.3, 1e-3])
def test_a_float_range_has_onnx_runtimes_length(step, level, tmp_path):
    nodes = """s = Shape(x) e = Squeeze(s) f = Cast<to = 1>(e) limit = Mul(f, step)
        y0 = Range(zero, limit, step) inverse = Div(step, f) y1 = Range(zero, step, inverse)"""
    model = model_of("float[h] x", nodes, 18, step=step, zero=0.0)
    holds(model, tmp_path, level, {"h": (1, 60)}, trials=60)


def test_a_long_constant_range_subtracts_in_float32(tmp_path):
    model = model_of("float[1] x", "r = Range(a, b, c) y = Add(r, x)", 18, a=-0.1, b=299.9, c=0.25)
    holds(model, tmp_path, trials=1, tolerance=1e-4)


def test_blocks_folded_into_an_image_of_any_size(tmp_path):
    nodes = """s = Shape<start = 2>(x)
        y = Col2Im<strides = [2, 1], dilations = [1, 2], pads = [1, 0, 0, 2]>(blocks, s, block)"""

    def feeds(draw):
        return {"blocks": draw.floats(draw.n, 12, ((draw.h - 1) // 2 + 1) * (draw.w - 2))}

    sizes = SIZES | {"count": (9, 220)}
    check(f"{IMAGE}, float[n,12,count] blocks", nodes, tmp_path, sizes=sizes, feeds=feeds)


def test_a_crop_that_reaches_outside_the_image(tmp_path):
    form = f"{by('tf_crop_and_resize')}, extrapolation_value = 9.0"
    nodes = resizes('crop, "", cropped', f'{form}, mode = "linear"', f'{form}, mode = "cubic"')
    # ONNX Runtime ignores the crop on an axis whose length does not change.
    check("float[2,2,h,w] x", nodes, tmp_path, sizes={"h": (8, 30), "w": (2, 8)}, tolerance=1e-4)


def test_a_resize_that_changes_no_size_is_a_copy(level, tmp_path):
    forms = ('mode = "nearest"', 'mode = "linear"', 'mode = "linear", antialias = 1')
    model = model_of("float[1,1,h,w] x", resizes('"", s', *forms), 18, s=[1, 1, 1.2, 1.3])
    holds(model, tmp_path, level, {"h": (2, 6), "w": (2, 5)}, tolerance=1e-4)
