import numpy as np
import pytest

from tests.rewrites.lowering.layers.forms import noise
from tests.rewrites.lowering.vendors.models import agrees, model_of

SIZES = {"n": (1, 3), "h": (3, 9), "w": (3, 9)}


def test_a_diffusion_block(level, tmp_path):
    body = """
        c = com.microsoft.NhwcConv<pads = [1, 0, 1, 1], group = 2>(x, f, bias)
        y0, y1 = com.microsoft.SkipGroupNorm<groups = 2, activation = 1>(c, gain, bias, time, bias)
        y2 = com.microsoft.GroupNorm<groups = 2, activation = 0, channels_last = 0>(z, gain, bias)
        a = com.microsoft.BiasAdd(t, bias, t)
        y3 = com.microsoft.BiasSplitGelu(a, gain)
        y4 = com.microsoft.GemmFastGelu(t, square, bias)"""
    inputs = "float[n,h,w,4] x, float[n,4] time, float[n,4,h,w] z, float[n,h,4] t"
    constants = {"f": noise(4, 3, 2, 2), "bias": noise(4), "gain": noise(4, seed=1)}
    model = model_of(inputs, "y0, y1, y2, y3, y4", body, 17, square=noise(4, 4), **constants)
    agrees(model, tmp_path, level, sizes=SIZES)


@pytest.mark.parametrize("axes", [1, 2])
def test_a_filter_in_the_frequency_domain(axes, tmp_path):
    body = f"""y0 = com.microsoft.Rfft<signal_ndim = {axes}>(x)
        p = com.microsoft.ComplexMul(y0, gain) q = com.microsoft.ComplexMulConj(p, shift)
        y1 = com.microsoft.Irfft<signal_ndim = {axes}>(q)"""
    model = model_of("float[n,5,8] x", "y0, y1", body, gain=noise(5, 2), shift=noise(5, 1, 2))
    agrees(model, tmp_path, sizes=SIZES)


@pytest.mark.parametrize("both_ways", [0, 1])
def test_t5s_position_bias(both_ways, tmp_path):
    body = f"""s = Size(x) y = com.microsoft.RelativePositionBias<max_distance = 20,
        is_bidirectional = {both_ways}>(table, s, s)"""
    agrees(model_of("float[n] x", "y", body, table=noise(8, 3)), tmp_path, sizes={"n": (1, 30)})


def test_fp8_codes_that_the_exporter_declared_as_bytes(tmp_path):
    body = """q = trt.TRT_FP8QuantizeLinear(x, s) d = trt.TRT_FP8DequantizeLinear(q, s)
        y = Relu(d)"""
    model = model_of("float[n,16] x", "y", body, 17, s=np.float32([2**-8]))
    model.graph.value_info.add(name="q").type.tensor_type.elem_type = 2
    assert agrees(model, tmp_path, sizes=SIZES).ops[:2] == ["QuantizeLinear", "DequantizeLinear"]
