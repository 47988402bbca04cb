import json

import numpy as np
import pytest

from models.demo import demo_model
from tests.support import cli, save
from trtgraft.commands.bench import time_onnx_runtime
from trtgraft.core.report import Report
from trtgraft.graph.io.load import load_model
from trtgraft.report.terminal import print_report

DIMS = ("--dim", "batch=1:2:3", "--dim", "frames=1:16:64")
RUNNERS = ["TensorRT", "TensorRT, CUDA graph", "ONNX Runtime, CPU"]
NON_ZERO = "(float[8] x) => (int64[1,n] y) { y = NonZero(x) }"


def converted(model, folder, *flags):
    path = save(model, folder)
    assert cli("convert", path, "--no-validate", *flags).returncode == 0
    return path.with_suffix(".engine")


def bench(plan, *flags):
    result = cli("bench", plan, "--runs", 5, "--report", plan.with_name("r.json"), *flags)
    assert result.returncode == 0, result.stderr
    return json.loads(plan.with_name("r.json").read_text())


@pytest.mark.gpu
@pytest.mark.parametrize("lower", ["native", "plugin"])
def test_the_engine_its_graph_and_the_model_beside_it(lower, tmp_path):
    plan = converted(demo_model(), tmp_path, *DIMS, "--lower", lower)
    report = bench(plan, "--dim", "batch=3", "--dim", "frames=7")
    assert [timing["runner"] for timing in report["timings"]] == RUNNERS
    assert report["latency"] == report["timings"][0]["latency"]
    for timing in report["timings"]:
        times = timing["latency"]
        assert (times["shapes"], times["runs"]) == ({"features": [3, 4, 7]}, 5)
        assert 0 < times["min"] <= times["median"] <= times["p90"] <= times["p99"]
        assert timing["runs_per_second"] > 0


@pytest.mark.gpu
def test_what_cannot_be_timed_is_named(tmp_path):
    plan = converted(NON_ZERO, tmp_path)
    save(demo_model(), tmp_path)  # no longer the engine's
    report = bench(plan)
    assert [timing["runner"] for timing in report["timings"]] == RUNNERS[:1]
    assert "cannot be a CUDA graph" in report["warnings"][0] and "--model" in report["hints"][0]


def test_another_engines_model_is_refused(tmp_path):
    plan = converted(NON_ZERO, tmp_path)
    result = cli("bench", plan, "--model", save(demo_model(), tmp_path, "other.onnx"))
    assert result.returncode == 2 and "was not built from" in result.stderr


def test_onnx_runtime_has_a_row(tmp_path, capsys):
    model = load_model(save(NON_ZERO, tmp_path), tmp_path)
    timing = time_onnx_runtime(model, {"x": np.ones(8)}, 7)
    assert (timing.latency.runs, timing.latency.shapes) == (7, {"x": (8,)})
    print_report(Report("bench", "m.engine", timings=[timing]))
    header, row = capsys.readouterr().out.splitlines()[:2]
    assert "p99" in header and row.startswith(RUNNERS[2]) and f"{timing.latency.p99:.4g}" in row
