import math

import pytest

from tests.rewrites.lowering.layers.forms import like_the_specification, lowered, model_of, noise


def columns(image, block, strides, gaps, pads):
    axes = zip(image, block, strides, gaps, pads, pads[len(image) :], strict=False)
    count = math.prod((n + p + q - (k - 1) * d - 1) // s + 1 for n, k, s, d, p, q in axes)
    return 3 * math.prod(block), count


@pytest.mark.parametrize(
    "form",
    [
        ([4096], [512], [128], [1], [0, 0]),
        ([7, 9], [2, 3], [1, 1], [1, 1], [0, 0, 0, 0]),
        ([8, 11], [3, 2], [2, 3], [1, 1], [1, 0, 2, 1]),
        ([9, 14], [2, 3], [2, 4], [3, 2], [0, 2, 1, 0]),
        ([4, 5, 6], [2, 2, 3], [1, 1, 1], [1, 1, 1], [0] * 6),
    ],
)
def test_strides_dilations_and_pads(form, tmp_path):
    image, block, strides, gaps, pads = form
    node = f"y = Col2Im<strides = {strides}, dilations = {gaps}, pads = {pads}>(x, image, block)"
    model = model_of(
        f"float[n,{columns(*form)[0]},{columns(*form)[1]}] x", node, image=image, block=block
    )
    lowered("Col2Im", model, tmp_path, dims={"n": "1:2:3"})


def test_a_volume_with_every_attribute(tmp_path):
    """ONNX Runtime gets this one wrong."""
    image, block, *_ = form = [4, 5, 6], [2, 2, 3], [1, 2, 1], [2, 1, 1], [0, 1, 0, 1, 0, 2]
    node = "y = Col2Im<strides = {2}, dilations = {3}, pads = {4}>(x, image, block)".format(*form)
    model = model_of("float[1,c,n] x", node, image=image, block=block)
    like_the_specification(model, tmp_path, {"x": noise(1, *columns(*form))})


def test_an_image_of_dynamic_size(level, tmp_path):
    nodes = """
        image = Shape(like)
        folded = Col2Im<strides = [2, 1]>(x, image, block)
        y = Add(folded, like)"""
    model = model_of("float[1,18,n] x, float[h,w] like", nodes, block=[3, 2])
    feeds = [
        {"x": noise(1, *columns(size, [3, 2], [2, 1], [1, 1], [0] * 4)), "like": noise(*size)}
        for size in ([5, 4], [8, 7], [12, 9])
    ]
    lowered("Col2Im", model, tmp_path, level, inputs=feeds)
