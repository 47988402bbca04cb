"""The search of `tune`. Without a GPU, engines are really built, but their times are given."""

import json
from dataclasses import dataclass

import numpy as np
import pytest

import trtgraft
from tests.rewrites.optimise.test_attention import GROUPED
from tests.rewrites.precision.halves import EmulatedDevice
from tests.support import bench_for, cli, parse, request_for, save, workload_for
from trtgraft.compiler.evaluate import evaluate
from trtgraft.compiler.workload import Workload
from trtgraft.core.report import Report
from trtgraft.core.speed import Contender, LoadTimes
from trtgraft.report.html import to_html
from trtgraft.tuning.fastest import search_fastest, timed_cases
from trtgraft.validate.emulate import emulated
from trtgraft.validate.oracle import Oracle

DIMS = "b=1:2:2,s=1:2:2,t=4:8:8"
DOUBLE = "(float[n] x) => (float[n] y) { y = Add(x, x) }"


@dataclass
class TimedDevice(EmulatedDevice):
    """Fixed shapes halve the time, and grouped heads save a fifth. One pass may ruin an engine."""

    ruinous: str = ""

    def load(self, artifact, toolchain, kernels):
        parsed = artifact.plan.with_suffix(".onnx")
        if not parsed.exists():
            parsed.write_bytes(self.parsed(artifact).SerializeToString())
        model = type(self.parsed(artifact)).FromString(parsed.read_bytes())
        run = Oracle(emulated(model)[0], parsed.parent).run
        gain = np.float32(2 if self.ruinous in artifact.manifest.recipe.enabled else 1)
        return lambda feeds: {name: y * gain for name, y in run(feeds).items()}

    def race(self, artifacts, toolchain, shares):
        def ms(manifest):
            saving = 0.8 if "group_query_heads" in manifest.recipe.enabled else 1
            return saving / len(manifest.profiles) * (1 if manifest.precision == "fp16" else 2)

        return [LoadTimes((ms(each.manifest), 1.02 * ms(each.manifest))) for each in artifacts]


def searched(folder, device, seconds=0):
    workload, recipe, _ = request_for(GROUPED, folder, dims=DIMS, precision="fp16")
    bench = bench_for(workload, recipe, "build", device=device)
    outcome = search_fastest(workload, evaluate(workload, recipe, bench), bench, True, seconds)
    return outcome.best, {each.change: each for each in outcome.contenders}


@pytest.mark.builds
def test_only_changes_that_win_are_kept(tmp_path):
    best, rows = searched(tmp_path, TimedDevice())
    assert best.verdict == "passed" and best.recipe.enabled == ("group_query_heads",)
    assert {check.profile for check in best.at("engine")} == {0, 1}
    assert {change: row.outcome for change, row in rows.items()} == {
        "stock TensorRT": "for comparison",
        "fp16": "passed",
        "tf32": "slower",
        "fixed shapes": "faster",
        "group_query_heads": "faster, and passed",
        "fuse_attention": "within the noise",
    }


@pytest.mark.builds
def test_a_winner_that_is_wrong_gives_way_to_the_one_before(tmp_path):
    best, rows = searched(tmp_path, TimedDevice(ruinous="group_query_heads"))
    assert best.verdict == "passed" and not best.recipe.enabled and rows["fixed shapes"].chosen
    assert "did not pass" in rows["group_query_heads"].outcome
    assert rows["group_query_heads"].error > 0.9


@pytest.mark.builds
def test_a_search_with_no_time_keeps_the_engine_that_passed(tmp_path):
    best, rows = searched(tmp_path, TimedDevice(), seconds=1e-3)
    assert best.verdict == "passed" and rows["fp16"].chosen
    assert "out of time" in rows["fixed shapes"].outcome


def test_a_gain_within_the_noise_of_either_engine_is_none():
    steady, shaky = LoadTimes((1.0, 1.0, 1.0)), LoadTimes((0.85, 0.95, 1.0))
    assert LoadTimes((0.95, 0.95, 0.95)).beats(steady)
    assert not shaky.beats(steady) and not LoadTimes((0.995,) * 3).beats(steady)
    assert not LoadTimes((0.9,) * 3).beats(shaky)


def test_the_samples_sizes_are_timed_by_their_shares(tmp_path):
    def shares(workload: Workload):
        return {len(case.feeds["x"]): share for case, share in timed_cases(workload).items()}

    samples = [{"x": np.full(n, index + 1.0)} for index, n in enumerate((3, 5, 3, 3))]
    assert shares(workload_for(DOUBLE, tmp_path, inputs=samples)) == {3: 0.75, 5: 0.25}
    assert shares(workload_for(DOUBLE, tmp_path, dims="n=1:4:9")) == {4: 1.0}


def test_the_page_plots_each_measured_candidate_as_text():
    rows = [Contender("stock", "", 2.0, 0.01, 0.0), Contender("<b>", "", 1.0, 0.01, 1e-3, True)]
    page = to_html(Report("tune", "m.onnx", contenders=[*rows, Contender("broken", "failed")]))
    assert page.count("<circle") == 2 and 'class="chosen"' in page and "<b>" not in page


@pytest.mark.no_gpu
def test_tune_says_that_it_needs_a_gpu(tmp_path):
    done = cli("tune", save(DOUBLE, tmp_path), "--dim", "n=4")
    assert done.returncode == 4 and "needs an NVIDIA GPU" in done.stderr


@pytest.mark.gpu
def test_tune_writes_its_winner_and_a_replay_builds_it_again(tmp_path):
    model, first, again = parse(GROUPED), tmp_path / "a.engine", tmp_path / "b.engine"
    report = trtgraft.tune(model, first, dims="b=1:4:4,s=1,t=511:512:512")
    assert report.passed and "as fast as stock" in report.summary
    assert any(check.held_out for check in report.checks)
    assert all(row.ms and row.error < 0.05 for row in report.contenders), report.contenders
    replayed = trtgraft.tune(model, again, replay=first)
    manifests = [json.loads(p.with_suffix(".engine.json").read_text()) for p in (first, again)]
    assert replayed.passed and not replayed.contenders
    assert all(manifests[0][key] == manifests[1][key] for key in ("graph_sha256", "profiles"))
