"""Judging through decisions. The runner is ONNX Runtime, on the model with other weights."""

import numpy as np
import pytest

from tests.support import SOME_RTX, parse, prove, workload_for
from trtgraft.compiler.build import Artifact
from trtgraft.compiler.judge import judge_engine, showing
from trtgraft.compiler.on_cpu import cpu_runner
from trtgraft.core.report import verdict_of
from trtgraft.rewrites.program import Program

HEAD = """(float[512,4] x) => (float[?,?] y) <float[4,1] w = {1, -2, 0.5, 3},
    float[4,1] tilt = {%s}, int64[1] k = {64}, int64[1] flat = {-1},
    float step = {0.05}, float zero = {0}, float gain = {%s}> {
    moved = Add(w, tilt)  product = MatMul(x, moved)  score = Reshape(product, flat)
    %s
    y = Mul(picked, gain) }"""
DECISIONS = {
    "TopK": "best, at = TopK(score, k)  picked = Gather(x, at)",
    "comparison": "up = Greater(product, zero)  down = Neg(x)  picked = Where(up, x, down)",
    "rounding": "steps = Div(product, step)  whole = Floor(steps)  picked = Sin(whole)",
    "cast": """steps = Div(product, step)  n = Cast<to = 7>(steps)  whole = Cast<to = 1>(n)
        picked = Cos(whole)""",
    "quantiser": """codes, scale, middle = DynamicQuantizeLinear(product)
        whole = Cast<to = 1>(codes)  picked = Sin(whole)""",
    "branch": """rows = Shape(k)  go = Equal(rows, rows)  picked = If(go) <
        then_branch = a () => (float[?,?] p) { best, at = TopK(score, k)  p = Gather(x, at) },
        else_branch = b () => (float[?,?] q) { q = Identity(x) }>""",
}
ROUNDING, FAULT = 4e-3, 0.3


def model(decision, tilt=0.0, gain=1.0):
    return parse(HEAD % (f"{tilt:f}, 0, {-tilt:f}, 0", gain, decision))


def judged(folder, decision, engine, witness=None, **options):
    x = np.random.default_rng(0).normal(size=(512, 4))
    x[:, 3] = np.round(x[:, 3])
    x[::2] = (
        x[1::2] + np.array([2e-2, 1e-2, 0, 0]) - 1e-4 * x[1::2] * [1, 0, 0, 0]
    )  # near-ties, in pairs
    x[:8] = [[1, 0.5, 0, tiny] for tiny in np.linspace(-1e-3, 1e-3, 8)]  # scores near zero
    workload = workload_for(model(decision), folder, inputs={"x": x}, **options)
    ships, shows = (Program(workload.model, each, SOME_RTX) for each in (engine, witness or engine))

    def start(tensors):
        return cpu_runner(shows, showing(shows, tensors))

    artifact = Artifact(folder, None, takes_rng=True)
    return judge_engine(workload, cpu_runner(ships), artifact, "tf32", start).checks


@pytest.mark.parametrize("decision", DECISIONS.values(), ids=DECISIONS)
def test_a_flip_within_the_limit_passes(decision, tmp_path):
    checks = judged(tmp_path, decision, model(decision, ROUNDING))
    assert verdict_of(checks) == "passed" and checks[0].through_decisions


@pytest.mark.parametrize("decision", DECISIONS.values(), ids=DECISIONS)
@pytest.mark.parametrize("fault", [{"tilt": FAULT}, {"tilt": ROUNDING, "gain": 1.05}], ids=str)
def test_a_fault_before_or_after_the_decision_does_not(decision, fault, tmp_path):
    assert verdict_of(judged(tmp_path, decision, model(decision, **fault))) != "passed"


def test_a_decision_that_is_wrong_for_the_runners_own_values_fails(tmp_path):
    right = DECISIONS["TopK"]
    wrong = model(right.replace("TopK", "TopK<largest = 0>"), ROUNDING)
    assert verdict_of(judged(tmp_path, right, wrong)) == "failed"


def test_a_sound_witness_does_not_speak_for_another_engine(tmp_path):
    decision = DECISIONS["TopK"]
    checks = judged(tmp_path, decision, model(decision, FAULT), model(decision, ROUNDING))
    assert verdict_of(checks) == "failed"


def test_a_limit_of_the_users_own_is_held_against_the_plain_reference(tmp_path):
    decision = DECISIONS["TopK"]
    checks = judged(tmp_path, decision, model(decision, ROUNDING), rtol=1e-2)
    assert verdict_of(checks) == "failed"


@pytest.mark.gpu
def test_an_engine_passes_though_tf32_reorders_its_scores(tmp_path):
    text = """(float[n,256] x, float[256,64] w) => (float[?,256] y)
        <int64[1] k = {500}, int64[1] across = {1}> {
        product = MatMul(x, w)  score = ReduceSum<keepdims = 0>(product, across)
        best, at = TopK(score, k)  y = Gather(x, at) }"""
    checks = prove(text, tmp_path, "engine", dims="n=3000:4000:5000").report.checks
    engine = [check for check in checks if check.level == "engine"]
    assert any(check.through_decisions for check in engine)
    assert {check.kernels for check in engine} == {("first", "specialised")}


@pytest.mark.parametrize(("tilt", "verdict"), [(ROUNDING, "passed"), (FAULT, "failed")])
def test_a_check_that_may_stop_does_so_only_at_a_failure(tilt, verdict, tmp_path):
    decision, rng = DECISIONS["rounding"], np.random.default_rng(0)
    samples = [{"x": rng.normal(size=(512, 4))} for _ in range(3)]
    workload = workload_for(model(decision), tmp_path, inputs=samples)
    ships = Program(workload.model, model(decision, tilt), SOME_RTX)
    artifact, run = Artifact(tmp_path, None, takes_rng=True), cpu_runner(ships)

    def start(tensors):
        return cpu_runner(ships, showing(ships, tensors))

    judgement = judge_engine(workload, run, artifact, "tf32", start, stops_at_failure=True)
    assert verdict_of(judgement.checks) == verdict
    assert len(judgement.checks) == (1 if verdict == "failed" else len(workload.cases))
    assert any("--keep-failed" in each for each in judgement.warnings) == (verdict == "failed")
