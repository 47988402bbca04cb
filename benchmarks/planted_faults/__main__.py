"""Plant faults in whole models, and count those caught: python -m benchmarks.planted_faults OUT

OUT is the folder of `python -m benchmarks.zoo`, whose exports are used, or made if missing.
Each process writes its rows to OUT/faults as it goes, and OUT/faults.json joins them at the end.
docs/validation.md describes the method.
"""

import argparse
import json
import os
import shutil
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path

from benchmarks.planted_faults import branching
from benchmarks.planted_faults.draw import KINDS
from benchmarks.planted_faults.table import summary
from benchmarks.planted_faults.trial import (
    ERROR,
    IDLE,
    NOT_JUDGED,
    PLAIN,
    Row,
    Trial,
    write_rows,
)
from benchmarks.zoo.steps import export_problem
from trtgraft.core.errors import Error
from trtgraft.core.process import Worker

# The number of processes that share a model's faults, and how many of each kind are drawn: channel,
# shape, branch, operator and decision. The slow models come first.
MODELS = {
    "rt_detr.script": (3, (4, 4, 0, 4, 14)),
    "faster_rcnn.script": (3, (6, 0, 2, 4, 22)),
    "ssdlite.script": (2, (6, 0, 2, 4, 22)),
    "t5.script": (1, (14, 16, 0, 14, 0)),
    "llama_cache.script": (1, (14, 16, 0, 14, 0)),
    "wav2vec2.script": (1, (14, 16, 0, 14, 0)),
    "swin.script": (1, (14, 10, 0, 14, 0)),
    "bert.script": (1, (14, 16, 0, 14, 0)),
    "bloom.script": (1, (14, 16, 0, 14, 0)),
    "gat.script": (1, (8, 8, 0, 6, 0)),
    branching.NAME: (1, (4, 4, 28, 0, 0)),
}
_OTHER_MODEL = (1, (8, 8, 4, 8, 8))


def trials_of(given: argparse.Namespace, name: str) -> list[Trial]:
    shares, counts = MODELS.get(name, _OTHER_MODEL)
    settings = {"seed": given.seed, "emulates": given.emulate}
    trial = partial(Trial, given.out / name, builds=given.build or not given.emulate, **settings)
    by_kind = dict(zip(KINDS, counts, strict=True))
    return [*(trial(by_kind, share, shares) for share in range(shares)), trial({})]


def run(trial: Trial, deadline: float) -> list[Row]:
    """Return the rows that a trial has written when it ends, crashes or runs out of time."""
    name = f"{IDLE} {trial.share + 1}" if trial.counts else PLAIN
    log = trial.export.parent / "faults" / f"{trial.export.name}, {name}.jsonl"
    log.touch()
    rows = {name: {"name": name, "verdict": NOT_JUDGED, "note": "The time ran out."}}
    problem = None
    if (seconds := deadline - time.monotonic()) > 0:
        with tempfile.TemporaryDirectory() as folder:
            worker = Worker(Path(folder), {"OMP_NUM_THREADS": "1"}, seconds)
            try:
                with closing(worker):
                    worker.call(write_rows, trial, Path(folder), log)
                del rows[name]
            except Error as failure:
                problem = {"name": name, "verdict": ERROR, "note": str(failure)}
    for row in [*filter(None, [problem]), *map(json.loads, log.read_text().splitlines())]:
        rows[row["name"]] = rows.get(row["name"], {}) | row
    if problem:
        print(f"{trial.export.name}, {name}, stopped early: {problem['note']}", flush=True)
    return [{"model": trial.export.name} | row for row in rows.values()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=lambda text: Path(text).resolve())
    parser.add_argument("names", nargs="*", help="NAME.EXPORTER; by default, eleven models")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--seconds", type=int, default=150, help="the limit for all the judging")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--emulate", action="store_true", help="emulate TF32 on the CPU")
    parser.add_argument("--build", action="store_true", help="with --emulate, still build engines")
    given = parser.parse_intermixed_args()
    names = given.names or [*MODELS]
    shutil.rmtree(given.out / "faults", ignore_errors=True)
    (given.out / "faults").mkdir(parents=True)
    branching.export(given.out / branching.NAME)
    with ThreadPoolExecutor(given.jobs) as pool:
        exports = [given.out / name for name in names if name != branching.NAME]
        for export, problem in zip(exports, pool.map(export_problem, exports), strict=True):
            if problem:
                print(f"{export.name} is left out, as it was not exported: {problem}")
                names.remove(export.name)
        trials = [trial for name in names for trial in trials_of(given, name)]
        work = partial(run, deadline=time.monotonic() + given.seconds)
        rows = [row for some in pool.map(work, trials) for row in some]
    (given.out / "faults.json").write_text(json.dumps(rows, indent=1))
    print(summary(rows))


if __name__ == "__main__":
    main()
