import numpy as np
import pytest

from tests.rewrites.lowering.layers.forms import model_of, noise
from tests.rewrites.trials import holds
from tests.support import prove

FORMS = [
    "strides = [2, 2], output_shape = [8, 9]",
    "strides = [2, 2], output_shape = [6, 8], output_padding = [1, 0]",
    'strides = [2, 2], output_shape = [8, 10], auto_pad = "SAME_UPPER"',
    'strides = [2, 3], output_padding = [1, 1], auto_pad = "SAME_LOWER"',
    'strides = [2, 2], output_padding = [1, 1], auto_pad = "VALID"',
    'strides = [4, 2], dilations = [1, 2], auto_pad = "SAME_UPPER"',
    "strides = [2, 3], dilations = [3, 2], pads = [1, 0, 0, 2]",
    "strides = [2, 2], output_padding = [1, 1], pads = [1, 0, 0, 1]",
]


@pytest.mark.parametrize("height", ["4", "h"])
def test_padding_that_the_parser_gets_wrong(height, level, tmp_path):
    nodes = [f"y{i} = ConvTranspose<group = 2, {form}>(x, w, bias)" for i, form in enumerate(FORMS)]
    model = model_of(f"float[1,2,{height},5] x, float[4] bias", nodes, w=noise(2, 2, 3, 3))
    proof = prove(model, tmp_path, level, dims={"h": "4:5:6"} if height == "h" else {})
    assert len(proof.why("conv-transpose")) == len(FORMS)


def test_an_ordinary_one_keeps_its_layer(tmp_path):
    nodes = """
        y0 = ConvTranspose<strides = [2], pads = [1, 1], output_padding = [1]>(x, w)
        y1 = ConvTranspose<strides = [2], auto_pad = "SAME_UPPER">(x, w)"""
    model = model_of("float[1,2,n] x", nodes, w=noise(2, 2, 3))
    assert not prove(model, tmp_path, "build", dims={"n": "2:3:4"}).why("conv-transpose")


def test_a_kernel_whose_channels_are_dynamic(level, tmp_path):
    nodes = """y0 = ConvTranspose<strides = [2, 3], pads = [1, 0, 0, 1], output_padding = [1, 2],
            dilations = [1, 2]>(x, w, bias)
        y1 = ConvTranspose<strides = [2, 2], auto_pad = "SAME_UPPER", group = 2>(x, w)"""
    model = model_of("float[n,c,h,4] x, float[c,2,3,k] w", nodes, 17, bias=[0.5, -1.0])
    sizes = {"n": (1, 2), "c": (2, 6), "h": (2, 5), "k": (2, 4)}
    holds(model, tmp_path, level, sizes, lambda draw: None if draw.c % 2 else {})


def test_an_input_whose_channels_are_not_declared(level, tmp_path):
    model = model_of("float[1,c,h,4] x", "y = ConvTranspose(x, w)", 17, w=np.ones((4, 2, 3, 3)))
    holds(model, tmp_path, level, {"c": (4, 4), "h": (2, 5)}, trials=4)
