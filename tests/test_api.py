import json
import os
from pathlib import Path

import numpy as np
import onnx
import pytest

import trtgraft
from models.demo import demo_model
from tests.support import cli, parse
from trtgraft.core.target import RTX, Target
from trtgraft.trt.flavour import advice_for
from trtgraft.trt.gpu import Gpu

MATMUL = "(float[256,256] a, float[256,256] b) => (float[256,256] y) { y = MatMul(a, b) }"


def test_rewrite_returns_a_whole_model_and_leaves_the_original():
    model = demo_model()
    result = trtgraft.rewrite(model, inputs={"features": np.ones((1, 4, 5))}, lower="auto")
    assert model == demo_model()
    assert (result.report.passed, result.report.level) == (True, "graph")
    assert {"LeakyRelu", "CumSum", "ConstantOfShape", "Range"} <= {d.op for d in result.decisions}
    assert result.model.graph.input[-1].name == "trtgraft_rng"
    onnx.checker.check_model(result.model, full_check=True)


def test_inputs_need_not_be_picklable():
    data = memoryview(np.ones((1, 4, 5)))
    [check] = trtgraft.rewrite(demo_model(), inputs={"features": data}).report.checks
    assert not check.generated


def test_strict_fp32_records_what_it_needs_and_load_names_it(level, tmp_path):
    plan, before = tmp_path / "m.engine", dict(os.environ)
    report = trtgraft.convert(parse(MATMUL), plan, precision="fp32", tensorrt="rtx")
    assert (report.passed, report.level) == (True, level)
    assert json.loads(Path(f"{plan}.json").read_text())["environment"] == {
        "NVIDIA_TF32_OVERRIDE": "0"
    }
    with pytest.raises(trtgraft.Error, match="NVIDIA_TF32_OVERRIDE=0"):
        trtgraft.load(plan)
    assert os.environ == before


@pytest.mark.gpu
def test_tf32_misses_the_strict_tolerance_and_the_report_says_what_to_try(tmp_path):
    report = trtgraft.convert(parse(MATMUL), tmp_path / "m.engine", rtol=1e-5, precision="tf32")
    assert report.passed is False and "--precision fp32" in report.hints[0]
    assert not (tmp_path / "m.engine").exists()


@pytest.mark.builds
def test_no_validation_claims_nothing(tmp_path):
    report = trtgraft.convert(parse(MATMUL), tmp_path / "m.engine", validate=False)
    assert (report.passed, report.level, report.exit_status) == (None, None, 0)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("missing.onnx", {}, "Cannot read the model"),
        (demo_model(), {"dim": {}}, "Did you mean 'dims'"),
        (b"bytes", {}, "path or an onnx.ModelProto"),
        ("a\0b", {}, "NUL"),
        (demo_model(), {"inputs": {"features": lambda: 1}}, "Python objects"),
        (demo_model(), {"inputs": "long" * 99}, "Check the path"),
    ],
    ids=["file", "keyword", "type", "NUL", "data", "path"],
)
def test_refusals_share_one_base(model, options, message, tmp_path):
    with pytest.raises(trtgraft.Error, match=message):
        trtgraft.convert(model, tmp_path / "m.engine", **options)


def test_the_fix_for_rtx_1_7_on_hopper():
    advice = advice_for(Target(RTX, "1.7.1.116"), Gpu("NVIDIA H100", (9, 0), (13, 0)))
    assert "pip install 'tensorrt-rtx==1.6.*'" in advice


@pytest.mark.builds
@pytest.mark.no_gpu
def test_minilm_reaches_level_build(tmp_path):
    from models.minilm import fetch

    model, inputs = fetch(tmp_path)
    report = trtgraft.convert(model, inputs=inputs)
    assert (report.passed, report.level) == (True, "build")
    assert sum(not check.generated for check in report.checks) == 3 < len(report.checks)
    assert cli("convert", model, "--inputs", inputs, "--require", "engine").returncode == 4
