import numpy as np
import pytest

from tests.rewrites.lowering.layers.forms import lowered, model_of, noise
from tests.rewrites.trials import holds
from tests.support import convert

FORMS = """
    y0 = DFT<axis = 1>(real)
    y1 = DFT<axis = 1, onesided = 1>(real)
    y2 = DFT<axis = 1>(both)
    y3 = DFT<axis = 1, inverse = 1>(both)
    y4 = DFT<axis = 1, inverse = 1>(real)"""


@pytest.mark.parametrize("n", [2, 15, 400, 1024, 1031, 2 * 509, 6000])
def test_fixed_lengths(n, tmp_path):
    lowered("DFT", model_of(f"float[2,{n},3,1] real, float[2,{n},3,2] both", FORMS, 17), tmp_path)


@pytest.mark.parametrize("length", [5, 8, 13])
@pytest.mark.parametrize("axis", [0, 1, -2])
def test_cutting_and_padding_any_axis(length, axis, tmp_path):
    nodes = "y0 = DFT(x, n, axis) y1 = DFT<inverse = 1>(x, n, axis) y2 = DFT(x)"
    lowered("DFT", model_of("float[8,6,9,2] x", nodes, n=length, axis=axis), tmp_path)


@pytest.mark.parametrize("length", [None, 9, 16, 21, 1200])
def test_the_inverse_of_one_side_is_real(length, tmp_path):
    node = f"y = DFT<inverse = 1, onesided = 1>(x{', n' if length else ''})"
    proof = convert(model_of("float[3,9,2] x", node, n=length or 0), tmp_path)
    x = noise(3, 9, 2)
    expected = np.fft.irfft(x[..., 0] + 1j * x[..., 1], length)
    np.testing.assert_allclose(proof.run({"x": x})["y"][..., 0], expected, atol=1e-6)


def test_a_last_axis_that_is_known_only_at_run_time(tmp_path):
    holds(model_of("float[3,8,parts] x", "y = DFT(x)"), tmp_path, sizes={"parts": (1, 2)}, trials=6)


def test_a_dynamic_length(level, tmp_path):
    model = model_of("float[b,n,1] x", "y = DFT<onesided = 1>(x)")
    lowered("DFT", model, tmp_path, level, dims={"b": "1:2:2", "n": "3:100:3001"})


@pytest.mark.parametrize("n", [2**19, 100_003])
def test_a_long_signal_needs_no_large_matrix(n, tmp_path):
    x = noise(1, n, 1)
    proof = convert(model_of(f"float[1,{n},1] x", "y = DFT(x)"), tmp_path, inputs={"x": x})
    y, expected = proof.run({"x": x})["y"], np.fft.fft(x[..., 0].astype(float))
    assert abs(y[..., 0] + 1j * y[..., 1] - expected).max() < 1e-5 * abs(expected).max()
    assert max(np.prod(tensor.dims) for tensor in proof.model.graph.initializer) <= 512**2


def test_stft_with_any_window(level, tmp_path):
    nodes = """
        hann = HannWindow(long)
        y0 = STFT(x, hop, hann, long)
        y1 = STFT(x, hop, , short)
        y2 = STFT<onesided = 0>(x, hop, window)"""
    model = model_of("float[b,n,1] x, float[50] window", nodes, 17, hop=160, long=2048, short=400)
    lowered("STFT", model, tmp_path, level, dims={"b": "1:2:2", "n": "2048:3000:4000"})


def test_stft_of_a_complex_signal(tmp_path):
    model = model_of("float[1,40,2] x", "y = STFT<onesided = 0>(x, hop, , n)", 17, hop=5, n=12)
    x = noise(1, 40, 2)
    frames = np.lib.stride_tricks.sliding_window_view(x[0, :, 0] + 1j * x[0, :, 1], 12)[::5]
    y = convert(model, tmp_path).run({"x": x})["y"][0]
    np.testing.assert_allclose(y[..., 0] + 1j * y[..., 1], np.fft.fft(frames), atol=1e-5)


def test_windows_of_fixed_and_dynamic_length(level, tmp_path):
    nodes = ["size = Size(x) bank = MelWeightMatrix(mels, fixed, rate, low, high) y = Neg(bank)"]
    for i, op in enumerate(["HannWindow", "HammingWindow", "BlackmanWindow"]):
        nodes += [f"y{i}{p} = {op}<periodic = {p}>(size)" for p in (0, 1)]
        nodes += [f"y{i} = {op}<periodic = 0>(fixed)"]
    model = model_of("float[n] x", nodes, 17, fixed=2048, mels=8, rate=8000, low=0.0, high=4000.0)
    lowered("MelWeightMatrix", model, tmp_path, level, dims={"n": "4:9:400"})
