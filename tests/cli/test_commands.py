import json
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from models.demo import demo_model
from tests.support import cli, parse, save
from trtgraft.cli.flags import join_listed_shapes

DIMS = ("--dim", "batch=1:2:3", "--dim", "frames=1:16:64")
NEEDS_FLOAT64 = """(float[64] x) => (float[64] y) <double big = {1e9}> {
    d = Cast<to = 11>(x)
    lifted = Add(d, big)
    back = Sub(lifted, big)
    y = Cast<to = 1>(back) }"""


@pytest.fixture
def demo(tmp_path):
    return save(demo_model(), tmp_path, "my démo.onnx")


def test_convert_inspect_and_validate(demo, level, tmp_path):
    plan, report = demo.with_suffix(".engine"), tmp_path / "report.json"
    result = cli("convert", demo, *DIMS, "--report", report, "--save-onnx", tmp_path / "r.onnx")
    assert result.returncode == 0, result.stderr
    last_line = result.stdout.splitlines()[-1]
    assert last_line.endswith("built; engine not run: no GPU") == (level == "build")
    assert "\x1b" not in result.stdout + result.stderr
    document = json.loads(report.read_text())
    assert (document["schema"], document["passed"], document["level"]) == (1, True, level)
    onnx.checker.check_model(tmp_path / "r.onnx", full_check=True)
    assert "trtgraft_rng" in cli("inspect", plan).stdout
    assert cli("validate", demo, plan, "--require", level).returncode == 0


@pytest.mark.builds
@pytest.mark.no_gpu
def test_without_a_gpu_engine_evidence_is_exit_4(demo):
    plan = demo.with_suffix(".engine")
    assert cli("convert", demo, *DIMS, "--require", "engine").returncode == 4
    assert not plan.exists()
    assert cli("convert", demo, *DIMS, "--no-validate").returncode == 0
    for arguments in (("validate", demo, plan), ("run", plan), ("bench", plan)):
        result = cli(*arguments)
        assert (result.returncode, "GPU" in result.stderr) == (4, True)


@pytest.mark.builds
def test_a_missing_range_is_exit_2_with_a_command_that_works(demo):
    result = cli("convert", demo)
    assert result.returncode == 2
    _, *arguments = shlex.split(result.stderr.splitlines()[-1])
    assert cli(*arguments, "--no-validate").returncode == 0


@pytest.mark.parametrize(
    "flags",
    [
        "--minShapes=features:1x4x1 --optShapes=features:2x4x8 --maxShapes=features:3x4x9",
        "--trt-min-shapes features:[1,4,1] --trt-opt-shapes features:[2,4,8] "
        "--trt-max-shapes *:[3,4,9]",
    ],
)
def test_other_tools_spellings(demo, flags, tmp_path):
    result = cli("rewrite", demo, "-o", tmp_path / "r.onnx", *flags.split())
    assert "1x4x1 : 2x4x8 : 3x4x9" in result.stdout, result.stderr


def test_polygraphy_lists_shapes_with_spaces():
    arguments = ["convert", "--input-shapes", "x:[1]", "y:[2,3]", "z:4x5", "m.onnx"]
    assert join_listed_shapes(arguments) == [*arguments[:2], "x:[1],y:[2,3],z:4x5", "m.onnx"]


@pytest.mark.builds
def test_a_failed_engine_is_not_written_unless_kept(tmp_path):
    model, plan = save(NEEDS_FLOAT64, tmp_path), tmp_path / "model.engine"
    plan.write_bytes(b"previous")
    result = cli("convert", model)
    assert (result.returncode, plan.read_bytes()) == (1, b"previous")
    assert "float64" in result.stdout.splitlines()[-1]
    assert cli("convert", model, "--keep-failed").returncode == 1
    assert plan.read_bytes() != b"previous"


@pytest.mark.builds
@pytest.mark.parametrize("command", ["convert", "inspect"])
def test_every_blocker_is_listed_and_names_stay_text(command, tmp_path):
    model = parse("""<ir_version: 8, opset_import: ["" : 17, "my" : 1]>
        model (float[2,2] x) => (float y, float[2,2] z) { y = my.Det(x) z = my.Relu(x) }""")
    model.graph.node[0].name, model.graph.node[1].name = "[red]det\x1b[2J", "impostor"
    result = cli(command, save(model, tmp_path), "--report", tmp_path / "r.json")
    assert result.returncode == 3
    assert "[red]det\\x1b[2J" in result.stderr and "impostor" in result.stderr
    assert "\x1b" not in result.stdout + result.stderr
    document = json.loads((tmp_path / "r.json").read_text())
    assert document["passed"] is False
    assert [d["action"] for d in document["decisions"]] == ["refused"] * 2


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--precision", "fp4"), "tf32, fp32"),
        (("--lower", "CumSum=magic"), "auto, native, plugin"),
        (("--no-validate", "--require", "engine"), "Drop one"),
        (("--atol", "nan"), "finite"),
        (("-o", "."), "not a plain file"),
    ],
)
def test_bad_usage_is_exit_2(demo, flags, message):
    result = cli("convert", demo, *flags)
    assert (result.returncode, message in result.stderr) == (2, True)


def test_a_path_that_the_system_refuses_is_exit_2():
    result = cli("inspect", "long" * 99)
    assert (result.returncode, "Check the path" in result.stderr) == (2, True)


def test_the_model_is_never_overwritten(demo):
    before = demo.read_bytes()
    assert cli("rewrite", demo, "-o", demo, *DIMS).returncode == 2
    assert demo.read_bytes() == before


def test_doctor(level):
    result = cli("doctor")
    assert result.returncode == 0, result.stderr
    assert f"level {level}" in result.stdout


def test_help_imports_nothing_heavy():
    code = "import sys, trtgraft.cli; print(*{'numpy', 'onnx', 'rich', 'cuda'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


@pytest.mark.gpu
def test_run_replays(demo, tmp_path):
    plan, data = demo.with_suffix(".engine"), tmp_path / "x.npy"
    np.save(data, np.ones((2, 4, 9)))
    cli("convert", demo, *DIMS, "--no-validate")
    waves = []
    for rng in ("5,1", "5,1", "5,2"):
        result = cli("run", plan, "--inputs", data, "--rng", rng, "-o", tmp_path / "y.npz")
        assert result.returncode == 0, result.stderr
        waves.append(np.load(tmp_path / "y.npz")["wave"].tolist())
    assert waves[0] == waves[1] != waves[2]


@pytest.mark.gpu
def test_an_engine_with_no_manifest(demo):
    plan = demo.with_suffix(".engine")
    cli("convert", demo, *DIMS, "--no-validate", "--random", "stock")
    assert cli("validate", demo, plan).returncode == 5
    Path(f"{plan}.json").unlink()
    result = cli("validate", demo, plan)
    assert (result.returncode, "two runs gave the same values" in result.stdout) == (1, True)
    plan.write_bytes(plan.read_bytes()[:999])
    assert cli("validate", demo, plan).returncode == 2
