import ml_dtypes
import numpy as np
import pytest

from tests.rewrites.lowering.numeric.models import model_of
from tests.support import convert, lowered, parse, prove
from trtgraft.core.errors import ConversionError
from trtgraft.graph.protos import onnx_type

CODES = {"uint8": 2, "int8": 3, "uint16": 4, "int16": 5, "uint32": 12, "uint64": 13}


@pytest.mark.parametrize("kind", CODES)
def test_arithmetic_and_casts_wrap_exactly(kind, level, tmp_path):
    text = f"""({kind}[64] x, int64[64] wide) => ({kind}[64] y, float[64] f) {{
        narrow = Cast<to = {CODES[kind]}>(wide)
        product = Mul(x, narrow)
        y = Sub(product, x)
        f = Cast<to = 1>(y) }}"""
    random, limits = np.random.default_rng(0), np.iinfo(kind)
    x = random.integers(limits.min, limits.max, 64, kind)
    prove(text, tmp_path, level, inputs={"x": x, "wide": random.integers(-(2**62), 2**62, 64)})


def test_image_bytes_stay_bytes(level, tmp_path):
    text = """(uint8[8] x, uint8[2,4] image) => (float[8] y, float[4,2] planes) {
        y = Cast<to = 1>(x)
        turned = Transpose(image)
        planes = Cast<to = 1>(turned) }"""
    inputs = {"x": np.arange(8) * 36, "image": np.arange(8).reshape(2, 4) * 36}
    assert prove(text, tmp_path, level, inputs=inputs).report.interface_changes == []


def test_a_carrier_crosses_the_boundaries_of_subgraphs(level, tmp_path):
    text = """(uint8[8] x, bool flag) => (uint8[8] y) <int64 three = {3}, uint8 step = {200}> {
        grown = Loop(three, "", x) <
            body = loop (int64 i, bool go, uint8[8] v) => (bool on, uint8[8] w) {
            on = Identity(go)
            w = Add(v, step) }>
        y = If(flag) <
            then_branch = a () => (uint8[8] out) { out = Mul(grown, x) },
            else_branch = b () => (uint8[8] out) { out = Sub(x, grown) }> }"""
    inputs = [{"x": np.arange(8) * 36, "flag": flag} for flag in (True, False)]
    changes = prove(text, tmp_path, level, inputs=inputs).report.interface_changes
    assert list(map(str, changes)) == ["y is carried as int32"]


SHORT_FLOATS = [
    "float8_e4m3fn",
    "float8_e4m3fnuz",
    "float8_e5m2",
    "float8_e5m2fnuz",
    "float4_e2m1fn",
]


@pytest.mark.parametrize("saturate", [0, 1])
def test_short_floats_round_as_their_types_do(saturate, level, tmp_path):
    x = np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float32)  # with every tie
    x = x[~np.isnan(x)]
    body = "\n".join(
        f"{kind}_y = Cast<to = {onnx_type(kind)}, saturate = {saturate}>(x)"
        for kind in SHORT_FLOATS
    )
    model = model_of(body, {"x": x}, {f"{kind}_y": kind for kind in SHORT_FLOATS}, opset=24)
    got = convert(model, tmp_path, level, inputs={"x": x}).run({"x": x})
    for kind in SHORT_FLOATS:
        most = float(ml_dtypes.finfo(kind).max) if saturate else np.inf
        want = np.clip(x, -most, most).astype(kind).astype(np.float32)
        np.testing.assert_array_equal(got[f"{kind}_y"].astype(np.float32), want, kind)


def test_four_bit_integers_wrap(level, tmp_path):
    inputs = {"x": np.arange(-8, 8).astype(ml_dtypes.int4), "n": np.arange(-20, 20)}
    body = "f = Cast<to = 1>(x) u = Cast<to = 21>(n) s = Cast<to = 22>(n)"
    model = model_of(body, inputs, {"f": "float32", "u": "uint4", "s": "int4"}, opset=21)
    prove(model, tmp_path, level, inputs=inputs)


@pytest.mark.parametrize(
    ("to", "least", "span"), [(21, 0, 16), (22, -8, 16), (25, 0, 4), (26, -2, 4)]
)
def test_a_float_wraps_into_a_short_integer_as_in_onnx_runtime(to, least, span, level, tmp_path):
    x = np.arange(-20, 20, dtype=np.float32)
    text = (
        f"(float[40] x) => (float[40] y) {{ short = Cast<to = {to}>(x) y = Cast<to = 1>(short) }}"
    )
    y = prove(parse(text, 25), tmp_path, level, inputs={"x": x}).run({"x": x})["y"]
    np.testing.assert_array_equal(y, (x - least) % span + least)


def test_uint64_rounds_to_float_once(tmp_path):
    x = np.array([2**63 + 2**39 + 1, 2**63 + 2**39, 2**64 - 1, 5], np.uint64)
    proof = prove(
        "(uint64[4] x) => (float[4] y) { y = Cast<to = 1>(x) }", tmp_path, inputs={"x": x}
    )
    assert proof.run({"x": x})["y"].tolist() == [2**63 + 2**40, 2**63, 2**64, 5]


@pytest.mark.parametrize("factor", ["1e100", "1e-100"])
def test_a_float64_factor_beyond_float32_is_refused(factor, tmp_path):
    text = f"(double[4] x) => (double[4] y) <double k = {{{factor}}}> {{ y = Div(x, k) }}"
    with pytest.raises(ConversionError, match="float64 constant 'k'"):
        lowered(text, tmp_path)


def test_a_float64_mask_constant_stays_finite(tmp_path):
    text = """(double[4] x, double[4] hidden) => (double[4] y) <double least = {-1.7e308}> {
        penalty = Mul(hidden, least)
        scores = Add(x, penalty)
        y = Softmax(scores) }"""
    prove(text, tmp_path, inputs={"x": [1, 2, 3, 4], "hidden": [0, 0, 1, 0]})


def test_a_model_that_needs_float64_fails_and_says_so(tmp_path):
    text = """(float[4096] step) => (float[4096] y) <int64 a = {0}> {
        d = Cast<to = 11>(step)
        total = CumSum(d, a)
        whole = Floor(total)
        fraction = Sub(total, whole)
        y = Cast<to = 1>(fraction) }"""
    step = np.random.default_rng(0).uniform(100, 400, 4096)
    report = convert(text, tmp_path, inputs={"step": step}).report
    assert report.exit_status == 1
    assert "float64" in report.warnings[0]
