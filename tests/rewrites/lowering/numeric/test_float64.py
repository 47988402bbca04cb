"""Integers that pass through float64, at sizes that float32 cannot hold."""

import numpy as np
import pytest

from tests.rewrites.lowering.layers.forms import model_of
from tests.rewrites.trials import holds
from tests.support import convert
from trtgraft.core.errors import ConversionError

CONSTANTS = """k = Constant<value = double {1000}>() half = Constant<value = double {0.5}>()
    tenths = Constant<value = double {0.7}>() milli = Constant<value = double {0.001}>()
    tenth = Constant<value = double {0.1}>() two = Constant<value = double {2}>()
    first = Constant<value = int64 {0}>()"""
EXACT = [
    "q = Div(a, k) T = Floor(q)",
    "q = Div(a, k) T = Identity(q)",
    "q = Div(a, b) r = Add(q, half) T = Floor(r)",
    "q = Div(a, two) T = Round(q)",
    "q = Div(a, b) T = Ceil(q)",
    "T = Mul(a, tenths)",
    "q = Mul(milli, a) T = Floor(q)",
    "q = Mul(a, tenth) T = Ceil(q)",
    "q = Div(a, tenth) T = Floor(q)",
    "T = Mod<fmod = 1>(a, k)",
    "q = CumSum(a, first) T = Sub(q, b)",
    "q = Neg(a) r = Max(q, b) T = Clip(r, k)",
    "T = ReduceMean(a)",
    "q = Pow(b, two) T = Mul(q, b)",
    "T = MatMul(b, b)",
    "q = Div(a, k) r = Sub(q, half) T = Floor(r)",
    "q = Add(a, half) r = Greater(q, a) T = Where(r, a, b)",
]


def through_float64(steps):
    lines = ["a = Cast<to = 11>(x) b = Cast<to = 11>(z)", CONSTANTS]
    for n, step in enumerate(steps):
        step = step.replace("q", f"q{n}").replace("r =", f"r{n} =").replace("(r", f"(r{n}")
        lines.append(f"{step.replace('T =', f't{n} =')} y{n} = Cast<to = 7>(t{n})")
    return model_of("int64[n] x, int32[n] z", lines, 17)


def timestamps(draw):
    x = draw.integers(-(2**42), 2**42, draw.n) >> draw.integers(0, 36, draw.n)
    z = draw.integers(1, 50_000, draw.n) * draw.among([-1, 1], draw.n)
    return {"x": x - x % draw.among([1, 10, 1000], draw.n), "z": z}


def test_arithmetic_stays_exact(level, tmp_path):
    proof = holds(through_float64(EXACT), tmp_path, level, {"n": (1, 200)}, timestamps)
    assert "float64" not in str(proof.report.warnings)


def test_large_integers_cancel_before_they_become_floats(tmp_path):
    nodes = "a = Cast<to = 11>(x) d = Sub(a, epoch) y = Cast<to = 1>(d)"
    model = model_of("int64[3] x", ["epoch = Constant<value = double {1700000000000}>()", nodes])
    holds(model, tmp_path, feeds=lambda draw: {"x": draw.integers(0, 999, 3) + 1_700_000_000_000})


def test_the_fraction_of_a_large_quotient(tmp_path):
    nodes = f"{CONSTANTS} a = Cast<to = 11>(x) q = Div(a, k) f = Floor(q) y = Sub(q, f)"
    holds(model_of("int64[n] x", nodes), tmp_path, sizes={"n": (1, 9)}, feeds=timestamps)


def test_a_comparison_of_quotients_by_zero(tmp_path):
    nodes = f"""{CONSTANTS} a = Cast<to = 11>(x) b = Cast<to = 11>(z) q = Div(a, b)
        y0 = LessOrEqual(q, two) y1 = Greater(q, two)"""
    holds(model_of("int64[40] x, int64[40] z", nodes), tmp_path, trials=4)


def test_positions_counted_in_float64(tmp_path):
    nodes = f"""{CONSTANTS} s = Size(x) a = Cast<to = 11>(s) r = Range(two, a, half)
        q = Div(r, two) y = Cast<to = 7>(q)"""
    holds(model_of("float[n] x", nodes), tmp_path, sizes={"n": (1, 9)})


def sized(formula):
    nodes = f"""{CONSTANTS} s = Shape(x) a = Cast<to = 11>(s) {formula} e = Cast<to = 7>(t)
        y = ConstantOfShape(e)"""
    return model_of("float[n] x", nodes, 18)


@pytest.mark.parametrize("formula", ["t = Mul(a, tenths)", "t = Sqrt(a)"])
def test_a_size_from_float64(formula, level, tmp_path):
    holds(sized(formula), tmp_path, level, {"n": (80, 100)}, trials=80)


def test_a_float64_range_has_onnx_runtimes_length(tmp_path):
    nodes = f"{CONSTANTS} s = Size(x) a = Cast<to = 11>(s) y = Range(two, a, tenths)"
    holds(model_of("float[n] x", nodes, 18), tmp_path, sizes={"n": (1, 60)}, trials=80)


@pytest.mark.parametrize("step", ["T = Log(a)", "q = Div(a, b) T = Mul(q, k)"])
def test_what_integers_cannot_reproduce_is_refused(step, tmp_path):
    with pytest.raises(ConversionError, match="float64"):
        convert(through_float64([step]), tmp_path, "build", dims="n=3")


def test_a_fallback_does_not_round_them_either(tmp_path):
    with pytest.raises(ConversionError, match="float64"):
        options = {"dims": "n=3", "fallback": "onnxruntime"}
        convert(through_float64(["T = Log(a)"]), tmp_path, "build", **options)


def test_a_size_that_float32_would_change_is_refused(tmp_path):
    model = sized("q = Mul(a, tenths) r = Mul(q, two) t = Mul(r, half)")
    assert np.floor(90 * 0.7) != np.floor(np.float32(90) * np.float32(0.7))
    with pytest.raises(ConversionError, match="float64"):
        convert(model, tmp_path, "build", dims="n=1:50:100")
