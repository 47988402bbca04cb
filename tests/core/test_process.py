import operator
import os
import signal
import subprocess
import sys
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest

from tests.support import cli, save
from trtgraft.core.process import Worker

ENDLESS = """(float[1] x) => (float[1] y) <bool go = {1}> {
    y = Loop(, go, x) <body = spin (int64 i, bool c, float[1] v) => (bool d, float[1] w) {
        d = Identity(c)
        w = Neg(v) }> }"""
ENDLESS_STEP = "choosing the inputs to check"


@pytest.fixture
def stuck(tmp_path):
    """A command that is busy in its child, the child's id, and the folder for its work files."""
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    arguments = ["-m", "trtgraft", "rewrite", save(ENDLESS, tmp_path), "-o", tmp_path / "out.onnx"]
    environment = {**os.environ, "TMPDIR": str(scratch)}
    with subprocess.Popen(
        [sys.executable, *arguments], stderr=-1, text=True, env=environment
    ) as parent:
        try:
            assert any(ENDLESS_STEP in line for line in parent.stderr)
            stats = {path.parent.name: _read(path) for path in Path("/proc").glob("[0-9]*/stat")}
            [child] = [int(pid) for pid, stat in stats.items() if stat[1:2] == [str(parent.pid)]]
            yield parent, child, scratch
        finally:
            parent.kill()


def _read(stat):
    try:
        return stat.read_text().rpartition(")")[2].split()
    except OSError:
        return []


def test_a_crash_is_exit_3_with_the_step(stuck):
    parent, child, scratch = stuck
    os.kill(child, signal.SIGSEGV)
    assert f"crashed (Segmentation fault) while {ENDLESS_STEP}" in parent.stderr.read()
    assert parent.wait() == 3
    assert not list(scratch.glob("trtgraft-*"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_leaves_nothing_behind(stuck, number):
    parent, child, scratch = stuck
    parent.send_signal(number)
    assert parent.wait() == 128 + number
    assert not Path(f"/proc/{child}").exists()
    assert not list(scratch.glob("trtgraft-*"))


def test_a_hang_is_exit_3(tmp_path):
    result = cli("rewrite", save(ENDLESS, tmp_path), "-o", tmp_path / "out.onnx", "--timeout", 4)
    assert result.returncode == 3
    assert "Gave up after 4 s" in result.stderr and "--timeout" in result.stderr


def test_a_worker_holds_each_callable_for_as_long_as_it_is_used(tmp_path):
    with closing(Worker(tmp_path)) as worker:
        double, triple = (worker.hold(partial, operator.mul, factor) for factor in (2, 3))
        assert (double(5), triple(5)) == (10, 15)
