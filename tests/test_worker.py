"""Whatever ends a command, what was there before is whole and nothing of ours is left."""

import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import onnx
import pytest

from tests.bad_models import BAD_MODELS, NEG, weighted
from tests.support import capped, cli, save
from trtgraft.core.errors import InputError
from trtgraft.core.files import replacing

# Loaded into the child by --plugins, it starts a process and stalls halfway through a write.
STALL = """import pathlib, subprocess, sys, time
from trtgraft.core.files import replacing
helper = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(300)"])
with replacing(pathlib.Path({target!r})) as draft:
    draft.write_text("half")
    from trtgraft.core.progress import announce
    announce(f"stalled {{helper.pid}} ")
    time.sleep(300)
"""


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["Ctrl-C", "kill"])
def test_an_end_in_the_middle_of_a_write(number, tmp_path):
    out, scratch = tmp_path / "out", tmp_path / "scratch"
    out.mkdir()
    scratch.mkdir()
    (target := out / "x.onnx").write_text("before")
    (tmp_path / "stall.py").write_text(STALL.format(target=str(target)))
    arguments = ["rewrite", save(NEG, tmp_path), "-o", target, "--plugins", tmp_path / "stall.py"]
    command, environment = (
        [sys.executable, "-m", "trtgraft"],
        {**os.environ, "TMPDIR": str(scratch)},
    )
    with subprocess.Popen([*command, *arguments], stderr=-1, text=True, env=environment) as parent:
        helper = next(int(line.split()[1]) for line in parent.stderr if "stalled" in line)
        assert len(list(out.iterdir())) == 2
        parent.send_signal(number)
    for _ in range(600):  # after a kill, the child tidies up in its own time
        if is_running(helper):
            time.sleep(0.1)
    assert not is_running(helper)
    assert (list(out.iterdir()), target.read_text()) == ([target], "before")
    assert not list(scratch.glob("trtgraft-*"))


def test_a_write_that_runs_out_of_room(tmp_path):
    (target := tmp_path / ("long" * 62)).write_text("before")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(InputError, match="Free some space"), replacing(target) as draft:
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**24, limits[1]))
        try:
            draft.write_bytes(bytes(2**25))
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (list(tmp_path.iterdir()), target.read_text()) == ([target], "before")


@pytest.mark.parametrize("room", [0, 50], ids=["no work folder", "no work files"])
def test_a_disk_that_is_already_full(room, tmp_path):
    arguments = ("convert", save(weighted(), tmp_path))
    result = capped(*arguments, limit=resource.RLIMIT_FSIZE, most=room)
    assert result.returncode == 4 and "free some space" in result.stderr.splitlines()[-1]
    assert list(tmp_path.iterdir()) == [tmp_path / "model.onnx"]


def test_a_models_data_is_never_overwritten(tmp_path):
    onnx.save(weighted(), tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    before = (tmp_path / "m.data").read_bytes()
    result = cli("convert", tmp_path / "m.onnx", "-o", tmp_path / "m.data")
    assert result.returncode == 2 and "would overwrite an input" in result.stderr
    assert (tmp_path / "m.data").read_bytes() == before


@pytest.mark.parametrize("case", ["checkpoint of 5 GB", "2^40 nodes"])
def test_a_refusal_needs_little_memory(case, tmp_path):
    write, message = BAD_MODELS[case]
    result = capped("convert", write(tmp_path))
    assert result.returncode == 2
    assert message in result.stderr.splitlines()[-1] and "Traceback" not in result.stderr


@pytest.mark.no_gpu
def test_a_fill_of_40_gb_is_not_materialised(tmp_path):
    text = """(float[1] x) => (float[1] y) <int64[2] s = {100000, 100000}> {
        c = ConstantOfShape<value = float[1] {2}>(s) d = Mul(c, x) e = ReduceMax<keepdims = 0>(d)
        y = Add(x, e) }"""
    result = capped("rewrite", save(text, tmp_path), "-o", tmp_path / "out.onnx", "--no-validate")
    assert result.returncode == 0, result.stderr
    assert (tmp_path / "out.onnx").stat().st_size < 1000


def test_an_unforeseen_error_is_one_line(tmp_path):
    (tmp_path / "faulty.py").write_text(
        "from trtgraft.compiler import compile\ncompile.refine = lambda *given: 1 / 0"
    )
    arguments = ("-o", tmp_path / "out.onnx", "--plugins", tmp_path / "faulty.py")
    result = cli("rewrite", save(NEG, tmp_path), *arguments)
    assert result.returncode == 3
    assert "ZeroDivisionError at compiler/evaluate.py" in result.stderr.splitlines()[-1]
