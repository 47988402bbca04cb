import numpy as np
import pytest

from tests.rewrites.lowering.layers.forms import lowered, model_of, noise, rewritten
from tests.support import convert, parse, prove

GEOMETRIES = [
    ("w", "kernel_shape = [3], dilations = [2], strides = [2], pads = [2, 1], ceil_mode = 1"),
    ("h,w", "kernel_shape = [2, 3], dilations = [3, 2]"),
    ("h,w", "kernel_shape = [2, 2], strides = [3, 2], pads = [0, 1, 1, 1], ceil_mode = 1"),
    ("h,w", 'kernel_shape = [2, 3], strides = [2, 2], auto_pad = "SAME_LOWER"'),
    ("h,w", 'kernel_shape = [4, 3], strides = [1, 2], auto_pad = "SAME_UPPER"'),
    ("4,h,w", "kernel_shape = [2, 3, 2], dilations = [2, 1, 2], pads = [1, 1, 0, 0, 2, 1]"),
]
DIMS = {"h": "7:8:12", "w": "6:9:11"}


def every_pool(geometry):
    is_settled = "dilations" not in geometry or "ceil_mode" not in geometry
    return f"""
        y0, y1 = MaxPool<{geometry}>(x)
        y2, y3 = MaxPool<{geometry}, storage_order = 1>(x)
        y4 = AveragePool<{geometry}>(x)
        y5 = AveragePool<{geometry}, count_include_pad = {int(is_settled)}>(x)
        y6 = LpPool<{geometry}, p = 3>(x)
        y7 = GlobalLpPool<p = 1>(x)"""


@pytest.mark.parametrize(("axes", "geometry"), GEOMETRIES)
def test_every_pool_with_dynamic_sizes(axes, geometry, tmp_path):
    dims = {name: span for name, span in DIMS.items() if name in axes}
    model = model_of(f"float[2,3,{axes}] x", every_pool(geometry), opset=21)
    lowered("MaxPool", model, tmp_path, dims=dims)


@pytest.mark.parametrize("geometry", [GEOMETRIES[1][1], GEOMETRIES[2][1]])
def test_they_build(geometry, level, tmp_path):
    model = model_of("float[2,3,h,w] x", every_pool(geometry), opset=21)
    lowered("AveragePool", model, tmp_path, level, dims=DIMS)


def test_ties_go_to_the_first_and_unpooling_puts_them_back(level, tmp_path):
    nodes = """
        y0, y1 = MaxPool<kernel_shape = [3, 2], strides = [2, 2], pads = [1, 0, 1, 0]>(x)
        size = Shape(x)
        u = MaxUnpool<kernel_shape = [2, 2], strides = [2, 2]>(y0, y1, size)
        y2 = Add(u, x)
        p, i = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x)
        y3 = MaxUnpool<kernel_shape = [2, 2], strides = [2, 2]>(p, i)"""
    model = model_of("float[n,2,h,6] x", nodes)
    feeds = [{"x": np.round(noise(n, 2, h, 6))} for n, h in ((1, 4), (3, 8))]
    lowered("MaxUnpool", model, tmp_path, level, inputs=feeds)


@pytest.mark.parametrize("opset", [12, 22])
def test_ceil_mode_drops_a_window_that_starts_in_the_padding(opset, level, tmp_path):
    nodes = """
        y0 = MaxPool<kernel_shape = [2, 2], strides = [2, 2], pads = [1, 1, 1, 1], ceil_mode = 1>(x)
        y1 = AveragePool<kernel_shape = [1, 1], strides = [3, 3], ceil_mode = 1>(x)"""
    proof = lowered("MaxPool", model_of("float[1,2,5,5] x", nodes, opset), tmp_path, level)
    outputs = proof.run({"x": noise(1, 2, 5, 5)})
    assert [outputs[name].shape[2:] for name in ("y0", "y1")] == [(3, 3), (2, 2)]


def test_ordinary_pools_keep_their_layer(tmp_path):
    nodes = """
        y0 = MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1], ceil_mode = 1>(x)
        y1, unread = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x)
        y2 = AveragePool<kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1,
            count_include_pad = 1>(x)"""
    proof = prove(model_of("float[1,2,h,w] x", nodes), tmp_path, "build", dims=DIMS)
    assert proof.ops == ["MaxPool", "MaxPool", "AveragePool"]


def test_a_pool_after_an_unknown_operator_is_left_to_the_parser(tmp_path):
    model = parse("""<ir_version: 8, opset_import: ["" : 17, "mine" : 1]>
        model (float[1,1,4] x) => (float[1,1,3] y) {
            u = mine.Unknown(x)
            y = MaxPool<kernel_shape = [2]>(u) }""")
    assert rewritten(model, tmp_path).graph.node[-1].op_type == "MaxPool"


OVERHANG = "kernel_shape = [2], strides = [2], ceil_mode = 1, count_include_pad = 1"


def test_the_divisor_of_an_overhanging_window_is_pytorchs_and_is_mentioned(tmp_path):
    proof = prove(model_of("float[1,1,5] x", f"y = AveragePool<{OVERHANG}>(x)"), tmp_path)
    assert proof.run({"x": [[[1, 2, 3, 4, 5]]]})["y"].ravel().tolist() == [1.5, 3.5, 5]
    assert "leaves open the divisor" in proof.report.warnings[0]


@pytest.mark.parametrize(("size", "outcome"), [(6, "inconclusive"), (7, "passed")])
def test_a_dilated_window_that_overhangs_has_no_reference(size, outcome, tmp_path):
    model = model_of(f"float[1,1,{size}] x", f"y = AveragePool<{OVERHANG}, dilations = [2]>(x)")
    proof, x = convert(model, tmp_path), np.arange(size)
    assert proof.report.outcome == outcome
    assert proof.run({"x": [[x]]})["y"].ravel().tolist() == [1, 3, x[4::2].mean()]
