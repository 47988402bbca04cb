"""The other forms of convolution must give the same values."""

import pytest

from tests.rewrites.optimise.forms import operators


def layer(op, attributes, shape):
    open_shape = ",".join("?" * len(shape.split(",")))
    return f"(float[{shape}] x) => (float[{open_shape}] y) {{ y = {op}<{attributes}>(x, w, c) }}"


def stacked(folder, kernel, stride, pads, level="graph", colours=3, size="h,16", more=""):
    attributes = f"strides = [{stride}, {stride}], pads = {pads}{more}"
    text, weights = layer("Conv", attributes, f"2,{colours},{size}"), (8, colours, kernel, kernel)
    dims = "h=9:12:13" if "h" in size else None
    return operators(text, folder, "stack_pixels", level, dims, w=weights, c=(8,))


@pytest.mark.parametrize("size", ["h,16", "12,16"])
def test_a_stem_runs_on_blocks_of_pixels(size, level, tmp_path):
    ops = stacked(tmp_path, 7, 2, [3] * 4, level, size=size)
    assert "SpaceToDepth" in ops and ("Slice" in ops) == ("h" in size)


@pytest.mark.parametrize(
    ("kernel", "stride", "pads", "colours"),
    [(4, 4, [0] * 4, 3), (4, 2, [1] * 4, 1), (3, 2, [0, 0, 1, 1], 4), (7, 4, [3, 2, 3, 1], 3)],
)
def test_blocks_suit_any_kernel_and_padding(kernel, stride, pads, colours, tmp_path):
    assert "SpaceToDepth" in stacked(tmp_path, kernel, stride, pads, colours=colours)


@pytest.mark.parametrize(
    ("stride", "colours", "more"),
    [(1, 3, ""), (3, 3, ""), (2, 8, ""), (2, 3, ", dilations = [2, 2]")],
)
def test_other_convolutions_keep_their_pixels(stride, colours, more, tmp_path):
    assert stacked(tmp_path, 3, stride, [1] * 4, colours=colours, more=more) is None


def upsampled(folder, kernel, attributes, level="graph"):
    text = layer("ConvTranspose", attributes, "2,6,n" + ",5" * (len(kernel) - 1))
    weights = {"w": (6, 3, *kernel), "c": (3,)}
    return operators(text, folder, "interleave_upsampling", level, "n=1:2:3", **weights)


def test_upsampling_becomes_a_plain_convolution(level, tmp_path):
    assert "ConvTranspose" not in upsampled(tmp_path, [8], "strides = [4], pads = [2, 2]", level)


@pytest.mark.parametrize(
    ("kernel", "attributes"),
    [
        ([11], "strides = [5], pads = [4, 2]"),
        ([2, 2], "strides = [2, 2]"),
        ([3, 5], "strides = [2, 3], pads = [1, 1, 1, 1], output_padding = [1, 0]"),
    ],
)
def test_every_phase_gets_its_own_taps(kernel, attributes, tmp_path):
    assert "ConvTranspose" not in upsampled(tmp_path, kernel, attributes)


def test_upsampling_to_another_length_stays(tmp_path):
    assert upsampled(tmp_path, [8], "strides = [4]") is None


SCALED = """(float[2,4,6,6] x) => (float[2,6,6,6] y) {
    a = Conv<group = 2>(x, w, c)  m = Mul(scale, a)  y = Add(m, shift) }"""


def folded(folder, text=SCALED, level="graph", scale=(6, 1, 1), shift=(1, 6, 1, 1)):
    weights = {"w": (6, 2, 1, 1), "c": (6,), "scale": scale, "shift": shift}
    return operators(text, folder, "fold_channel_scales", level, **weights)


def test_a_frozen_batch_norm_joins_its_convolution(level, tmp_path):
    assert folded(tmp_path, level=level) == ["Conv"]


def test_only_what_goes_by_channel_is_folded(tmp_path):
    assert folded(tmp_path, shift=(6,)) == ["Conv", "Add"]
    assert folded(tmp_path, scale=(6, 1)) is None
    assert folded(tmp_path, SCALED.replace("m, shift", "m, a")) is None
