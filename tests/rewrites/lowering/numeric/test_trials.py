"""Each numeric rule, on shapes and values that the validator did not choose."""

import numpy as np
import pytest

from tests.rewrites.lowering.layers.forms import model_of, noise
from tests.rewrites.trials import holds

SIZES = {"n": (1, 4), "k": (1, 9), "m": (1, 5)}


def whole_range(draw, kind, *shape):
    """Integers of every magnitude, with the type's limits among them."""
    info = np.iinfo(kind)
    values = draw.random.integers(info.min, info.max, shape, kind, endpoint=True)
    values = values >> draw.integers(0, info.bits - 1, *shape).astype(kind)
    edges = draw.among(np.array([info.min, info.max, 0], kind), *shape)
    return np.where(draw.random.random(shape) < 0.2, edges, values)


def try_on_integers(kind, nodes, folder, **rest):
    def feeds(draw):
        x, z = (whole_range(draw, kind, draw.n, draw.k) for _ in range(2))
        divisor = np.where((z == 0) | (z + 1 == 0), 3, z)
        return {"x": x, "z": z, "d": divisor, "s": draw.integers(0, 7, draw.k)}

    inputs = f"{kind}[n,k] x, {kind}[n,k] z, {kind}[n,k] d, {kind}[k] s"
    holds(model_of(inputs, nodes, 18, **rest), folder, sizes=SIZES, feeds=feeds)


@pytest.mark.parametrize("kind", ["int8", "uint8", "int16", "uint16", "uint32", "int64", "uint64"])
def test_arithmetic_and_bits(kind, tmp_path):
    nodes = """y0 = Add(x, z) y1 = Mul(x, z) y2 = Div(x, d) y3 = Mod(x, d) y4 = Less(x, z)
        y5 = BitwiseAnd(x, z) y6 = BitwiseXor(x, z) y7 = BitwiseNot(x) y8 = Abs(x)
        y9 = Cast<to = 1>(x) y10 = Cast<to = 3>(x) y11 = Cast<to = 12>(x)"""
    if kind in ("uint8", "uint32", "uint64"):
        nodes += """y12 = BitShift<direction = "LEFT">(x, s) y13 = Max(x, z)
            y14 = BitShift<direction = "RIGHT">(x, s)"""
    try_on_integers(kind, nodes, tmp_path)


@pytest.mark.parametrize("kind", ["int32", "int64"])
def test_integer_products_that_wrap(kind, tmp_path):
    try_on_integers(kind, "t = Transpose(z) y = MatMul(x, t)", tmp_path)


def test_pointwise_rules_on_ties_and_infinities(tmp_path):
    nodes = """y0 = Mod<fmod = 1>(x, z) y1 = LeakyRelu<alpha = 0.0>(x) y2 = Shrink(x)
        y3 = Mish(x) y4 = HardSwish(z) y5 = Celu(z) b = Less(x, z) y6 = ReduceMax(b)"""

    def feeds(draw):
        return {"x": draw.awkward(draw.n, draw.k), "z": draw.awkward(draw.n, draw.k, extra=[9])}

    holds(model_of("float[n,k] x, float[n,k] z", nodes, 20), tmp_path, sizes=SIZES, feeds=feeds)


def test_quantisers_on_ties_and_beyond_their_range(tmp_path):
    nodes = """y0 = QuantizeLinear(x, scale, zero) y1 = DequantizeLinear(y0, scale, zero)
        y2, y3, y4 = DynamicQuantizeLinear(x)
        y5 = QLinearMatMul(codes, scale, zero, w, scale, zero, coarse, zero)
        y6 = MatMulInteger(codes, w, zero, zero) y7 = QuantizeLinear(x, coarse, wide)"""
    constants = {"scale": 0.25, "coarse": 32.0, "zero": np.uint8(37), "wide": np.int16(-5)}
    w = np.random.default_rng(0).integers(0, 256, (6, 3), np.uint8)
    model = model_of("float[n,k] x, uint8[n,m,6] codes", nodes, 21, w=w, **constants)

    def feeds(draw):
        x = draw.integers(-600, 600, draw.n, draw.k) / 8 * draw.among([0, 1, 1, 1])
        return {"x": x, "codes": draw.integers(0, 255, draw.n, draw.m, 6)}

    holds(model, tmp_path, sizes=SIZES, feeds=feeds)


def test_casts_to_short_floats(tmp_path):
    nodes = [f"c{to} = Cast<to = {to}>(x) y{to} = Cast<to = 1>(c{to})" for to in (17, 18, 19, 20)]

    def feeds(draw):
        return {"x": draw.integers(-40, 40, 99) * 2.0 ** draw.integers(-22, 14, 99)}

    holds(model_of("float[99] x", nodes, 21), tmp_path, feeds=feeds, tolerance=0)


@pytest.mark.parametrize(("op", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_recurrences_over_rows_of_unlike_lengths(op, gates, tmp_path):
    nodes = f"""y0, y1 = {op}<hidden_size = 3, direction = "bidirectional">
        (x, w, r, "", lengths, first)"""
    inputs = "float[k,n,2] x, int32[n] lengths, float[2,n,3] first"
    model = model_of(inputs, nodes, 17, w=noise(2, 3 * gates, 2), r=noise(2, 3 * gates, 3))
    lengths = lambda draw: {"lengths": draw.integers(1, draw.k, draw.n)}  # noqa: E731
    holds(model, tmp_path, sizes=SIZES, feeds=lengths, tolerance=1e-4)
