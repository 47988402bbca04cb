import numpy as np
import pytest

from tests.rewrites.lowering.layers.forms import like_the_specification, lowered, model_of, noise
from tests.support import prove


def test_deformable_convolution_with_every_option(level, tmp_path):
    node = """y = DeformConv<group = 2, offset_group = 3, strides = [2, 1], dilations = [1, 2],
        pads = [1, 2, 0, 1]>(x, w, offsets, bias, mask)"""
    inputs = "float[n,6,h,6] x, float[n,36,r,5] offsets, float[n,18,r,5] mask"
    model = model_of(inputs, node, w=noise(4, 3, 2, 3), bias=noise(4))
    feeds = [
        {"x": noise(n, 6, h, 6), "offsets": noise(n, 36, r, 5) * 3, "mask": noise(n, 18, r, 5)}
        for n, h, r in ((1, 4, 2), (2, 7, 4))
    ]
    lowered("DeformConv", model, tmp_path, level, inputs=feeds)


@pytest.mark.parametrize("mode", ["linear", "nearest", "cubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_grid_sample_along_a_line(mode, padding, tmp_path):
    node = f'y = GridSample<mode = "{mode}", padding_mode = "{padding}">(x, grid)'
    feeds = {"x": noise(2, 3, 7), "grid": noise(2, 9, 1)}
    like_the_specification(model_of("float[2,3,7] x, float[2,9,1] grid", node), tmp_path, feeds)


def test_a_grid_of_another_type(level, tmp_path):
    model = model_of("float16[1,2,4,5] x, float[1,3,3,2] grid", "y = GridSample(x, grid)")
    assert prove(model, tmp_path, level).why("grid-sample")


def boxes(count, height, width):
    """Tiny ones, large ones, and ones that pass the edge."""
    corners = (noise(count, 2) * 0.6 + 0.4) * [width, height]
    sizes = abs(noise(count, 2, seed=1)) ** 2 * [width, height]
    return np.concatenate([corners, corners + sizes], axis=1) * 2


def roi_model(ratio, modes, opset=16):
    transformations = ["half_pixel", "output_half_pixel"]
    extras = [f', coordinate_transformation_mode = "{t}"' for t in transformations]
    nodes = [
        f"""y{mode}{i} = RoiAlign<mode = "{mode}", sampling_ratio = {ratio}, spatial_scale = 0.5,
            output_height = 2, output_width = 3{extra}>(x, boxes, images)"""
        for mode in modes
        for i, extra in enumerate(extras if opset >= 16 else [""])
    ]
    feeds = [
        {"x": noise(n, 2, h, 13), "boxes": boxes(r, h, 13), "images": np.arange(r) % n}
        for n, h, r in ((1, 6, 3), (2, 21, 60))
    ]
    return model_of("float[n,2,h,13] x, float[r,4] boxes, int64[r] images", nodes, opset), feeds


@pytest.mark.parametrize(("ratio", "modes"), [(2, ["avg", "max"]), (0, ["avg"])])
def test_roi_align(ratio, modes, level, tmp_path):
    model, feeds = roi_model(ratio, modes)
    lowered("RoiAlign", model, tmp_path, level, inputs=feeds)


@pytest.mark.parametrize("opset", [10, 13, 16])
def test_adaptive_roi_align_at_every_opset(opset, tmp_path):
    model, feeds = roi_model(0, ["avg", "max"], opset)
    lowered("RoiAlign", model, tmp_path, inputs=feeds)


def test_roi_pool(level, tmp_path):
    node = "y = MaxRoiPool<pooled_shape = [3, 7], spatial_scale = 0.5>(x, boxes)"
    feeds = [
        {"x": noise(n, 2, h, 23), "boxes": np.insert(boxes(r, h, 23), 0, np.arange(r) % n, axis=1)}
        for n, h, r in ((1, 6, 3), (2, 21, 60))
    ]
    model = model_of("float[n,2,h,23] x, float[r,5] boxes", node, 17)
    lowered("MaxRoiPool", model, tmp_path, level, inputs=feeds)
