"""With no GPU, `validate` may speak only of the graph that the engine was built from."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from tests.commands.test_diagnose import WRONG_REWRITE
from tests.support import save
from trtgraft.commands import do
from trtgraft.core.errors import BoundError, InputError, MachineError
from trtgraft.core.job import Job
from trtgraft.core.manifest import manifest_path, read_manifest
from trtgraft.core.options import Options
from trtgraft.core.report import Report

pytestmark = [pytest.mark.builds, pytest.mark.no_gpu]

SOFTSIGN = "(float[n] x) => (float[n] y) { y = Softsign(x) }"
COUNTING = """(float[2] x) => (int64[m] y) <int64 zero = {0}, int64 one = {1}> {
    size = Abs(x) total = ReduceSum<keepdims = 0>(size) n = Cast<to = 7>(total)
    y = Range(zero, n, one) }"""


def run(command, model, folder, **options):
    plan, report = folder / "m.engine", Report(command, "m")
    where = {"output" if command == "convert" else "engine": plan}
    job = Job(command, Options.parse({"require": "build", **options}), save(model, folder), **where)
    do(job, Path(tempfile.mkdtemp(dir=folder)), report)
    return report


def test_the_engines_own_bound_applies(tmp_path):
    run("convert", COUNTING, tmp_path, bound=8)
    assert run("validate", COUNTING, tmp_path, inputs={"x": np.array([3, 4])}).passed
    with pytest.raises(BoundError):
        run("validate", COUNTING, tmp_path, inputs={"x": np.array([30, 4])})


def test_shapes_must_lie_within_the_profile(tmp_path):
    run("convert", SOFTSIGN, tmp_path, dims="n=1:2:4")
    assert run("validate", SOFTSIGN, tmp_path, dims="n=3").checks[0].shapes == {"x": (3,)}
    with pytest.raises(InputError, match="outside the engine's range"):
        run("validate", SOFTSIGN, tmp_path, dims="n=2:4:5")


def test_an_engine_of_a_wrong_rewrite_never_passes(tmp_path):
    (rules := tmp_path / "rules.py").write_text(WRONG_REWRITE)
    (mended := tmp_path / "mended.py").write_text("")
    run("convert", SOFTSIGN, tmp_path, dims="n=9", plugins=rules, require=None, validate=False)
    assert run("validate", SOFTSIGN, tmp_path, plugins=rules).exit_status == 1
    with pytest.raises(InputError, match="Name them again"):
        run("validate", SOFTSIGN, tmp_path)
    with pytest.raises(MachineError, match="no longer gives the graph that was built"):
        run("validate", SOFTSIGN, tmp_path, plugins=mended)


def test_a_random_node_that_is_left_is_recorded(tmp_path):
    model = "(float[4] x) => (float[4] y) { y = RandomUniformLike(x) }"
    report = run("convert", model, tmp_path, disable="lower_random")
    assert read_manifest(tmp_path / "m.engine").random == "stock"
    assert any("fill layer" in warning for warning in report.warnings)


def test_an_engine_that_failed_on_a_gpu_stays_failed_without_one(tmp_path):
    run("convert", SOFTSIGN, tmp_path, dims="n=9")
    manifest = read_manifest(plan := tmp_path / "m.engine")
    assert (manifest.verdict, manifest.level) == ("passed", "build")
    manifest_path(plan).write_text(replace(manifest, verdict="failed", level="engine").to_json())
    assert run("validate", SOFTSIGN, tmp_path).exit_status == 1


def test_an_inconclusive_engine_replaces_one_that_passed_only_if_forced(tmp_path):
    unknowable = "(float[4] x) => (float[4] y) { a = Abs(x) b = Neg(a) y = Log(b) }"
    plan = tmp_path / "m.engine"
    run("convert", SOFTSIGN, tmp_path, dims="n=9")
    report = run("convert", unknowable, tmp_path)
    assert (report.exit_status, report.written) == (5, []) and "passed before" in report.summary
    assert read_manifest(plan).verdict == "passed"
    run("convert", unknowable, tmp_path, keep_failed=True)
    assert read_manifest(plan).verdict == "inconclusive"
    assert run("convert", unknowable, tmp_path).written


def test_a_pass_recalls_that_the_conversion_failed(tmp_path):
    sample = {"inputs": {"x": np.ones(2)}, "expected": {"y": np.ones(2)}}
    assert run("convert", SOFTSIGN, tmp_path, keep_failed=True, **sample).exit_status == 1
    assert "verdict was `failed`" in run("validate", SOFTSIGN, tmp_path).warnings[-1]
