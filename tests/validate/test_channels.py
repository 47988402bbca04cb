"""A large channel hides no fault in a small one, and honest rounding near zero still passes."""

import numpy as np
import pytest

from tests.validate.judging import loaded, results, validator_for, verdicts
from trtgraft.validate import noise
from trtgraft.validate.jitter import Jitter

HEAD = """(float[n,32] x, float[32,12] w) => (float[n,12] y)
    <float k = {640}, float prior = {-3}, int64[2] parts = {4, 8}> {
    z = MatMul(x, w)
    b, s = Split<axis = 1>(z, parts)
    boxes = Mul(b, k)
    logits = Add(s, prior)
    scores = Sigmoid(logits)
    y = Concat<axis = 1>(boxes, scores) }"""
LAYER = "(float[n,32] x, float[32,m] w) => (float[n,m] y) {{ z = MatMul(x, w) y = {}(z) }}"
FUNCTIONS = {
    "Identity": lambda z: z,
    "Relu": lambda z: np.maximum(z, 0),
    "Softmax": lambda z: np.exp(z) / np.exp(z).sum(-1, keepdims=True),
}


def operands(x, precision):
    """Round as the hardware does. TF32 is truncated here, which no probe does."""
    if precision == "tf32":
        return (x.view(np.uint32) & np.uint32(0xFFFFE000)).view(np.float32)
    return stored(x, precision)


def stored(x, precision):
    return x.astype(np.float16 if precision == "float16" else np.float32).astype(np.float32)


def product(feeds, precision):
    x, w = (operands(feeds[name], precision).astype(np.float64) for name in "xw")
    return stored(x @ w, precision)


def head(feeds, precision):
    z = product(feeds, precision)
    scores = 1 / (1 + np.exp(-stored(z[:, 4:] - 3, precision)))
    return stored(np.concatenate([z[:, :4] * 640, scores], 1), precision)


def sample(seed, rows, columns):
    rng = np.random.default_rng(seed)
    return {
        "x": rng.normal(size=(rows, 32)).astype("f"),
        "w": rng.normal(size=(32, columns)).astype("f") / 6,
    }


@pytest.mark.parametrize("precision", ["fp32", "tf32", "float16"])
@pytest.mark.parametrize("rows", [1, 50])
def test_a_score_beside_boxes_may_not_move_by_five_percent(tmp_path, precision, rows):
    validator, _ = validator_for(HEAD, tmp_path, [sample(0, rows, 12)])
    assert verdicts(validator, lambda feeds: {"y": head(feeds, precision)}, precision) == {"passed"}
    for column in range(4, 12):
        gain = np.where(np.arange(12) == column, 1.05, 1)
        [result] = results(validator, lambda f, g=gain: {"y": head(f, precision) * g}, precision)
        assert result.verdict == "failed" and f"[:, {column}]" in result.note
        assert result.max_error > result.limit and result.relative_error > 0.04


@pytest.mark.parametrize("precision", ["fp32", "tf32", "float16"])
@pytest.mark.parametrize("op", FUNCTIONS)
@pytest.mark.parametrize(("rows", "columns"), [(1, 500), (3, 40), (1, 12), (1, 3)])
def test_honest_rounding_passes_near_zero(tmp_path, precision, op, rows, columns):
    samples = [sample(seed, rows, columns) for seed in range(12)]
    for feeds in samples:  # Two columns cancel to almost nothing, on either side of zero.
        x, w = feeds["x"].astype(np.float64), feeds["w"]
        w[:, :2] -= np.linalg.pinv(x) @ (x @ w[:, :2] - [1e-5, -1e-5])
    validator, _ = validator_for(LAYER.format(op), tmp_path, samples)

    def run(feeds):
        return {"y": stored(FUNCTIONS[op](product(feeds, precision)), precision)}

    assert verdicts(validator, run, precision) == {"passed"}


def test_the_noise_of_a_value_near_zero_differs_from_run_to_run(tmp_path):
    model = loaded("(float[1] x) => (float[1] y) { y = Tanh(x) }", tmp_path)
    feeds = {"x": np.array([2.0**-17], np.float32)}  # This is on the grid of every rounding.
    jitter = Jitter(model.proto, model.folder, feeds)
    assert len({jitter.run(feeds, "tf32", seed, 2.0**-4)["y"][0] for seed in range(6)}) == 6


