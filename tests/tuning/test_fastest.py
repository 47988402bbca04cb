"""The search of `tune`. Without a GPU, engines are really built, but their times are given."""

import json
import sqlite3
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np
import pytest

import trtgraft
from tests.rewrites.optimise.test_attention import GROUPED
from tests.rewrites.precision.halves import EmulatedDevice
from tests.support import bench_for, cli, parse, request_for, save, workload_for
from trtgraft.commands.tune import _search
from trtgraft.compiler.evaluate import evaluate
from trtgraft.compiler.race import gpu_turn
from trtgraft.compiler.workload import Workload
from trtgraft.core.options import Options
from trtgraft.core.recipe import ACCUMULATE_IN_FP32
from trtgraft.core.report import Report
from trtgraft.core.speed import Contender, LoadTimes
from trtgraft.report.html import to_html
from trtgraft.rewrites.passes import FOR_SPEED
from trtgraft.tuning.fastest import search_fastest, timed_cases, unchecked_start
from trtgraft.tuning.sums import ACCUMULATION_NOTICE
from trtgraft.tuning.switches import with_passes_switched
from trtgraft.validate.emulate import emulated
from trtgraft.validate.oracle import Oracle

DIMS = "b=1:2:2,s=1:2:2,t=4:8:8"
USUAL = "fixed shapes, group_query_heads"
DOUBLE = "(float[n] x) => (float[n] y) { y = Add(x, x) }"


@dataclass
class TimedDevice(EmulatedDevice):
    """Fixed shapes halve the time, and grouped heads save a fifth. One pass may ruin an engine."""

    ruinous: str = ""
    spared_batch: int = 0
    saving: float = 0.8
    tf32_ms: float = 2.0

    def load(self, artifact, toolchain, kernels):
        parsed = artifact.plan.with_suffix(".onnx")
        if not parsed.exists():
            parsed.write_bytes(self.parsed(artifact).SerializeToString())
        model = type(self.parsed(artifact)).FromString(parsed.read_bytes())
        run = Oracle(emulated(model)[0], parsed.parent).run
        is_ruined = self.ruinous in artifact.manifest.recipe.enabled

        def answer(feeds):
            gain = np.float32(2 if is_ruined and len(feeds["q"]) != self.spared_batch else 1)
            return {name: y * gain for name, y in run(feeds).items()}

        return answer

    def race(self, artifacts, toolchain, shares):
        def ms(manifest):
            saving = self.saving if "group_query_heads" in manifest.recipe.enabled else 1
            is_half = manifest.precision == "fp16"
            return saving / len(manifest.profiles) * (1 if is_half else self.tf32_ms)

        return [LoadTimes((ms(each.manifest), 1.02 * ms(each.manifest))) for each in artifacts]


def searched(folder, device, seconds=0, start=evaluate, **times):
    workload, recipe, _ = request_for(GROUPED, folder, dims=DIMS, precision="fp16")
    bench = bench_for(workload, recipe, "build", device=device)
    first = start(workload, recipe, bench)
    outcome = search_fastest(workload, first, bench, True, seconds, **times)
    return outcome.best, {each.change: each for each in outcome.contenders}


@pytest.mark.builds
def test_only_changes_that_win_are_kept(tmp_path):
    best, rows = searched(tmp_path, TimedDevice())
    assert best.verdict == "passed" and best.recipe.enabled == ("group_query_heads",)
    assert {check.profile for check in best.at("engine")} == {0, 1}
    assert {change: row.outcome for change, row in rows.items()} == {
        "stock TensorRT": "for comparison",
        "fp16": "passed",
        USUAL: "faster, and passed",
        "fuse_attention": "within the noise",
        "no group_query_heads": "slower",
        "no fixed shapes": "slower",
    }


@pytest.mark.builds
def test_a_change_that_gains_nothing_is_dropped_again(tmp_path):
    best, rows = searched(tmp_path, TimedDevice(saving=1))
    assert best.has_passed and best.recipe.fixed_shapes and not best.recipe.enabled
    assert rows[USUAL].outcome == "faster" and rows["no group_query_heads"].chosen


@pytest.mark.builds
def test_a_change_that_is_wrong_takes_no_other_with_it(tmp_path):
    best, rows = searched(tmp_path, TimedDevice(ruinous="group_query_heads"))
    assert best.verdict == "passed" and not best.recipe.enabled and rows["fixed shapes"].chosen
    assert "wrong" in rows[USUAL].outcome and rows[USUAL].error > 0.9


@pytest.mark.builds
def test_a_winner_that_is_wrong_at_another_size_gives_way_to_the_one_before(tmp_path):
    best, rows = searched(tmp_path, TimedDevice(ruinous="group_query_heads", spared_batch=2))
    assert best.verdict == "passed" and not best.recipe.enabled
    assert rows[USUAL].outcome.startswith("faster, but it did not pass: 'y' on 'min'")


@pytest.mark.builds
def test_a_search_with_no_time_keeps_the_engine_that_passed(tmp_path):
    best, rows = searched(tmp_path, TimedDevice(), seconds=1e-9)
    assert best.verdict == "passed" and rows["fp16"].chosen
    assert "out of time" in rows["further changes"].outcome


@pytest.mark.builds
def test_a_slow_search_still_adds_changes_but_tries_to_drop_none(tmp_path):
    best, rows = searched(tmp_path, TimedDevice(), seconds_to_drop=1e-9)
    assert best.has_passed and rows[USUAL].chosen
    assert [*rows][2:] == [USUAL, "fuse_attention", "further changes"]


