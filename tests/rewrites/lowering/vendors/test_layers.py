"""The plugins that sample, pool, gather or normalise."""

import numpy as np
import pytest

from tests.rewrites.lowering.layers.forms import noise
from tests.rewrites.lowering.vendors.models import agrees, model_of
from tests.support import prove

SIZES = {"n": (1, 3), "h": (4, 9), "w": (4, 9), "r": (1, 5), "a": (1, 9), "c": (1, 9)}
IMAGE = "float[n,4,h,w] x"


@pytest.mark.parametrize("axes", [2, 3])
def test_every_mode_of_the_grid_sampler(axes, tmp_path):
    forms = list(np.ndindex(3 if axes == 2 else 2, 3, 2))
    body = " ".join(
        f"""y{i} = mmdeploy.grid_sampler<interpolation_mode = {mode}, padding_mode = {padding},
            align_corners = {corners}>(x, grid)"""
        for i, (mode, padding, corners) in enumerate(forms)
    )
    inputs = f"float[n,2,h,w{',3' * (axes - 2)}] x, float[n,r,2{',2' * (axes - 2)},{axes}] grid"
    outputs = ",".join(f"y{i}" for i in range(len(forms)))
    agrees(model_of(inputs, outputs, body), tmp_path, sizes=SIZES)


def test_deformable_convolutions(level, tmp_path):
    geometry = "stride = [2, 1], dilation = [1, 2]"
    body = f"""
        y0 = mmcv.MMCVModulatedDeformConv2d<{geometry}, padding = [1, 0], groups = 2,
            deform_groups = 2>(x, offsets, mask, f, bias)
        y1 = mmdeploy.MMCVDeformConv2d<{geometry}, padding = [1, 1, 0, 0], groups = 2,
            deform_groups = 2>(x, offsets, f)
        y2 = ModulatedDeformConv2d<{geometry}, padding = [1, 0], group = 2,
            deformable_group = 2>(x, offsets, mask, f)"""
    inputs = "float[n,4,7,6] x, float[n,24,4,4] offsets, float[n,12,4,4] mask"
    model = model_of(inputs, "y0, y1, y2", body, f=noise(6, 2, 3, 2), bias=noise(6))
    agrees(model, tmp_path, level, sizes=SIZES)


def test_deformable_attention_with_levels_that_are_inputs(level, tmp_path):
    def feeds(draw):
        sizes = draw.integers(1, 4, 2, 2)
        points = draw.floats(draw.n, draw.r, 2, 2, 3, 2, low=-0.3, high=1.3)
        return {"sizes": sizes, "starts": [0, sizes[0].prod()], "points": points}

    inputs = """float[n,32,2,5] values, int64[2,2] sizes, int64[2] starts,
        float[n,r,2,2,3,2] points, float[n,r,2,2,3] weights"""
    operands = "(values, sizes, starts, points, weights)"
    body = f"""y0 = MultiscaleDeformableAttnPlugin_TRT{operands}
        y1 = mmdeploy.MMCVMultiScaleDeformableAttention<im2col_step = 64>{operands}"""
    agrees(model_of(inputs, "y0, y1", body), tmp_path, level, sizes=SIZES, feeds=feeds)


def test_boxes_pooled_from_one_map_or_a_pyramid(tmp_path):
    def feeds(draw):
        corners = np.sort(draw.floats(draw.r, 2, 2, low=-3, high=30), axis=1).reshape(-1, 4)
        images = draw.integers(0, draw.n - 1, draw.r)
        return {"rois": np.column_stack([images, corners]), "boxes": corners, "images": images}

    size, pyramid = "output_height = 2, output_width = 3", "featmap_strides = [4.0, 8.0]"
    body = f"""
        y0 = mmcv.MMCVRoiAlign<{size}, spatial_scale = 0.25, mode = "avg", aligned = 0>(x, rois)
        y1 = TRT.ROIAlign_TRT<{size}, spatial_scale = 0.25, sampling_ratio = 2>(x, boxes, images)
        y2 = mmdeploy.MMCVMultiLevelRoiAlign<{size}, {pyramid}, finest_scale = 5>(rois, x, z)
        y3 = mmdeploy.MMCVMultiLevelRoiAlign<{size}, {pyramid}, finest_scale = 4,
            roi_scale_factor = 1.5, sampling_ratio = 2>(rois, x, z)"""
    inputs = f"{IMAGE}, float[n,4,4,4] z, float[r,5] rois, float[r,4] boxes, int32[r] images"
    agrees(model_of(inputs, "y0, y1, y2, y3", body), tmp_path, sizes=SIZES, feeds=feeds)


def test_layers_under_other_names(level, tmp_path):
    body = """
        y0 = mmdeploy.TRTInstanceNormalization<epsilon = 0.01>(x, gain, bias)
        y1 = InstanceNormalization_TRT<epsilon = 0.001, scales = [1.0, 2.0, 3.0, 4.0],
            bias = [0.0, 0.5, 1.0, -1.0], relu = 1, alpha = 0.1>(x)
        y2 = GroupNormalizationPlugin<num_groups = 2, eps = 0.01>(x, gain, bias)
        y3 = mmdeploy.TRTBicubicInterpolate<scale_factor = [2.0, 3.0], align_corners = 0>(x)
        y4 = mmdeploy.GatherTopk(x, picks)
        y5 = mmdeploy.GridPriorsTRT<stride_h = 8, stride_w = 4>(anchors, q, k)
        y6, y7 = mmdeploy.ScaledDotProductAttentionTRT(t, t, t)"""
    inputs = f"{IMAGE}, int32[n,4,r] picks, float[a] q, float[c] k, float[n,a,6] t"
    constants = {"gain": noise(4), "bias": noise(4, seed=1), "anchors": noise(3, 4)}
    model = model_of(inputs, ",".join(f"y{i}" for i in range(8)), body, **constants)
    picks = lambda draw: {"picks": draw.integers(0, 3, draw.n, 4, draw.r)}  # noqa: E731
    agrees(model, tmp_path, level, sizes=SIZES, feeds=picks)


def test_generated_inputs_suit_the_plugins(tmp_path):
    body = """y0 = MultiscaleDeformableAttnPlugin_TRT(values, sizes, starts, points, weights)
        y1 = mmdeploy.GatherTopk(weights, picks)
        y2 = mmcv.MMCVRoiAlign<output_height = 2, mode = "avg">(x, rois)
        y3 = mmdeploy.MMCVMultiLevelRoiAlign<featmap_strides = [4.0, 8.0], finest_scale = 4>
            (more, x, x)"""
    inputs = """float[1,13,1,2] values, int32[2,2] sizes, int32[2] starts, int64[1,5] picks,
        float[1,3,1,2,2,2] points, float[1,3,1,2,2] weights, float[2,1,6,6] x, float[4,5] rois,
        float[4,5] more"""
    prove(model_of(inputs, "y0, y1, y2, y3", body), tmp_path)
