import json

import numpy as np
import onnx
import pytest

import trtgraft
from tests.support import cli, parse, request_for, save, workload_for
from trtgraft.core.errors import InputError
from trtgraft.core.profile_sets import best_profile
from trtgraft.core.shapes import ShapeRange

MODEL = "(float[batch,seq] x) => (float[batch,seq] y) { y = LeakyRelu<alpha = 0.1>(x) }"
SMALL, LARGE = "batch=1:2:4,seq=8", "batch=16:32:64,seq=8:16:32"


def ranges(folder, **options):
    return [str(profile["x"]) for profile in workload_for(MODEL, folder, **options).profiles]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"profiles": [SMALL, LARGE]}, ["1x8 : 2x8 : 4x8", "16x8 : 32x16 : 64x32"]),
        ({"profiles": {"batch": 2, "seq": (1, 2, 3)}}, ["2x1 : 2x2 : 2x3"]),
        ({"profiles": [SMALL, SMALL]}, ["1x8 : 2x8 : 4x8"]),
        ({"dims": "seq=8", "profiles": ["batch=1", "batch=4"]}, ["1x8", "4x8"]),
        ({"dims": SMALL, "profiles": ["batch=3"]}, ["1x8 : 2x8 : 4x8", "3x8"]),
        (
            {"min_shapes": "x:1x8", "max_shapes": "x:4x9", "profiles": ["batch=3"]},
            ["1x8 : 4x9 : 4x9", "3x8 : 3x9 : 3x9"],
        ),
        ({"inputs": {"x": np.ones((4, 5))}, "profiles": ["batch=1", "batch=4"]}, ["1x5", "4x5"]),
    ],
)
def test_the_other_flags_and_the_samples_give_what_a_profile_leaves_open(
    options, expected, tmp_path
):
    assert ranges(tmp_path, **options) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"profiles": ["bach=1,seq=2"]}, "no input has a dimension named 'bach'"),
        ({"profiles": ["batch=4:2:1,seq=2"]}, "--profile batch=4:2:1"),
        ({"profiles": [""]}, "names no dimension"),
        ({"profiles": ["batch=1"]}, "No range is given"),
        ({"profiles": [SMALL, LARGE], "inputs": {"x": np.ones((8, 8))}}, "No profile serves"),
    ],
)
def test_a_bad_profile_is_named(options, message, tmp_path):
    with pytest.raises(InputError, match=f"(?i){message}"):
        ranges(tmp_path, **options)


def test_the_nearest_opt_wins_and_then_the_narrowest_range():
    spans = [(1, 8, 64), (8, 8, 8), (16, 48, 64)]
    profiles = [{"x": ShapeRange(*((size,) for size in span))} for span in spans]
    chosen = [best_profile(profiles, {"x": (size,)}) for size in (1, 8, 9, 16, 40, 65)]
    assert chosen == [0, 1, 0, 0, 2, None]


def test_each_profile_gets_cases_of_its_own_made_from_any_sample(tmp_path):
    sample = {"x": np.full((2, 8), 7.0)}
    workload = workload_for(MODEL, tmp_path, profiles=[SMALL, LARGE], inputs=sample)
    shapes = {case.feeds["x"].shape for case in workload.cases}
    assert shapes >= {(1, 8), (2, 8), (3, 8), (4, 8), (16, 8), (32, 16), (64, 32)}
    assert all(best_profile(workload.profiles, {"x": shape}) is not None for shape in shapes)
    assert all((case.feeds["x"] >= 2).all() for case in workload.cases)
    assert len({case.name for case in workload.cases}) == len(workload.cases)
    assert "batch in profile 0: every size from 1 to 4" in workload.plan.coverage.lines


def test_the_manifest_lists_the_profiles_and_a_replay_keeps_them(level, tmp_path):
    model, plan, again = save(MODEL, tmp_path), tmp_path / "m.engine", tmp_path / "again.engine"
    flags = ("--profile", SMALL, "--profile", LARGE, "--require", level)
    done = cli("convert", model, "-o", plan, *flags)
    assert done.returncode == 0 and "profile 1: shapes of x" in done.stdout, done.stderr
    report = trtgraft.convert(model, again, replay=plan, require=level)
    first, second = (json.loads(p.with_suffix(".engine.json").read_text()) for p in (plan, again))
    assert [each["x"]["opt"] for each in first["profiles"]] == [[2, 8], [32, 16]]
    assert report.passed and first["profiles"] == second["profiles"]
    assert cli("validate", model, plan, "--require", level).returncode == 0
    gap = cli("validate", model, plan, "--require", level, "--dim", "batch=8,seq=8")
    assert gap.returncode == 2 and "outside" in gap.stderr


@pytest.mark.gpu
def test_every_profile_is_checked_and_the_runner_moves_between_them(tmp_path):
    plan, profiles = tmp_path / "m.engine", [SMALL, LARGE, "batch=2,seq=8"]
    report = trtgraft.convert(parse(MODEL), plan, profiles=profiles)
    checked = {(c.profile, c.shapes["x"]) for c in report.checks if c.level == "engine"}
    assert report.passed and checked >= {(0, (2, 8)), (1, (64, 32)), (2, (2, 8))}
    engine, rng = trtgraft.load(plan), np.random.default_rng(0)
    for shape in [(2, 8), (20, 9), (3, 8), (2, 8), (2, 8), (2, 8), (64, 32)] * 2:
        x = rng.normal(size=shape).astype(np.float32)
        np.testing.assert_allclose(engine.run({"x": x})["y"], np.where(x < 0, x / 10, x), 1e-6)
    with pytest.raises(trtgraft.Error, match="No profile serves"):
        engine.run({"x": np.ones((8, 8))})


@pytest.mark.builds
def test_a_size_that_peaks_in_one_profile_and_not_at_the_unions_corners(tmp_path):
    text = """(float[s] x, float[past] old, float[t] both) => (float[?] y) {
        whole = Shape(both)  before = Shape(old)  k = Sub(whole, before)  y, at = TopK(x, k) }"""
    profiles = ["s=1:8:5000,t=1:8:5000,past=0", "s=1,t=2:9:5000,past=1:8:4999"]
    trtgraft.convert(
        parse(text),
        tmp_path / "m.engine",
        profiles=profiles,
        validate=False,
        save_onnx=tmp_path / "r.onnx",
    )
    assert "TopK" not in [node.op_type for node in onnx.load(tmp_path / "r.onnx").graph.node]


@pytest.mark.builds
def test_a_replay_for_other_ranges_drops_the_fixed_shapes(tmp_path):
    trtgraft.convert(
        parse(MODEL),
        plan := tmp_path / "m.engine",
        profiles=[SMALL, "batch=3,seq=8"],
        validate=False,
    )
    manifest = json.loads((path := plan.with_suffix(".engine.json")).read_text())
    manifest["recipe"]["fixed_shapes"] = [{"x": [3, 8]}]
    path.write_text(json.dumps(manifest))
    assert request_for(MODEL, tmp_path, replay=path)[1].fixed_shapes == ({"x": (3, 8)},)
    assert request_for(MODEL, tmp_path, replay=path, dims=SMALL)[1].fixed_shapes == ()