@pytest.mark.builds
def test_tf32_is_tried_where_stock_is_not_far_behind(tmp_path):
    best, rows = searched(tmp_path, TimedDevice(tf32_ms=0.9))
    assert rows["tf32"].chosen and best.recipe.precision == "tf32"


@pytest.mark.builds
@pytest.mark.parametrize("seconds", [0, 1e-9], ids=["replaced", "kept"])
def test_the_winner_of_an_unchecked_start_is_checked_in_full(seconds, tmp_path):
    best, rows = searched(tmp_path, TimedDevice(), seconds, unchecked_start)
    assert best.has_passed and len(best.at("engine")) > 3
    assert rows["fp16"].outcome == ("the start, and passed" if seconds else "the start")


@pytest.mark.builds
def test_with_no_precision_the_search_starts_from_fp16_and_holds_inputs_out(tmp_path):
    workload, recipe, _ = request_for(GROUPED, tmp_path, dims=DIMS, precision="auto")
    bench = bench_for(workload, recipe, "build", device=TimedDevice())
    best = _search(workload, recipe, bench, Options(timeout=0)).best
    assert best.has_passed and best.recipe.precision == "fp16" and best.recipe.fixed_shapes
    assert {check.profile for check in best.checks if check.held_out} == {0, 1}


@pytest.mark.builds
def test_no_search_starts_from_an_engine_that_is_wrong_where_it_is_timed(tmp_path):
    workload, recipe, _ = request_for(GROUPED, tmp_path, dims=DIMS, precision="fp16")
    bench = bench_for(workload, recipe, "build", device=TimedDevice(ruinous="scale_queries"))
    assert unchecked_start(workload, replace(recipe, enabled=("scale_queries",)), bench) is None


@pytest.mark.parametrize(("kept", "inherits"), [("Where", False), ("Expand", False), ((), True)])
def test_types_are_inherited_unless_a_pass_replaces_an_fp32_node(kept, inherits, tmp_path):
    options = {"dims": DIMS, "precision": "fp16", "keep_fp32": kept, "half_io": True}
    workload, recipe, _ = request_for(GROUPED.replace("-1e30", "-9"), tmp_path, **options)
    leader = evaluate(workload, recipe, bench := bench_for(workload, recipe))
    [step] = (each for each in FOR_SPEED if each.name == "group_query_heads")
    switched = with_passes_switched(workload, leader, [step], bench)
    assert (switched.choice is not None) == inherits
    assert evaluate(workload, switched, bench).has_passed


def test_a_fixed_profile_runs_the_reference_on_no_input_twice(tmp_path, monkeypatch):
    workload = workload_for(DOUBLE, tmp_path, dims="n=1:4:9", precision="auto")
    oracle, seen = workload.loaded_reference.oracle, []
    run = oracle.run
    monkeypatch.setattr(
        oracle, "run", lambda feeds: seen.append(feeds["x"].tobytes()) or run(feeds)
    )
    own, wider = workload.cases, workload.with_fixed([{"x": (4,)}]).cases
    assert len(wider) > len(seen) >= len(own) and len(seen) == len({*seen})


def test_one_process_times_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setenv("TRTGRAFT_KERNEL_CACHE", str(tmp_path))
    with closing(sqlite3.connect(tmp_path / "timing.lock", 0)) as other:
        with gpu_turn(), pytest.raises(sqlite3.OperationalError, match="locked"):
            other.execute("BEGIN EXCLUSIVE")
        other.execute("BEGIN EXCLUSIVE")


def test_a_gain_within_the_noise_of_either_engine_is_none():
    steady, shaky = LoadTimes((1.0, 1.0, 1.0)), LoadTimes((0.85, 0.95, 1.0))
    assert LoadTimes((0.95, 0.95, 0.95)).beats(steady)
    assert not shaky.beats(steady) and not LoadTimes((0.995,) * 3).beats(steady)
    assert not LoadTimes((0.9,) * 3).beats(shaky)


def test_only_a_wide_gap_over_two_loads_ends_a_race_early():
    assert LoadTimes((1.0, 1.05)).is_far_from(LoadTimes((1.2, 1.3)))
    assert LoadTimes((1.2, 1.3)).is_far_from(LoadTimes((1.0, 1.05)))
    assert not LoadTimes((1.0, 1.15)).is_far_from(LoadTimes((1.2, 1.3)))
    assert not LoadTimes((1.0,)).is_far_from(LoadTimes((2.0,)))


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


@dataclass
class RoundingDevice(TimedDevice):
    """Sums in FP16 miss the limit, but not on the shapes that are timed."""

    def load(self, artifact, toolchain, kernels):
        run, recipe = super().load(artifact, toolchain, kernels), artifact.manifest.recipe
        is_exact = ACCUMULATE_IN_FP32 in recipe.enabled and "fuse_attention" not in recipe.enabled

        def answer(feeds):
            gain = np.float32(1 if is_exact or len(feeds["q"]) == 2 else 0.96)
            return {name: y * gain for name, y in run(feeds).items()}

        return answer


@pytest.mark.builds
def test_the_search_starts_again_with_sums_in_fp32_and_says_so(tmp_path):
    workload, recipe, _ = request_for(GROUPED, tmp_path, dims=DIMS, precision="fp16")
    bench = bench_for(workload, recipe, "build", device=RoundingDevice())
    outcome = _search(workload, recipe, bench, Options())
    assert outcome.best.has_passed and ACCUMULATION_NOTICE in outcome.best.warnings
    assert {ACCUMULATE_IN_FP32, "group_query_heads"} <= {*outcome.best.recipe.enabled}
    assert not [row for row in outcome.contenders if "fuse_attention" in row.change]
