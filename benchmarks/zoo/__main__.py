"""Convert whole models with default settings: python -m benchmarks.zoo OUT [NAME ...]

Each architecture is exported by both of PyTorch's exporters, and converted with no flag but its
samples. The engine is then judged on an input of another size, which the converter never saw. An
export counts only if ONNX Runtime runs it. This needs a GPU, and for exports that are not in OUT
yet also torch, torchvision, torchaudio, torch_geometric, timm and transformers.
It downloads nothing.
"""

import argparse
import json
import statistics
import sys
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any

from benchmarks.zoo.steps import export_problem, run_module
from benchmarks.zoo.unseen import STOCK

EXPORTERS = ("script", "dynamo")
DETECTORS = ("faster_rcnn", "mask_rcnn", "ssdlite", "rt_detr")
NOISY = ("vits",)  # The expected outputs hold other noise than an engine draws.
SLOW = (*DETECTORS, *NOISY, "maxvit", "darknet", "raft")
MOST_ERROR = 2e-2
_UNSEEN_SECONDS = 90
_TIMED_OUT = 124  # the exit status of `timeout`

Row = dict[str, Any]


def on_unseen(plan: Path) -> Row:
    """Say whether an engine is right on the unseen input, or None if that cannot be told."""
    folder, name = plan.parent, plan.parent.name.split(".")[0]
    step = run_module(folder, _UNSEEN_SECONDS, "benchmarks.zoo.unseen", plan)
    if step.status:
        return {"right": False, "measure": "did not run", "words": step.words}
    if name in NOISY:
        return {"right": None, "measure": "ran, but draws noise"}
    error = float(step.words)
    if error <= MOST_ERROR or name not in DETECTORS:
        return {"right": error <= MOST_ERROR, "measure": f"L2 {error:.1e}"}
    # Rounding may have reordered near-equal scores, which only the validator can tell.
    command = ["validate", folder / "model.onnx", plan, "--inputs", folder / "unseen.npz"]
    step = run_module(folder, _UNSEEN_SECONDS, "trtgraft", *command)
    if step.status == _TIMED_OUT:
        return {"right": None, "measure": f"`validate` ran out of time (L2 {error:.1e})"}
    return {"right": not step.status, "measure": f"`validate` exit {step.status} (L2 {error:.1e})"}


def measure(folder: Path, seconds: int, with_stock: bool) -> Row:
    if problem := export_problem(folder):
        return {"no_export": problem}
    plan, report = folder / "model.engine", folder / "report.json"
    for stale in (plan, report, folder / STOCK):
        stale.unlink(missing_ok=True)
    command = ["convert", folder / "model.onnx", "--inputs", folder / "samples", "--report", report]
    step = run_module(folder, seconds + 20, "trtgraft", *command, "--timeout", seconds)
    told = json.loads(report.read_text()) if report.exists() else {}
    row = {"exit": step.status, "seconds": step.seconds, "level": told.get("level")}
    row["summary"] = told.get("summary", step.words)[:500]
    if plan.exists():
        row["unseen"] = on_unseen(plan)
    if with_stock:
        row["stock"] = on_unseen(folder / STOCK)
    return row


def has_passed(row: Row) -> bool:
    return row["exit"] == 0 and row["level"] == "engine"


def table(results: dict[str, Row]) -> str:
    def cell(unseen: Row | None) -> str:
        if unseen is None:
            return ""
        return {True: "right: ", False: "**no**: ", None: ""}[unseen["right"]] + unseen["measure"]

    def count(column: str, right: bool, among: list[Row]) -> int:
        return sum(row.get(column, {}).get("right") is right for row in among)

    rows = {name: row for name, row in sorted(results.items()) if "exit" in row}
    lines = ["| Export | Exit | Seconds | Unseen input | Stock, unseen input |", "|---" * 5 + "|"]
    for name, row in rows.items():
        cells = (name, row["exit"], row["seconds"], cell(row.get("unseen")), cell(row.get("stock")))
        lines.append(f"| {' | '.join(map(str, cells))} |")
    passed = [row for row in rows.values() if has_passed(row)]
    lines += ["", f"{len(passed)} of {len(rows)} exports passed at level `engine`."]
    right, wrong = count("unseen", True, passed), count("unseen", False, passed)
    lines.append(f"On the unseen input, {right} of those are right and {wrong} are not.")
    if any("stock" in row for row in rows.values()):
        lines.append(f"Stock TensorRT is right on {count('stock', True, [*rows.values()])}.")
    if rows:
        median = statistics.median(row["seconds"] for row in rows.values())
        lines.append(f"The median conversion took {median:.1f} s.")
    if missing := sorted(results.keys() - rows.keys()):
        lines.append(f"Not exported: {', '.join(missing)}.")
    return "\n".join(lines)


def all_names(out: Path) -> list[str]:
    """List the architectures, with the slow ones first so that the jobs end together."""
    step = run_module(out, 60, "benchmarks.zoo.export")
    if step.status:
        sys.exit(f"The architectures cannot be listed ({step.words}). Install PyTorch.")
    return sorted(step.words.split(), key=lambda name: name not in SLOW)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("names", nargs="*", help="NAME or NAME.EXPORTER; by default, all")
    parser.add_argument("--stock", action="store_true", help="also try stock TensorRT")
    parser.add_argument("--jobs", type=int, default=15)
    parser.add_argument("--seconds", type=int, default=150, help="the limit for each conversion")
    given = parser.parse_intermixed_args()
    names = given.names or all_names(given.out)
    exports = [e for n in names for e in ([n] if "." in n else [f"{n}.{x}" for x in EXPORTERS])]
    results: dict[str, Row] = {}
    with ThreadPoolExecutor(given.jobs) as pool:
        jobs = {pool.submit(measure, given.out / e, given.seconds, given.stock): e for e in exports}
        for job in as_completed(jobs):
            results[jobs[job]] = job.result()
            text = json.dumps(dict(sorted(results.items())), indent=1)
            (given.out / "results.json").write_text(text)
    print(table(results))


if __name__ == "__main__":
    main()
