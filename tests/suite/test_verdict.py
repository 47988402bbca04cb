from dataclasses import replace

import pytest

from tests.reports import model_report, suite_report
from trtgraft.core.errors import InputError
from trtgraft.report.json import to_json
from trtgraft.suite.baseline import Baseline
from trtgraft.suite.run import visible_gpus
from trtgraft.suite.verdict import conclude, merge_shards, shard_slice


def saved(folder, *reports):
    paths = [folder / f"{number}.json" for number in range(len(reports))]
    for path, report in zip(paths, reports, strict=True):
        path.write_text(to_json(report))
    return paths


def against(folder, old, new, margins=(100, 20)):
    Baseline.read(saved(folder, suite_report(old))[0], [old.name], *margins).judge(new)
    return new


def test_a_suite_is_as_weak_as_its_weakest_model():
    suite = suite_report(model_report("a"), model_report("b", level="build"))
    assert (suite.passed, suite.level, suite.exit_status) == (True, "build", 0)
    unsure = model_report("c", verdict="inconclusive")
    assert suite_report(model_report("a"), unsure).exit_status == 5
    assert suite_report(unsure, model_report("d", error=1)).exit_status == 1
    assert suite_report(roster=["a"]).passed is None


def test_shards_share_out_every_model_once():
    shares = [list(range(7))[shard_slice(f"{i}/3")] for i in (1, 2, 3)]
    assert shares == [[0, 3, 6], [1, 4], [2, 5]]
    for text in ("0/3", "4/3", "1", "a/b"):
        with pytest.raises(InputError, match="from 1 to N"):
            shard_slice(text)


def test_shards_merge_and_a_missing_one_is_red(tmp_path):
    a, b, c = map(model_report, "abc")
    shards = [suite_report(*models, roster=[*"abc"]) for models in ((b,), (a, c))]
    first, second, other = saved(tmp_path, *shards, suite_report(a))
    conclude(whole := merge_shards([first, second]))
    assert whole == suite_report(a, b, c)
    conclude(part := merge_shards([second]))
    assert (part.passed, part.exit_status, part.models[1].outcome) == (False, 2, "error")
    with pytest.raises(InputError, match="repeats the model 'b'"):
        merge_shards([first, second, first])
    with pytest.raises(InputError, match="different models"):
        merge_shards([first, other])


@pytest.mark.parametrize(
    ("old", "new", "status"),
    [
        ({"error": 1e-5}, {"error": 1.9e-5}, 0),
        ({"error": 1e-5}, {"error": 2.1e-5}, 1),
        ({"error": 0.0}, {"error": 9e-7}, 0),
        ({"error": 0.0}, {"error": 2e-6}, 1),
        ({"ms": 1.0}, {"ms": 1.19}, 0),
        ({"ms": 1.0}, {"ms": 1.21}, 1),
        ({"ms": 0.01}, {"ms": 0.019}, 0),
    ],
)
def test_a_regression_past_the_margin_fails(tmp_path, old, new, status):
    report = against(tmp_path, model_report(**old), model_report(**new))
    assert (report.exit_status, report.passed) == (status, not status)
    assert bool(report.regressions) == ("against the baseline" in report.summary) == bool(status)
    assert not report.warnings


def test_the_margins_are_the_users(tmp_path):
    old, new = model_report(error=1e-5, ms=1.0), model_report(error=1.2e-5, ms=1.1)
    assert len(against(tmp_path, old, new, (10, 5)).regressions) == 5


@pytest.mark.parametrize(
    ("new", "warning"),
    [
        (replace(model_report(ms=9.0), gpu="B"), "the baseline's is for A"),
        (model_report(), "only one of the two runs"),
        (model_report(level="build"), "this run did not"),
        (model_report("other"), "lacks this model"),
    ],
)
def test_what_cannot_be_compared_is_said(tmp_path, new, warning):
    report = against(tmp_path, model_report(ms=1.0), new)
    assert report.passed and warning in " ".join(report.warnings)


def edited(report, outputs=None, **changes):
    """Return the report with these changes to every check, and `outputs` to every result."""
    checks = [
        replace(c, outputs=tuple(replace(r, **outputs or {}) for r in c.outputs), **changes)
        for c in report.checks
    ]
    return replace(report, checks=checks)


def test_a_baseline_that_matches_nothing_is_no_evidence(tmp_path):
    old = model_report()
    for new in (model_report(output="z"), edited(old, case="renamed"), edited(old, shapes={})):
        report = against(tmp_path, old, new)
        assert (report.exit_status, report.passed) == (5, False)
        assert "none of its cases matches" in report.summary


def test_generated_cases_do_not_stand_for_renamed_samples(tmp_path):
    def with_sample(name):
        made = edited(model_report(), generated=True)
        return replace(made, checks=made.checks + edited(made, case=name, generated=False).checks)

    assert against(tmp_path, with_sample("a.npy"), with_sample("a.npy")).exit_status == 0
    assert against(tmp_path, with_sample("a.npy"), with_sample("b.npy")).exit_status == 5


@pytest.mark.parametrize(("was", "status"), [(1e-4, 1), (1e-3, 0), (None, 0)])
def test_a_channels_error_is_compared_where_the_baseline_has_it(tmp_path, was, status):
    old, new = (edited(model_report(), {"channel_error": error}) for error in (was, 1e-3))
    assert against(tmp_path, old, new).exit_status == status


def test_a_model_that_left_the_suite_is_named_and_may_have_been_renamed(tmp_path):
    [path] = saved(tmp_path, suite_report(model_report("a"), model_report("b")))
    baseline = Baseline.read(path, ["a", "c"], 100, 20)
    assert baseline.warnings == ["The baseline's model 'b' has left the suite."]
    for name, status in (("a", 0), ("c", 5)):
        baseline.judge(report := model_report(name))
        assert report.exit_status == status


def test_a_suite_shows_weak_evidence():
    suite = suite_report(model_report("a"), edited(model_report("b"), {"weak": True}))
    assert suite.passed and suite.summary.endswith("weak evidence for y of b")


def test_a_baseline_of_another_suite_is_refused(tmp_path):
    with pytest.raises(InputError, match="none of this suite's models"):
        Baseline.read(saved(tmp_path, suite_report(model_report()))[0], ["other"], 1, 1)


@pytest.mark.parametrize(
    ("listed", "gpus"), [("2, 0", ["2", "0"]), ("3", [None]), ("", [None]), ("0,1,-1,2", [*"01"])]
)
def test_only_the_visible_gpus_are_used(monkeypatch, listed, gpus):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", listed)
    assert visible_gpus() == gpus
