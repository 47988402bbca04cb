"""`tune` beside stock FP16 and PyTorch: python -m benchmarks.tuning OUT [MODEL ...]

Needs torch, torchvision and transformers. The models are prepared side by side, each in a process
of its own. When all are ready, or time is up, they are timed in turn.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from benchmarks import timing

GROUPS = {
    "The first four": ("bert", "vit", "resnet", "llama"),
    "The others": ("detr", "whisper", "hifigan", "gpt2", "convnext", "mobilenet"),
}
SIDES = ("tune", "stock", "eager", "compiled")
_TURN_SECONDS = 20
_LOADING_SECONDS = 15  # What `tune` must leave, for its engine to be loaded.


class Job:
    """The process of one model."""

    def __init__(self, folder: Path, seconds: float) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.name, self._row = folder.name, folder / "row.json"
        self._row.unlink(missing_ok=True)
        command = [sys.executable, "-m", "benchmarks.tuning.sides", str(folder), str(seconds)]
        threads = {"OMP_NUM_THREADS": "1", "TORCHINDUCTOR_COMPILE_THREADS": "1"}
        with (folder / "log.txt").open("w") as log:
            self.process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=log, stderr=log, env=os.environ | threads
            )

    @property
    def row(self) -> dict[str, Any]:
        return json.loads(self._row.read_text()) if self._row.exists() else {}

    @property
    def is_busy(self) -> bool:
        return self.process.poll() is None and "ready" not in self.row

    def time_again(self) -> dict[str, Any]:
        """Return the row, without any times that were taken while others were at work."""
        before, deadline = self.row.get("timings"), time.time() + _TURN_SECONDS
        with suppress(OSError):
            self.process.stdin.write(b"\n")
            self.process.stdin.flush()
        while self.process.poll() is None and time.time() < deadline:
            if (row := self.row).get("timings") != before:
                return row
            time.sleep(0.05)
        return {"problems": {"all": "it failed or ran out of time; see its log.txt"}}


def ratios(row: dict[str, Any]) -> tuple[float, float] | None:
    """How many times as fast `tune` is as stock, and as the better of PyTorch's two."""
    ms = row.get("ms", {})
    if ms.keys() != {*SIDES}:
        return None
    return ms["stock"] / ms["tune"], min(ms["eager"], ms["compiled"]) / ms["tune"]


def line(name: str, row: dict[str, Any]) -> str:
    times = [f"{ms:.3f}" if (ms := row.get("ms", {}).get(side)) else "" for side in SIDES]
    gains = [f"{ratio:.2f}" for ratio in ratios(row) or ()] or ["", ""]
    seconds = f"{row['tune_seconds']:.0f}" if "tune_seconds" in row else ""
    words = [*row.get("changes", ()), *(f"{k}: {v}" for k, v in row.get("problems", {}).items())]
    return "| " + " | ".join([name, *times, *gains, seconds, ", ".join(words)]) + " |"


def prepared(out: Path, names: list[str], seconds: float) -> list[Job]:
    """Show each row as it comes, and stop the models that are not ready in time."""
    deadline = time.time() + seconds
    jobs = [Job(out / name, seconds - _LOADING_SECONDS) for name in names]
    busy = jobs
    while busy and time.time() < deadline:
        time.sleep(0.5)
        done = [job for job in busy if not job.is_busy]
        for job in done:
            print("While others work:", line(job.name, job.row), flush=True)
        busy = [job for job in busy if job not in done]
    for job in busy:
        job.process.kill()
        job.process.wait()
    return jobs


def main() -> None:
    names = [name for group in GROUPS.values() for name in group]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("models", nargs="*", default=names, help=", ".join(names))
    parser.add_argument("--seconds", type=float, default=1800, help="for preparing them all")
    parser.add_argument("--quiet-after", type=float, default=0, help="seconds, on a shared GPU")
    asked, started = parser.parse_args(), time.time()
    if unknown := {*asked.models} - {*names}:
        parser.error(f"there is no model {unknown.pop()!r}; choose from {', '.join(names)}")
    timing.print_machine()
    jobs, rows = prepared(asked.out, asked.models, asked.seconds), {}
    time.sleep(max(started + asked.quiet_after - time.time(), 0))
    columns = ["Model", *(f"{side}, ms" for side in SIDES), "Stock / tune", "PyTorch / tune"]
    columns += ["tune, s", "Changes"]
    print("|", " | ".join(columns), "|\n" + "|---" * len(columns) + "|")
    for job in jobs:
        rows[job.name] = job.time_again()
        print(line(job.name, rows[job.name]), flush=True)
    for title, group in GROUPS.items():
        if pairs := [pair for name in group if (pair := ratios(rows.get(name, {})))]:
            stock, pytorch = map(statistics.geometric_mean, zip(*pairs, strict=True))
            print(
                f"{title}, {len(pairs)} of {len(group)}: {stock:.2f} times as fast as stock, and "
                f"{pytorch:.2f} times as fast as PyTorch, as geometric means."
            )
    for job in jobs:
        job.process.kill()


if __name__ == "__main__":
    main()
