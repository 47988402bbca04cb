import json
import os
import shlex
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import onnx
import pytest

from benchmarks.diagnose import deep_model, with_fault
from tests.support import cli, save
from trtgraft.commands import do
from trtgraft.compiler.build import build_piece
from trtgraft.core.errors import ConversionError
from trtgraft.core.job import Job
from trtgraft.core.options import Options
from trtgraft.core.report import Report
from trtgraft.diagnose.budget import Budget
from trtgraft.diagnose.shrink import signature
from trtgraft.report.json import to_json

# TensorRT-RTX takes the zeros for a bias, and its builder then fails without naming a node.
UNBUILDABLE = """(float[1,2,n] x) => (float[1,2,m] y) <float[2,2,1] w = {1, 2, 3, 4}> {
    a = Tanh(x)  b = Concat<axis = 2>(a, x)  c = Erf(b)  convolved = Conv(c, w)
    size = Shape(convolved)  zeros = ConstantOfShape<value = float[1] {0}>(size)
    total = Add(convolved, zeros)  y = Neg(total) }"""

WRONG_REWRITE = """import onnx
TEXT = '<domain: "my", opset_import: ["" : 17]> f (x) => (y) { y = Tanh(x) }'
TRTGRAFT_REWRITES = {"Softsign": lambda node: onnx.parser.parse_function(TEXT)}"""


def diagnose(model, against=None, **options):
    """In this process, which saves starting one."""
    shrunk, report = model.with_suffix(".shrunk.onnx"), Report("diagnose", model.name)
    (work := model.parent / "work").mkdir()
    try:
        do(
            Job("diagnose", Options.parse(options), model, output=shrunk, against=against),
            work,
            report,
        )
    except ConversionError as refusal:
        report.refuse(refusal)
    return json.loads(to_json(report))


@pytest.mark.builds
def test_a_builder_failure_is_shrunk_to_a_model_that_fails_without_us(tmp_path):
    document = diagnose(
        save(UNBUILDABLE, tmp_path), dims="n=1:8:64", require="build", disable="drop_zero_adds"
    )
    assert (document["exit_status"], document["diagnosis"]["kind"]) == (3, "unbuildable"), document
    shrunk = onnx.load(tmp_path / "model.shrunk.onnx")
    onnx.checker.check_model(shrunk, full_check=True)
    assert {"Conv", "Add"} <= {n.op_type for n in shrunk.graph.node} and len(shrunk.graph.node) <= 4
    data = np.load(tmp_path / "model.shrunk.npz")
    assert set(data) == {info.name for info in shrunk.graph.input} and data["c"].shape == (1, 2, 16)
    command = (tmp_path / "model.shrunk.txt").read_text().splitlines()[3]
    if (tools := Path(sys.executable).parent).joinpath("polygraphy").exists():
        environment = {**os.environ, "PATH": f"{tools}{os.pathsep}{os.environ['PATH']}"}
        result = subprocess.run(
            command, shell=True, cwd=tmp_path, env=environment, stdout=-1, stderr=-2
        )
        assert result.returncode and b"nbdims_bias" in result.stdout


def test_a_planted_fault_is_named(tmp_path, level):
    model = deep_model(1)
    other = save(with_fault(model, 12), tmp_path, "other.onnx")
    document = diagnose(save(model, tmp_path), other, require=level)
    assert (document["exit_status"], document["diagnosis"]["node"]) == (1, "make_error0"), document
    assert document["diagnosis"]["builds"] == (2 if level == "engine" else 0)


def test_a_sound_model_has_no_diagnosis(tmp_path, level):
    document = diagnose(save("(float[4] x) => (float[4] y) { y = Neg(x) }", tmp_path))
    assert (document["passed"], document["level"], document["diagnosis"]) == (True, level, None)


@pytest.mark.builds
def test_a_refusal_that_names_its_node_needs_no_search(tmp_path):
    model = """<ir_version: 8, opset_import: ["" : 17, "my" : 1]>
        model (float[4] x) => (float[4] y) { y = my.Unknown(x) }"""
    found = diagnose(save(model, tmp_path), require="build")["diagnosis"]
    assert (found["kind"], found["node"]) == ("refused", "Unknown_y")


def test_a_crash_in_a_trial_is_a_result(tmp_path):
    with closing(Budget(tmp_path, max_builds=1, seconds=0)) as budget:
        with pytest.raises(ConversionError, match=r"crashed \(Aborted\)"):
            budget.call(os.abort)
        assert budget.call(abs, -2) == 2 and budget.remains()
        with pytest.raises(ConversionError):
            budget.call(build_piece)
        assert not budget.remains()


def test_a_failure_is_known_by_its_words():
    message = "No implementation for {{ForeignNode[{}]}} of size {}: {} failed"
    first = signature(message.format("/enc/a...b", 12, "alpha"))
    assert first == signature(message.format("/dec/c", 3, "alpha"))
    assert first != signature(message.format("/enc/a...b", 12, "beta"))


def test_a_failed_convert_points_to_a_command_that_names_the_faulty_rewrite(tmp_path):
    (module := tmp_path / "my rules.py").write_text(WRONG_REWRITE)
    model = save("(float[n] x) => (float[n] y) { a = Neg(x) b = Softsign(a) y = Exp(b) }", tmp_path)
    failed = cli("convert", model, "--dim", "n=9", "--plugins", module)
    assert failed.returncode == 1, failed.stderr
    hint = next(line for line in failed.stdout.splitlines() if "trtgraft diagnose" in line)
    result = cli(*shlex.split(hint.partition("run: trtgraft ")[2]))
    assert result.returncode == 1 and "external: by a --plugins module" in result.stdout
    assert result.stdout.splitlines()[-1].endswith("Softsign 'Softsign_b' is at fault")


def test_no_node_is_blamed_for_a_reference_of_the_users_own(tmp_path):
    model = save("(float[2] x) => (float[2] y) { a = Neg(x) y = Abs(a) }", tmp_path)
    report = diagnose(model, inputs={"x": [1.0, 2.0]}, expected={"y": [1.0, 3.0]})
    assert (report["exit_status"], report["diagnosis"]) == (1, None)
    assert "the model itself" in report["summary"]
    assert "--against" in cli("diagnose", model, "--reference", model).stderr


@pytest.mark.builds
def test_another_version_gets_the_same_fixed_inputs(tmp_path):
    text = "(float[4] x, float gain) => (float[4] y) { y = Mul(x, gain) }"
    other = save(text, tmp_path, "other.onnx")
    result = cli("diagnose", save(text, tmp_path), "--against", other, "--fix", "gain=2")
    assert result.returncode == 0 and "no fault found" in result.stdout
