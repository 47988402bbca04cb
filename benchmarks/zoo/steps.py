"""Run the steps for one export, each in a process of its own, so that a crash costs one figure."""

import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

_EXPORT_SECONDS = 120


@dataclass(frozen=True)
class Step:
    """How a process ended: its exit status, the last line that it printed, and its time."""

    status: int
    words: str
    seconds: float


def run_module(folder: Path, seconds: float, *arguments: object) -> Step:
    """Run `python -m`, and add what it prints to the folder's log."""
    command = ["timeout", "-k", "3", str(seconds), sys.executable, "-m", *map(str, arguments)]
    start, environment = time.monotonic(), os.environ | {"OMP_NUM_THREADS": "1"}
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "log.txt").open("a") as log:
        print(*command, "\n", done.stderr[-3000:], done.stdout[-5000:], file=log)
    text = done.stderr if done.returncode or not done.stdout.strip() else done.stdout
    words = (text.strip().splitlines() or [f"exit {done.returncode}"])[-1]
    return Step(done.returncode, words[:400], round(time.monotonic() - start, 1))


def export_problem(folder: Path) -> str | None:
    """Export into the folder unless that is done. Return why it could not be, if so."""
    if (folder / "expected.npz").exists():
        return None
    step = run_module(folder, _EXPORT_SECONDS, "benchmarks.zoo.export", folder)
    return step.words if step.status else None
