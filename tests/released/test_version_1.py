"""Files that the first release wrote. They must open in every later one, so never rewrite them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import trtgraft
from tests.support import cli, convert, save
from trtgraft.core.manifest import read_for_replay, read_manifest
from trtgraft.core.target import RTX
from trtgraft.trt.archive import PluginCall, read_archive
from trtgraft.trt.flavour import import_tensorrt

STORED = Path(__file__).parent
MODEL = (STORED / "model.onnxtxt").read_text()


def test_a_half_precision_manifest_replays_with_no_other_flag(tmp_path, level):
    stored, plan = STORED / "half.engine.json", tmp_path / "m.engine"
    report = trtgraft.convert(save(MODEL, tmp_path), plan, replay=stored, latency=False)
    assert (report.passed, report.precision) == (True, "fp16")
    before, after = read_for_replay(stored), read_manifest(plan)
    assert (after.recipe, after.profiles) == (before.recipe, before.profiles)
    assert json.loads(after.to_json())["choice"] == json.loads(stored.read_text())["choice"]


@pytest.mark.builds
@pytest.mark.no_gpu
def test_a_suite_is_judged_by_its_baseline(tmp_path):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    save(MODEL, tmp_path)
    flags = ("--require", "build", "--no-cache", "--baseline", tmp_path / "baseline.json")
    result = cli("check", tmp_path / "suite.toml", *flags, "--report", tmp_path / "new.json")
    assert result.returncode == 0, result.stdout
    models = json.loads((tmp_path / "new.json").read_text())["models"]
    assert [(m["name"], m["precision"]) for m in models] == [("plain", "tf32"), ("half", "fp16")]
    # Only the two outputs at n = 3 are new: the first release checked nothing between the corners.
    warnings = [text for model in models for text in model["warnings"] if "baseline" in text]
    assert [text.partition(" of ")[0] for text in warnings] == ["The baseline lacks 2"] * 2


def test_a_staged_engine_opens():
    assert read_manifest(STORED / "staged.plan").recipe.lower == {"LeakyRelu": "plugin"}
    plan, call = read_archive(STORED / "staged.plan").stages
    assert isinstance(plan, bytes) and isinstance(call, PluginCall)
    assert float(call.attributes["alpha"]) == 0.25


@pytest.mark.gpu
def test_a_staged_engine_runs():
    if import_tensorrt(RTX).target.release != (1, 6):
        pytest.skip("a plan runs only on the release of TensorRT that built it")
    outputs = trtgraft.load(STORED / "staged.plan").run({"x": np.array([[-2, -1, 4, 8]])})
    assert outputs["y"].tolist() == [[2, 1, -1, -2]]


def test_a_seed_gives_the_same_noise(tmp_path, level):
    feeds = {"x": np.ones((1, 4), np.float32), "trtgraft_rng": np.array([5, 6])}
    noise = convert(MODEL, tmp_path, level, dims="n=1").run(feeds)["noise"]
    stored = [0.8166158199310303, 0.7548280358314514, 0.5898166298866272, 0.06411516666412354]
    assert noise.tolist() == [stored]
