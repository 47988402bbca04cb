"""As a user meets it: the report, the manifest, replay, and the refusals."""

import json

import onnx
import pytest

import trtgraft
from tests.rewrites.precision.halves import CANCELLING, MASKED, VARIANCE
from tests.support import cli, parse, save
from trtgraft.core.errors import InputError
from trtgraft.core.options import Options
from trtgraft.report.diagnose_hint import flags_of
from trtgraft.report.json import read_json
from trtgraft.trt.gpu import find_gpu

pytestmark = pytest.mark.builds


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fp16")
    model = save(MASKED, folder)
    files = ("--report", folder / "r.json", "--html", folder / "r.html")
    files += ("--save-onnx", folder / "half.onnx")
    result = cli("convert", model, "--precision", "fp16", "--keep-fp32", "Softmax", *files)
    assert result.returncode == 0, result.stdout + result.stderr
    return folder, result.stdout


def test_the_report_says_what_was_built(converted):
    folder, shown = converted
    report = read_json(folder / "r.json")
    types = report.types
    assert report.precision == "fp16" and types.weights["float16"] == 64 * 64
    assert types.nodes["float16"] == 4 and 1e-5 < types.error < 2e-2
    assert types.estimated == (find_gpu() is None) == (types.speed_up is None)
    assert ("could only be estimated" in report.summary) == types.estimated
    assert ("Softmax", "--keep-fp32 Softmax") in [(kept.op, kept.why) for kept in types.kept]
    assert "too large for float16" in shown
    assert "too large for float16" in (folder / "r.html").read_text()


def test_replay_builds_the_same_graph_without_measuring(converted, tmp_path):
    folder, _ = converted
    manifest = tmp_path / "choice.json"  # without its plan
    manifest.write_bytes((folder / "model.engine.json").read_bytes())
    files = ("-o", tmp_path / "again.engine", "--save-onnx", tmp_path / "half.onnx")
    result = cli("convert", folder / "model.onnx", "--replay", manifest, *files, "--no-validate")
    assert result.returncode == 0 and "measuring" not in result.stderr, result.stderr
    assert onnx.load(tmp_path / "half.onnx") == onnx.load(folder / "half.onnx")
    again, first = (json.loads(p.read_bytes()) for p in (tmp_path / "again.engine.json", manifest))
    assert (again["precision"], again["choice"]) == ("fp16", first["choice"])


def test_replay_refuses_another_graph_or_precision(converted):
    engine = converted[0] / "model.engine"
    with pytest.raises(InputError, match="for another graph"):
        trtgraft.rewrite(VARIANCE, replay=engine, validate=False)
    with pytest.raises(InputError, match="--replay gives fp16"):
        trtgraft.rewrite(MASKED, replay=engine, precision="bf16")


@pytest.mark.no_gpu
def test_an_estimate_that_misses_fails():
    report = trtgraft.rewrite(CANCELLING, precision="fp16").report
    assert report.exit_status == 1 and report.level == "graph" and report.types.error > 0.1
    assert "emulated on the CPU" in report.summary and "--precision auto" in report.summary


@pytest.mark.gpu
def test_an_engine_that_misses_fails_and_points_to_auto(tmp_path):
    report = trtgraft.convert(CANCELLING, tmp_path / "x.engine", precision="fp16", rtol=1e-5)
    assert report.exit_status == 1 and "--precision auto" in report.summary


@pytest.mark.gpu
def test_validate_judges_a_half_engine_as_one(converted):
    result = cli("validate", converted[0] / "model.onnx", converted[0] / "model.engine")
    assert result.returncode == 0 and "fp16" in result.stdout, result.stdout + result.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precision": "auto", "validate": False}, "searches by validating"),
        ({"replay": "x.json", "keep_fp32": "a"}, "repeats a whole choice"),
        ({"keep_fp32": [""]}, "takes patterns"),
    ],
)
def test_options_that_cannot_work(options, message):
    with pytest.raises(InputError, match=message):
        Options.parse(options)


def test_the_hint_for_diagnose_carries_the_choice():
    options = Options.parse({"precision": "bf16", "keep_fp32": ["a*"], "half_io": True})
    assert set(flags_of(options)) == {"--precision=bf16", "--keep-fp32=a*", "--half-io"}


def test_a_repaired_fp16_model_is_not_judged_as_bf16():
    text = """(float16[4,64] x) => (float16[4,64] y) <float loud = {900}> {
        gain = Cast<to = 10>(loud)  a = Mul(x, gain)  square = Mul(a, a)  y = Sqrt(square) }"""
    report = trtgraft.rewrite(parse(text), precision="bf16").report
    assert report.types.kept and report.precision == "fp16"


@pytest.mark.parametrize("precision", ["fp16", "auto"])
def test_an_engine_with_no_half_node_is_judged_as_tf32(precision, tmp_path):
    report = trtgraft.convert(save(MASKED, tmp_path), precision=precision, keep_fp32="*")
    manifest = json.loads((tmp_path / "model.engine.json").read_text())
    assert report.passed and report.precision == manifest["precision"] == "tf32"


def test_flags_that_a_half_model_ignores_are_named(tmp_path):
    model = save("(float16[4] x) => (float16[4] y) { y = Exp(x) }", tmp_path)
    report = trtgraft.convert(model, precision="fp16", keep_fp32="Exp", validate=False)
    assert any("--keep-fp32 and --half-io do nothing" in warning for warning in report.warnings)
