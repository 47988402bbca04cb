"""The validator must be able to fail: each fault here is caught with the default settings."""

import json

import pytest

import trtgraft
from tests.support import cli, lowered, parse, save, workload_for
from trtgraft.compiler.judge import judge_graph
from trtgraft.core.report import verdict_of

GOOD = """(float[4,64] x, int64[8] k) => (float[4,64] act, float[4,64] sums, float[4,64] noisy,
    int64[8] counts, float[4,64] root)
    <int64 axis = {-1}, int64 big = {1000000}, int64 other = {1000001},
    float two = {2}, float less = {0.9}> {
    act = LeakyRelu<alpha = 0.1>(x)
    sums = CumSum<reverse = 1>(x, axis)
    noise = RandomUniformLike(x)
    noisy = Add(x, noise)
    counts = Add(k, big)
    lifted = Add(x, two)
    root = Sqrt(lifted) }"""

FROZEN = (
    f"Constant<value = float[4,64] {{{', '.join(f'{i * 0.618 % 1:.3f}' for i in range(256))}}}>()"
)

FAULTS = {
    "wrong alpha": ("alpha = 0.1", "alpha = 0.11", "act"),
    "dropped reverse": ("<reverse = 1>", "", "sums"),
    "frozen noise": ("RandomUniformLike(x)", FROZEN, "noisy"),
    "noise of another stream": (
        "RandomUniformLike(x)",
        "RandomUniformLike<seed = 1.0>(x)",
        "noisy",
    ),
    "integer off by one": ("Add(k, big)", "Add(k, other)", "counts"),
    "missing output": ("int64[8] counts, ", "", "counts"),
    "NaN": ("Add(x, two)", "Add(x, less)", "root"),
}


def faulty(fault):
    old, new, _ = FAULTS[fault]
    assert old in GOOD
    return parse(GOOD.replace(old, new))


def failing(checks):
    return {o["output"] for check in checks for o in check["outputs"] if o["verdict"] == "failed"}


@pytest.mark.parametrize("fault", [None, *FAULTS])
def test_a_faulty_graph_is_caught(fault, tmp_path):
    workload = workload_for(GOOD, tmp_path)
    checks = judge_graph(workload, lowered(faulty(fault) if fault else GOOD, tmp_path)).checks
    wrong = {o.output for c in checks for o in c.outputs if o.verdict != "passed"}
    assert wrong == ({FAULTS[fault][2]} if fault else set())
    assert verdict_of(checks) == ("failed" if fault else "passed")


@pytest.mark.gpu
@pytest.mark.parametrize("fault", [None, *FAULTS])
def test_a_faulty_engine_is_caught(fault, tmp_path):
    engine, report = tmp_path / "model.engine", tmp_path / "report.json"
    trtgraft.convert(faulty(fault) if fault else parse(GOOD), engine, validate=False)
    result = cli("validate", save(GOOD, tmp_path), engine, "--report", report)
    assert result.returncode == (1 if fault else 0), result.stdout + result.stderr
    assert failing(json.loads(report.read_text())["checks"]) == (
        {FAULTS[fault][2]} if fault else set()
    )
