from tests.rewrites.lowering.layers.forms import lowered, model_of, noise


def test_a_kernel_of_dynamic_shape_and_four_axes(level, tmp_path):
    nodes = """
        y0 = Conv<group = 2, strides = [2, 1], dilations = [1, 2], pads = [1, 0, 2, 1]>(x, w, bias)
        y1 = Conv<auto_pad = "SAME_LOWER">(volumes, fixed)"""
    inputs = "float[2,4,h,9] x, float[f,2,k,2] w, float[f] bias, float[1,2,3,4,2,3] volumes"
    feeds = [
        {"x": noise(2, 4, h, 9), "w": noise(f, 2, k, 2), "bias": noise(f)}
        | {"volumes": noise(1, 2, 3, 4, 2, 3)}
        for h, f, k in ((5, 2, 1), (8, 6, 4))
    ]
    model = model_of(inputs, nodes, fixed=noise(3, 2, 2, 3, 1, 2))
    lowered("Conv", model, tmp_path, level, inputs=feeds)
