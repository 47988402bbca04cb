"""An engine and its manifest are two files, and a kill may come between any two steps."""

import errno
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import count
from pathlib import Path

import pytest

from trtgraft.core.errors import ConversionError, InputError
from trtgraft.core.files import sha256_of
from trtgraft.core.manifest import Manifest, manifest_path, publish_engine, read_manifest, read_plan
from trtgraft.core.process import Worker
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


def publish(label, plan):
    (source := plan.parent.with_name(f"source {label}")).write_text(label)
    publish_engine(source, replace(BLANK, model_sha256=label, plan_sha256=sha256_of(source)), plan)


def test_writers_at_once_never_mix_pairs_and_readers_always_find_one(tmp_path):
    publish("first", plan := tmp_path / "out" / "a.engine")

    def use(number):
        if number % 2:
            publish(str(number), plan)
        return read_manifest(plan).model_sha256

    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(use, range(60)))) > 1
    assert read_manifest(plan).model_sha256 == plan.read_text()
    assert sorted(plan.parent.iterdir()) == [plan, manifest_path(plan)]


def test_a_reader_that_a_writer_overtakes_reads_again(tmp_path, monkeypatch):
    publish("old", plan := tmp_path / "out" / "a.engine")

    def overtaken(path):
        monkeypatch.undo()
        publish("new", plan)
        return sha256_of(path)

    monkeypatch.setattr("trtgraft.core.manifest.sha256_of", overtaken)
    assert read_manifest(plan).model_sha256 == "new"


def test_a_plan_is_never_loaded_with_the_manifest_of_the_one_before(tmp_path):
    publish("old", plan := tmp_path / "out" / "a.engine")
    manifest = read_manifest(plan)
    assert read_plan(plan, manifest) == b"old"
    publish("new", plan)
    with pytest.raises(InputError, match="replaced while it was in use"):
        read_plan(plan, manifest)


def test_a_private_pair_stays_private(tmp_path):
    publish("old", plan := tmp_path / "out" / "a.engine")
    for path in plan.parent.iterdir():
        path.chmod(0o600)
    publish("new", plan)
    assert [path.stat().st_mode & 0o777 for path in plan.parent.iterdir()] == [0o600] * 2


def die_while_publishing(plan, renames):
    """In a worker: end the process, as the parent's kill would, after that many renames."""
    rename, done = Path.replace, count()
    Path.replace = lambda old, new: os._exit(9) if next(done) == renames else rename(old, new)
    publish("new", plan)


@pytest.mark.parametrize(("renames", "survivor"), [(0, "old"), (1, "old"), (2, "new")])
def test_a_killed_worker_leaves_one_pair_and_nothing_else(renames, survivor, tmp_path):
    publish("old", plan := tmp_path / "out" / "a.engine")
    with pytest.raises(ConversionError, match="status 9"):
        Worker(tmp_path).call(die_while_publishing, plan, renames)
    assert sorted(plan.parent.iterdir()) == [plan, manifest_path(plan)]
    assert read_manifest(plan).model_sha256 == plan.read_text() == survivor
