"""A pass needs compared values, and what is known to be wrong fails."""

import gc
import tracemalloc

import numpy as np
import pytest

from tests.support import convert
from tests.validate.judging import loaded, results, validator_for, verdicts
from trtgraft.core.output_limits import Tolerances
from trtgraft.report.summary import summarise
from trtgraft.report.tables import overview
from trtgraft.validate.cases import Case
from trtgraft.validate.validator import Validator

ABOVE_FIVE = (
    "(float[4] x) => (float[{}] y) <float k = {{5}}> {{ m = Greater(x, k) y = Compress(x, m) }}"
)
LOW, HIGH = {"x": np.float32([-1, -2, -3, -4])}, {"x": np.float32([6, 7, 8, 9])}


def verdicts_on_itself(text, folder, samples):
    validator, cases = validator_for(text, folder, samples)
    outputs = iter([validator.expected(case) for case in cases])
    return verdicts(validator, lambda feeds: next(outputs))


@pytest.mark.parametrize(
    "text",
    [ABOVE_FIVE.format("n"), ABOVE_FIVE.format(0), "(float[4] x) => (float[4] y) { y = Sqrt(x) }"],
    ids=["empty", "annotated as empty", "NaN"],
)
def test_an_output_needs_a_value_in_some_case(text, tmp_path):
    assert verdicts_on_itself(text, tmp_path, [LOW, LOW]) == {"inconclusive"}
    assert verdicts_on_itself(text, tmp_path, [LOW, HIGH]) == {"passed"}


@pytest.mark.parametrize("body", ["y = Relu(x)", "y = Slice(x, zero, zero)"])
def test_values_that_are_alike_and_a_size_of_zero_are_evidence(body, tmp_path):
    text = f"(float[4] x) => (float[n] y) <int64[1] zero = {{0}}> {{ {body} }}"
    assert verdicts_on_itself(text, tmp_path, [LOW]) == {"passed"}


def test_an_uncertain_reference_excuses_only_errors_of_its_own_size(tmp_path):
    text = """(float[64,1] x) => (float[64,2] y) <float k = {3000000}> {
        a = Mul(x, k)
        s = Sin(a)
        y = Concat<axis = 1>(s, x) }"""
    x = np.random.default_rng(0).uniform(1, 2, (64, 1)).astype(np.float32)
    validator, [case] = validator_for(text, tmp_path, [{"x": x}])
    want = validator.expected(case)["y"]
    for shift, verdict in ([0.3, 0], "inconclusive"), ([1000, 0], "failed"), ([0.3, 0.2], "failed"):
        assert verdicts(validator, lambda feeds, s=shift: {"y": want + s}) == {verdict}


@pytest.mark.parametrize(
    ("node", "x", "y", "verdict"),
    [
        ("y = ArgMax(x)", [1, 5, 5, 0], [2], "failed"),
        ("i = Cast<to = 6>(x) y = ArgMax(i)", [1, 5, 5, 0], [2], "failed"),
        ("y = ArgMin(x)", [1, 5, 1, 4], [2], "failed"),
        ("y = ArgMax<select_last_index = 1>(x)", [1, 5, 5, 0], [1], "failed"),
        ("y = ArgMax<select_last_index = 1>(x)", [4.9999, 4.9999, 5, 0], [1], "passed"),
        ("y = ArgMax(x)", [4.9999, 4.9999, 5, 0], [0], "passed"),
        ("y = ArgMax(x)", [4.9999, 4.9999, 5, 0], [1], "failed"),
        ("v, y = TopK(x, k)", [5, 5, 1, 0], [1, 0, 2], "failed"),
        ("v, y = TopK(x, k)", [5, 4, 1, 1], [0, 1, 3], "failed"),
        ("v, y = TopK(x, k)", [5, 5, 4.9999, 0], [2, 0, 1], "passed"),
    ],
)
def test_onnx_orders_equal_scores(node, x, y, verdict, tmp_path):
    text = f"(float[4] x) => (int64[n] y) <int64[1] k = {{3}}> {{ {node} }}"
    validator, _ = validator_for(text, tmp_path, [{"x": np.float32(x)}])
    assert verdicts(validator, lambda feeds: {"y": np.array(y)}) == {verdict}


def test_an_emulation_that_misses_the_limit_fails_and_names_the_case(tmp_path):
    text = "(float[64] x) => (float[64] y) <float k = {4000}> { a = Add(x, k) y = Sub(a, k) }"
    report = convert(text, tmp_path, precision="fp16", inputs={"x": np.linspace(0, 1, 64)}).report
    assert report.exit_status == 1
    assert "emulated on the CPU, fp16 misses the limit in y, on sample 1" in summarise(report)
    [[_, _, _, error, limit, *_]] = overview(report)[1]
    assert float(error) > float(limit) > 0


def test_no_outputs_stay_in_memory(tmp_path):
    model = loaded("(float[n] x) => (float[n] y) { y = Neg(x) }", tmp_path)
    feeds = {"x": np.linspace(1, 2, 2**17, dtype=np.float32)}

    def held_after(count):
        tracemalloc.start()
        cases = [Case(str(number), feeds, generated=False) for number in range(count)]
        validator = Validator(model, cases, Tolerances())
        assert len(results(validator, lambda feeds: {"y": feeds["x"] * -1.01})) == count
        gc.collect()
        held = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        return held

    assert held_after(8) < held_after(1) + feeds["x"].nbytes
