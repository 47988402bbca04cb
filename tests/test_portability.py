"""Windows is not at hand, so its rules are imposed here. `make lint` checks its types too."""

import os
import sys

import onnx
import pytest

from tests.bad_models import weighted
from tests.support import cli

# Python runs this as each process starts. It breaks, for our own code, what Windows lacks.
WINDOWS_RULES = """
import builtins, errno, fcntl, os, signal, sys, warnings

def is_ours():
    frame = sys._getframe(1).f_back
    while frame and frame.f_globals.get("__name__", "").startswith(("pathlib", "shutil")):
        frame = frame.f_back
    return bool(frame) and frame.f_globals.get("__name__", "").startswith("trtgraft")

def refuse(owner, name, when=lambda *arguments: True):
    real = getattr(owner, name)
    def guarded(*arguments, **keywords):
        if is_ours() and when(*arguments):
            raise PermissionError(errno.EACCES, f"Windows refuses this {name}")
        return real(*arguments, **keywords)
    setattr(owner, name, guarded)

def is_open(*paths):
    held = {os.path.realpath(f"/proc/self/fd/{n}") for n in os.listdir("/proc/self/fd")}
    return any(os.path.realpath(path) in held for path in paths)

for name in ("symlink", "killpg", "fork", "setsid", "getuid", "mkfifo", "chown"):
    refuse(os, name)
refuse(os, "fsync", lambda number: not fcntl.fcntl(number, fcntl.F_GETFL) & os.O_ACCMODE)
refuse(os, "replace", is_open)
refuse(os, "rename", lambda old, new: is_open(old) or os.path.exists(new))
refuse(builtins, "__import__", lambda name, *rest: name in ("fcntl", "resource", "pwd", "grp"))
warnings.filterwarnings("error", category=EncodingWarning, module="trtgraft")
"""


@pytest.mark.builds
def test_a_suite_converts_under_the_rules_of_windows(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(WINDOWS_RULES)
    (folder := tmp_path / "größe 模型").mkdir()
    model = weighted()  # Its weights are large enough to be linked to, where links are allowed.
    onnx.save(model, folder / "m.onnx", save_as_external_data=True, location="m.data")
    (folder / "m.engine").write_text("before")
    (folder / "s.toml").write_text(
        "[[model]]\r\npath = '.\\m.onnx'\r\noutput = 'm.engine'\r\nsave_onnx = 'r.onnx'\r\n"
    )
    reports = [f"--{kind}={folder / kind}" for kind in ("report", "junit", "html", "markdown")]
    result = cli(
        *("check", folder / "s.toml", "--require=build", "--cache", folder / "cache", *reports),
        PYTHONPATH=os.pathsep.join([str(tmp_path), *sys.path]),
        PYTHONWARNDEFAULTENCODING="1",
        PYTHONIOENCODING="ascii",
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert "Windows refuses" not in result.stdout + result.stderr
    assert (folder / "m.engine").stat().st_size > 8192 and not list(folder.glob(".*"))