def test_a_lone_logit_near_zero_takes_its_scale_from_other_cases(tmp_path):
    usual, small = sample(1, 1, 1), sample(2, 1, 1)
    small["w"] -= np.linalg.pinv(small["x"]) @ (small["x"] @ small["w"] - 1e-3)
    validator, _ = validator_for(LAYER.format("Identity"), tmp_path, [usual, small])
    assert verdicts(validator, lambda f: {"y": product(f, "float16")}, "float16") == {"passed"}
    off = results(validator, lambda f: {"y": product(f, "fp32") + 0.05}, "float16")
    assert off[1].verdict == "failed"


@pytest.mark.parametrize("masks", ["1e9, 1e9", "-1e9, -8000", "-8999, -8999"])
def test_large_constants_hide_nothing_in_a_vector(tmp_path, masks):
    text = f"""(float[3] x) => (float[5] y) <float[2] m = {{{masks}}}> {{
        t = Tanh(x)
        y = Concat<axis = 0>(t, m) }}"""
    validator, [case] = validator_for(text, tmp_path, [{"x": np.float32([0.1, -0.2, 0.3])}])
    wrong = validator.expected(case)["y"] * [1, 1.05, 1, 1, 1]
    assert verdicts(validator, lambda feeds: {"y": wrong}) == {"failed"}


@pytest.mark.parametrize(("start", "verdict"), [(1.7e9, "failed"), (100.0, "passed")])
@pytest.mark.parametrize("rows", [1, 4])
def test_float32_may_not_lose_the_gap_between_timestamps(tmp_path, start, verdict, rows):
    text = """(double[n,1] a, double[n,1] b) => (double[n,2] y) {
        gap = Sub(b, a)
        y = Concat<axis = 1>(a, gap) }"""
    a = start + np.arange(rows)[:, None] + 0.3
    validator, _ = validator_for(text, tmp_path, [{"a": a, "b": a + 0.013}])

    def run(feeds):
        a, b = (feeds[name].astype(np.float32) for name in "ab")
        return {"y": np.concatenate([a, b - a], 1)}

    assert verdicts(validator, run) == {verdict}


def test_a_label_that_flips_in_a_probe_excuses_no_other_label(tmp_path):
    text = """(float[4,32] x, float[32,2] w) => (float[4,3] y) <float k = {640}> {
        z = MatMul(x, w)
        boxes = Mul(z, k)
        best = ArgMax<axis = 1>(z)
        label = Cast<to = 1>(best)
        y = Concat<axis = 1>(boxes, label) }"""
    feeds = sample(0, 4, 2)
    feeds["w"][:, 1] = feeds["w"][:, 0] * (1 + 1e-4 * np.sin(np.arange(32)))
    validator, [case] = validator_for(text, tmp_path, [feeds])
    wrong = validator.expected(case)["y"] + [0, 0, 1]
    assert verdicts(validator, lambda feeds: {"y": wrong}, "tf32") == {"failed"}


def test_rows_that_swap_in_a_probe_excuse_no_wrong_score(tmp_path):
    text = """(float[4,32] x, float[32,1] w, float[4,2] rows) => (float[4,2] y)
        <int64[1] four = {4}, int64[1] one = {1}> {
        z = MatMul(x, w)
        keys = Squeeze(z, one)
        best, order = TopK(keys, four)
        y = Gather(rows, order) }"""
    feeds = sample(0, 4, 1) | {
        "rows": np.float32([[600, 90, 300, 10], [1, 0.1, 0.5, 0.3]]).T + 0.01
    }
    feeds["x"][1] = feeds["x"][0] * (1 + 3e-4)
    validator, [case] = validator_for(text, tmp_path, [feeds])
    wrong = validator.expected(case)["y"] * [1, 1.05]
    assert verdicts(validator, lambda feeds: {"y": wrong}, "tf32") == {"failed"}


def test_no_probe_runs_for_channels_within_their_limits(tmp_path, monkeypatch):
    monkeypatch.setattr(noise, "Jitter", lambda *given: pytest.fail("a probe was built"))
    validator, _ = validator_for(HEAD, tmp_path, [sample(0, 50, 12)])
    assert verdicts(validator, lambda feeds: {"y": head(feeds, "tf32")}, "tf32") == {"passed"}
