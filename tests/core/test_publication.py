"""An engine and its manifest are two files, and a kill may come between any two steps."""

import errno
import os
import shutil
from dataclasses import replace
from itertools import count
from pathlib import Path

import pytest

from trtgraft.core.errors import InputError
from trtgraft.core.files import sha256_of
from trtgraft.core.manifest import Manifest, manifest_path, publish_engine, read_manifest
from trtgraft.core.target import RTX, Target

BLANK = Manifest(
    "0.1.0", "", "", Target(RTX, "1.6"), "tf32", None, False, (), (), ({},), (), {}, (), False
)


def moments_of_publishing(label, plan, monkeypatch):
    """The plan, in a copy of its folder as a kill before or after each rename would leave it."""
    (source := plan.parent.with_name("source")).write_text(label)
    copies, rename = [], Path.replace

    def photograph():
        folders = (plan.parent.with_name(f"{label}{number}") for number in count())
        copies.append(shutil.copytree(plan.parent, next(f for f in folders if not f.exists())))

    def watched(draft, target):
        photograph()
        rename(draft, target)
        photograph()

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", watched)
        publish_engine(
            source, replace(BLANK, model_sha256=label, plan_sha256=sha256_of(source)), plan
        )
    return [copy / plan.name for copy in copies]


def test_a_kill_at_any_moment_leaves_a_pair_that_loads(tmp_path, monkeypatch):
    (tmp_path / "out").mkdir()
    moments_of_publishing("old", plan := tmp_path / "out" / "a.engine", monkeypatch)
    moments = moments_of_publishing("new", plan, monkeypatch)
    assert {moment.read_text() for moment in moments} == {"old", "new"}
    for moment in moments:
        assert read_manifest(moment).model_sha256 == moment.read_text()


def test_a_damaged_plan_does_not_match_its_manifest(tmp_path, monkeypatch):
    (tmp_path / "out").mkdir()
    moments_of_publishing("whole", plan := tmp_path / "out" / "a.engine", monkeypatch)
    plan.write_text("who")
    with pytest.raises(InputError, match="damaged or was replaced"):
        read_manifest(plan)


def test_a_disk_that_fills_at_the_last_moment_leaves_only_the_old_pair(tmp_path, monkeypatch):
    (tmp_path / "out").mkdir()
    moments_of_publishing("old", plan := tmp_path / "out" / "a.engine", monkeypatch)

    def fsync(descriptor):
        if os.fstat(descriptor).st_size == len("the new plan"):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(InputError, match="Free some space"):
        moments_of_publishing("the new plan", plan, monkeypatch)
    assert sorted(plan.parent.iterdir()) == [plan, manifest_path(plan)]
    assert read_manifest(plan).model_sha256 == "old"


def test_so_does_a_second_kill_after_the_first(tmp_path, monkeypatch):
    (tmp_path / "out").mkdir()
    moments_of_publishing("old", plan := tmp_path / "out" / "a.engine", monkeypatch)
    for survivor in moments_of_publishing("new", plan, monkeypatch):
        for moment in moments_of_publishing("newer", survivor, monkeypatch):
            assert read_manifest(moment).model_sha256 == moment.read_text()
