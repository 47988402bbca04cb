import numpy as np
import pytest

from tests.support import convert, prove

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
    proof = prove("(uint8[8] x) => (float[8] y) { y = Cast<to = 1>(x) }", tmp_path, level)
    assert proof.report.interface_changes == []


def test_an_operator_that_a_carrier_would_change_is_left_alone(tmp_path):
    text = """(uint8[8] x) => (uint8[8] y) <uint8 one = {1}> {
        y = BitShift<direction = "LEFT">(x, one) }"""
    assert prove(text, tmp_path).report.interface_changes == []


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
