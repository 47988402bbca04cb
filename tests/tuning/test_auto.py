"""The search, with real builds and an emulation in the GPU's place."""

import numpy as np
import pytest

import trtgraft
from tests.rewrites.precision.halves import CANCELLING, EmulatedDevice, with_weights
from tests.support import bench_for, request_for
from trtgraft.commands.account import record, record_types
from trtgraft.core.files import sha256_of
from trtgraft.tuning import bisection
from trtgraft.tuning.auto import search_precision

PRODUCT = with_weights("(float[8,64] x) => (float[8,64] y) { y = MatMul(x, w) }", w=(64, 64))


def searched(model, folder, level, device, times=True, **options):
    workload, recipe, report = request_for(model, folder, precision="auto", **options)
    bench = bench_for(workload, recipe, level, device=device)
    outcome = search_precision(workload, recipe, bench, times)
    record_types(report, outcome)
    record(report, outcome.best)
    return report, outcome.best.artifact


def built(model, folder, device, **options):
    report, artifact = searched(model, folder, "build", device, **options)
    assert artifact.manifest.plan_sha256 == sha256_of(artifact.plan)
    assert artifact.manifest.precision == report.precision
    return report, artifact.manifest


def estimated(model, folder, **options):
    return searched(model, folder, "graph", None, **options)[0]


def moved_back(report):
    return {kept.node for kept in report.types.kept if kept.why.startswith("auto")}


@pytest.mark.builds
def test_it_moves_back_only_what_it_must(tmp_path):
    report, manifest = built(CANCELLING, tmp_path, EmulatedDevice())
    assert report.outcome == "passed" and report.precision == "fp16"
    assert moved_back(report) == {"lifting", "lowering"}
    assert manifest.recipe.choice.kept == report.types.kept
    assert [each.precision for each in report.types.trials[:2]] == ["fp16", "tf32"]
    assert report.types.speed_up == 2 and not report.types.estimated
    assert any(check.case.endswith("(unseen)") for check in report.checks)


@pytest.mark.builds
def test_it_ends_at_strict_fp32_with_that_environment(tmp_path):
    report, manifest = built(PRODUCT, tmp_path, EmulatedDevice(), rtol=1e-5)
    assert [each.precision for each in report.types.trials] == ["fp16", "fp16", "tf32", "fp32"]
    assert report.outcome == "passed" and manifest.recipe.choice is None
    assert manifest.environment == {"NVIDIA_TF32_OVERRIDE": "0"}


@pytest.mark.builds
def test_fp16_that_is_slower_loses(tmp_path):
    report, _ = built(PRODUCT, tmp_path, EmulatedDevice(half_ms=3))
    assert report.precision == "tf32" and "slower" in report.types.trials[0].outcome


def test_inputs_that_the_search_did_not_see_have_the_last_word(tmp_path):
    x = np.random.default_rng(0).normal(size=(8, 64))
    report = estimated(PRODUCT, tmp_path, inputs=[{"x": x}, {"x": x * 1e6}])
    assert report.precision == "tf32" and "unseen" in report.types.trials[0].outcome


@pytest.mark.parametrize("culprit", [0, 333, 999])
def test_one_node_in_a_thousand_is_found_within_the_builds(culprit):
    nodes, tried = [str(number) for number in range(1000)], []

    def error_of(group):
        return 1.0 if str(culprit) in group else 1e-4 * len(group) ** 0.5

    def moving(first, groups):
        moved = tuple(node for group in groups for node in group.nodes)
        return bisection.Candidate("fp16", moved, len(moved))

    def passes(candidate):
        tried.append(candidate)
        return candidate == bisection.TF32 or str(culprit) in candidate.choice

    ranked = bisection.rank(nodes, error_of)
    found = [*bisection.candidates(moving(None, []), passes, lambda first: ranked, moving)]
    assert found[0].choice == (str(culprit),) and found[-2:] == [bisection.TF32, bisection.STRICT]
    assert len(tried) < bisection.MOST_BUILDS


@pytest.mark.builds
@pytest.mark.no_gpu
def test_with_no_gpu_it_says_that_it_could_only_estimate(tmp_path):
    report = trtgraft.convert(CANCELLING, tmp_path / "x.engine", precision="auto")
    assert (report.passed, report.level, report.precision) == (True, "build", "fp16")
    assert moved_back(report) == {"lifting", "lowering"} and report.types.speed_up is None
    assert any("could only estimate" in warning for warning in report.warnings)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("model", "rtol"), [(CANCELLING, None), (PRODUCT, 1e-5)], ids=["mix", "strict"]
)
def test_on_the_gpu_it_passes_and_replays(tmp_path, model, rtol):
    plan = tmp_path / "x.engine"
    report = trtgraft.convert(model, plan, precision="auto", rtol=rtol)
    assert (report.passed, report.level) == (True, "engine"), report.types.trials
    assert report.types.speed_up and (rtol is None or report.precision == "fp32")
    again = trtgraft.convert(model, tmp_path / "y.engine", replay=plan, rtol=rtol, latency=False)
    assert again.passed and again.precision == report.precision
