import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import psutil
import pytest

from models.samples import write_samples
from tests.core.test_process import ENDLESS
from tests.support import cli, parse, save
from trtgraft.testing import assert_converts

NEGATE = "(int64[n] x) => (int64[n] y) { y = Neg(x) }"
DRIFTS = """(float[64] x) => (float[64] y) <double big = {1e9}> {
    d = Cast<to = 11>(x)  lifted = Add(d, big)  back = Sub(lifted, big)  y = Cast<to = 1>(back) }"""


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TRTGRAFT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "summary.md"))


def check(folder, text, *flags):
    (folder / "suite.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    result = cli("check", folder / "suite.toml", "--report", folder / "r.json", "-j", 4, *flags)
    assert (folder / "r.json").exists(), result.stderr
    document = json.loads((folder / "r.json").read_text())
    assert document["exit_status"] == result.returncode
    return document


def test_only_the_model_whose_external_weight_changed_is_built_again(tmp_path, level):
    write_samples(folder := tmp_path / "mes modèles")
    np.savez(folder / "ids.npz", ids=np.array([[3, 1, 0]], np.int32))
    suite = """[[model]]
        path = "mes modèles/classifier.onnx"
        shapes = "image:1X3X16X16"
        [[model]]
        path = "mes modèles/positions.onnx"
        inputs = "mes modèles/ids.npz"
        latency = false"""

    def cached():
        document = check(tmp_path, suite, "--require", level)
        assert (document["passed"], document["level"]) == (True, level), document
        assert [bool(m["latency"]) for m in document["models"]] == [level == "engine", False]
        return [model["cached"] for model in document["models"]]

    assert cached() == [False, False]
    assert cached() == [True, True]
    with (folder / "classifier.data").open("r+b") as weights:
        weights.write(np.float32(0.5).tobytes())
    assert cached() == [False, True]


def test_a_failure_or_a_crash_does_not_stop_the_rest(tmp_path, level):
    save(DRIFTS, tmp_path, "drifts.onnx")
    save(NEGATE, tmp_path, "good.onnx")
    (tmp_path / "crash.py").write_text("import os\nos.abort()")
    suite = """model = [
        {path = "good.onnx", name = "crashes", dims = "n=2", plugins = "crash.py"},
        {path = "drifts.onnx"},
        {path = "absent.onnx"},
        {path = "good.onnx", dims = "n=2", output = "kept/good.engine", latency = false}]"""
    files = ("--junit", tmp_path / "r.xml", "--html", tmp_path / "r.html")
    document = check(tmp_path, suite, "--require", level, *files)
    assert [model["exit_status"] for model in document["models"]] == [3, 1, 2, 0]
    assert (document["exit_status"], document["passed"]) == (1, False)
    assert "trtgraft diagnose" in document["models"][1]["hints"][0]
    assert (tmp_path / "kept" / "good.engine.json").exists()
    assert ElementTree.parse(tmp_path / "r.xml").getroot().get("errors") == "2"
    for page in ("summary.md", "r.html"):
        assert "crashed (Aborted)" in (tmp_path / page).read_text(encoding="utf-8")


@pytest.mark.no_gpu
def test_without_a_gpu_it_is_exit_4_and_each_job_has_its_own_device(tmp_path, monkeypatch):
    save(NEGATE, tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,7")
    (tmp_path / "tell.py").write_text(
        "import os\nraise OSError(os.environ['CUDA_VISIBLE_DEVICES'])"
    )
    suite = """defaults = {path = "model.onnx", dims = "n=2"}
        model = [{}, {plugins = "tell.py", require = "build"}]"""
    first, second = check(tmp_path, suite)["models"]
    assert first["exit_status"] == 4 and "--require build" in first["summary"]
    assert "OSError: 7 (" in second["summary"] or "OSError: 5 (" in second["summary"]
    assert check(tmp_path, suite, "--shard", "1/2")["exit_status"] == 4


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 143), (signal.SIGKILL, -9)])
def test_an_interrupt_stops_every_job(number, status, tmp_path):
    save(ENDLESS, tmp_path)
    (scratch := tmp_path / "scratch").mkdir()
    (tmp_path / "s.toml").write_text(
        "defaults.path = 'model.onnx'\nmodel = [{path = 'no'}, {}, {}]"
    )
    command = [
        sys.executable,
        "-m",
        "trtgraft",
        "check",
        tmp_path / "s.toml",
        "-j2",
        "--require=build",
    ]
    environment = {**os.environ, "TMPDIR": str(scratch)}
    with subprocess.Popen(command, stderr=-1, text=True, env=environment) as process:
        assert process.stderr.readline() == "no: error\n"
        # Nothing can remove a folder whose worker has not yet been started.
        while len(psutil.Process(process.pid).children()) < 2:
            time.sleep(0.05)
        process.send_signal(number)
        assert process.wait() == status
    for _ in range(
        600 if status < 0 else 0
    ):  # After a kill, the workers tidy up in their own time.
        if any(scratch.glob("trtgraft-*")):
            time.sleep(0.1)
    assert not list(scratch.glob("trtgraft-*"))


