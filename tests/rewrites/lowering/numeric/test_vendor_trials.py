"""ONNX Runtime's own operators, judged by ONNX Runtime."""

import numpy as np
import pytest

from tests.rewrites.lowering.layers.forms import noise
from tests.rewrites.lowering.vendors.models import model_of
from tests.rewrites.trials import holds
from tests.support import prove

SIZES = {"n": (1, 3), "h": (4, 9), "w": (4, 9), "r": (1, 5)}
EXPERTS = {"up": noise(4, 8, 6), "bias": noise(4, 8), "down": noise(4, 6, 8), "out": noise(4, 6)}
EXPERTS |= {"narrow": noise(4, 6, 4), "gate": noise(4, 8, 6, seed=1)}


def mixture(options, operands):
    body = f"""rows = Flatten<axis = 2>(x) logits = MatMul(rows, router)
        y = com.microsoft.MoE<k = 2, {options}>(x, logits, {operands})"""
    used = {name: x for name, x in EXPERTS.items() if name in operands}
    return model_of("float[n,r,6] x", "y", body, 17, router=noise(6, 4), **used)


@pytest.mark.parametrize(
    ("options", "down"),
    [
        ('activation_type = "gelu"', "down"),
        ('activation_type = "silu", normalize_routing_weights = 1', "down"),
        (
            'activation_type = "swiglu", swiglu_fusion = 1, swiglu_limit = 1.5, '
            "activation_alpha = 1.702, activation_beta = 1.0",
            "narrow",
        ),
    ],
)
def test_a_mixture_of_experts(options, down, tmp_path):
    holds(mixture(options, f"up, bias, {down}, out"), tmp_path, sizes=SIZES, tolerance=1e-4)


@pytest.mark.parametrize(
    ("options", "operands"),
    [
        ('activation_type = "silu"', 'up, bias, down, "", gate'),
        ('activation_type = "swiglu", swiglu_fusion = 2', "up, bias, narrow"),
    ],
)
def test_a_mixture_in_a_layout_that_only_cuda_takes(options, operands, tmp_path):
    prove(mixture(options, operands), tmp_path, dims="n=2,r=3")


def test_packed_keys_and_values(tmp_path):
    body = "y = com.microsoft.MultiHeadAttention<num_heads = 2>(q, kv)"
    model = model_of("float[n,r,8] q, float[n,h,2,2,4] kv", "y", body, 17)
    prove(model, tmp_path, dims="n=1:2:3,r=1:2:5,h=1:4:6")


@pytest.mark.parametrize("size", [2, 9])
def test_an_inverse_that_needs_pivots(size, level, tmp_path):
    def feeds(draw):
        rows = np.eye(size) * 4 + draw.floats(draw.n, size, size, low=-0.4, high=0.4)
        return {"x": np.where(abs(rows) < 0.1, 0, rows)[:, draw.random.permutation(size)]}

    model = model_of(f"float[n,{size},{size}] x", "y", "y = com.microsoft.Inverse(x)", 17)
    holds(model, tmp_path, level, SIZES, feeds)


def test_utilities(level, tmp_path):
    body = """
        y0 = com.microsoft.GridSample<padding_mode = "border">(x, grid)
        y1 = com.microsoft.Pad<mode = "edge">(x, pads)
        y2 = com.microsoft.ExpandDims(x, axis)
        y3 = com.microsoft.UnfoldTensor<dim = 2, size = 3, step = 2>(x)
        y4 = com.microsoft.CDist<metric = "euclidean">(boxes, centres)
        y5 = com.microsoft.CropAndResize<extrapolation_value = 7.0>(x, boxes, images, crop)
        y6 = com.microsoft.CropAndResize<mode = "nearest">(x, boxes, images, line)
        s = Size(boxes) e = Cast<to = 1>(s) y7 = com.microsoft.Range(one, e)"""
    inputs = "float[n,2,h,w] x, float[n,r,2,2] grid, float[r,4] boxes, int32[r] images"
    constants = {"pads": np.int64([0, 0, 1, 2, 0, 0, 2, 0]), "axis": np.array(-2, np.int32)}
    constants |= {"crop": np.int32([3, 4]), "line": np.int32([1, 5]), "one": np.array(1, "f4")}
    outputs = ",".join(f"y{i}" for i in range(8))
    model = model_of(inputs, outputs, body, 13, centres=noise(3, 4), **constants)

    def feeds(draw):
        boxes = draw.floats(draw.r, 4, low=-0.2, high=1.2)
        return {"boxes": boxes, "images": draw.integers(0, draw.n - 1, draw.r)}

    holds(model, tmp_path, level, SIZES, feeds, tolerance=1e-4)


@pytest.mark.parametrize("kind", [0, 1])
def test_bitsandbytes_weights(kind, tmp_path):
    body = f"""y = com.microsoft.MatMulBnb4<K = 24, N = 5, block_size = 16, quant_type = {kind}>
        (x, codes, scales)"""
    codes = np.random.default_rng(0).integers(0, 256, 60, np.uint8)
    model = model_of("float[n,24] x", "y", body, codes=codes, scales=noise(8))
    holds(model, tmp_path, sizes=SIZES)


def test_linear_attention(tmp_path):
    body = """y, state = com.microsoft.LinearAttention<q_num_heads = 2, kv_num_heads = 2>
        (q, k, v, past, decay, beta)"""
    inputs = ", ".join(f"float[n,2,8] {name}" for name in "qkv")
    inputs += ", float[n,2,4,4] past, float[n,2,2] decay, float[n,2,2] beta"
    holds(model_of(inputs, "y, state", body, 17), tmp_path, sizes=SIZES, tolerance=1e-4)
