import os
import stat
import sys
from pathlib import Path

import pytest

from trtgraft.core import files
from trtgraft.core.errors import InputError
from trtgraft.core.files import check_destinations, locked, replacing


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o400, 0o664], ids=oct)
def test_a_replaced_file_keeps_its_permissions_and_its_draft_has_no_more(mode, tmp_path):
    (path := tmp_path / "a").write_text("old")
    path.chmod(mode)
    with replacing(path) as draft:
        assert mode_of(draft) & 0o077 == mode & 0o077
        draft.write_text("new")
    assert (mode_of(path), path.read_text()) == (mode, "new")


def test_a_new_file_has_the_permissions_of_any_other(tmp_path):
    (tmp_path / "plain").write_text("")
    with replacing(tmp_path / "ours") as draft:
        draft.write_text("")
    assert mode_of(tmp_path / "ours") == mode_of(tmp_path / "plain")


@pytest.mark.skipif(sys.platform == "win32" or os.geteuid() != 0, reason="needs to give files away")
def test_a_groups_rights_stay_with_that_group(tmp_path, monkeypatch):
    def rights_after_a_write():
        with replacing(path) as draft:
            draft.write_text("new")
        return path.stat().st_uid, path.stat().st_gid, mode_of(path)

    (path := tmp_path / "a").touch(0o640)
    os.chown(path, 1234, 4321)
    assert rights_after_a_write() == (1234, 4321, 0o640)
    monkeypatch.setattr(os, "chown", lambda *_: None)  # as for a user outside that group
    assert rights_after_a_write() == (0, os.getegid(), 0o600)


def test_a_rename_waits_for_a_reader_as_on_windows(tmp_path, monkeypatch):
    def in_use_while(refusals):
        def replace(source, target):
            if next(refusals, False):
                problem = PermissionError(13, "Access is denied")
                problem.winerror = 5
                raise problem
            os.rename(source, target)  # noqa: PTH104

        monkeypatch.setattr(Path, "replace", replace)
        with replacing(tmp_path / "a") as draft:
            draft.write_text("new")

    monkeypatch.setattr(files, "_PAUSES_SECONDS", (0, 0))
    with pytest.raises(InputError, match="Close the program"):
        in_use_while(iter([True] * 3))
    assert not list(tmp_path.iterdir())
    in_use_while(iter([True] * 2))
    assert (tmp_path / "a").read_text() == "new"


def test_the_next_holder_of_a_lock_removes_what_a_killed_one_left(tmp_path):
    abandoned, anothers = replacing(tmp_path / "a[1]"), replacing(tmp_path / "a[1].json")
    abandoned.__enter__()
    with anothers as draft:
        with locked(tmp_path / "a[1]"):
            pass
        assert list(tmp_path.iterdir()) == [draft]


def test_every_spelling_of_a_source_is_spared(tmp_path):
    (source := tmp_path / "weights").touch()
    (tmp_path / "link").symlink_to(source)
    (tmp_path / "folder").symlink_to(tmp_path)
    for spelling in ("link", "folder/weights", "folder/./link", "not yet made/../weights"):
        with pytest.raises(InputError, match="overwrite an input"):
            check_destinations([tmp_path / spelling], [source])