@pytest.mark.builds
@pytest.mark.no_gpu
def test_the_actions_script_checks_shards_and_merges_them(tmp_path):
    action = pytest.importorskip("yaml").safe_load(
        (Path(__file__).parents[2] / "action.yml").read_text()
    )
    step = next(step for step in action["runs"]["steps"] if step.get("id") == "check")
    (program := tmp_path / "trtgraft" / "bin" / "trtgraft").parent.mkdir(parents=True)
    finds_library = '[ "${LD_LIBRARY_PATH%%:*}" = /tools/x64/lib ] || exit 127'
    program.write_text(f'#!/bin/sh\n{finds_library}\nexec "{sys.executable}" -m trtgraft "$@"')
    program.chmod(0o755)
    save(NEGATE, tmp_path)
    (suite := tmp_path / "$(my) suite.toml").write_text("model = [{path='model.onnx', dims='n=2'}]")

    def run(**inputs):
        runner = {"RUNNER_TEMP": str(tmp_path), "GITHUB_OUTPUT": str(tmp_path / "output")}
        runner |= {"PYTHON": "/tools/x64/bin/python"}
        environment = os.environ | dict.fromkeys(step["env"], "") | runner | inputs
        return subprocess.run(["bash", "-eo", "pipefail", "-c", step["run"]], env=environment)

    assert run(SUITE=str(suite), SHARD="1/2", REQUIRE="build", JOBS="2").returncode == 0
    assert run(MERGE=str(tmp_path)).returncode == 0
    reports = Path((tmp_path / "output").read_text().splitlines()[-1].removeprefix("reports="))
    assert json.loads((reports / "report.json").read_text())["passed"] is True


def test_the_actions_python_finds_its_library_as_it_installs(tmp_path):
    action = pytest.importorskip("yaml").safe_load(
        (Path(__file__).parents[2] / "action.yml").read_text()
    )
    step = next(step for step in action["runs"]["steps"] if step.get("id") == "install")
    programs = [tmp_path / "x64" / "bin" / "python", tmp_path / "trtgraft" / "bin" / "pip"]
    for program in programs:
        program.parent.mkdir(parents=True)
        program.write_text('#!/bin/sh\necho "$LD_LIBRARY_PATH"')
        program.chmod(0o755)
    runner = {"PYTHON": str(programs[0]), "RUNNER_TEMP": str(tmp_path), "LD_LIBRARY_PATH": "/cuda"}
    said = subprocess.check_output(["bash", "-ec", step["run"]], env=os.environ | runner, text=True)
    assert said.splitlines() == [f"{tmp_path}/x64/lib:/cuda"] * 2


def test_assert_converts(tmp_path, level):
    files = {"junit": tmp_path / "r.xml", "html": tmp_path / "r.html"}
    report = assert_converts(parse(NEGATE), dims="n=2", require=level, **files)
    assert (report.level, report.written, bool(report.latency)) == (level, [], level == "engine")
    assert ElementTree.parse(files["junit"]).getroot()[0].get("skipped") == str(
        int(level == "build")
    )
    with pytest.raises(AssertionError, match="y on generated at level graph: error"):
        assert_converts(parse(DRIFTS), require=level)


@pytest.mark.no_gpu
def test_assert_converts_fails_without_a_gpu():
    with pytest.raises(AssertionError, match="needs an NVIDIA GPU"):
        assert_converts(parse(NEGATE), dims="n=2")
