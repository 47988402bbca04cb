"""Run ONNX's node tests through the converter: python -m benchmarks.conformance run"""

import argparse
import json
import os
import re
import shlex
import sys
import zlib
from dataclasses import asdict
from functools import partial
from pathlib import Path

import onnx

from benchmarks.conformance import results, suite
from benchmarks.conformance.attempt import LEVELS, attempt
from benchmarks.conformance.pool import run_all
from trtgraft.compiler.toolchain import start_for_building
from trtgraft.trt.gpu import find_gpu

TABLE_MARK = "<!-- The rest is generated. -->\n"


def sample(tests: list[suite.Test], one_in: int) -> list[suite.Test]:
    """By name, so that a test stays in the sample when onnx adds others."""
    return [test for test in tests if zlib.crc32(test.name.encode()) % one_in == 0]


def _run(arguments: argparse.Namespace) -> int:
    gpu, path = find_gpu(), arguments.results
    level = arguments.level or ("engine" if gpu else "build")
    if level == "engine" and not gpu:
        raise SystemExit("Level engine needs a GPU, and there is none. Use --level build.")
    saved = arguments.suite
    tests, version = suite.load(saved) if saved else (suite.generate(), onnx.__version__)
    tests = [test for test in sample(tests, arguments.one_in) if arguments.only.search(test.name)]
    if not tests:
        raise SystemExit("No test matches. Check --only and --one-in.")
    run = {
        "schema": results.SCHEMA,
        "level": level,
        "onnx": version,
        "gpu": gpu and gpu.name,
        "target": str(start_for_building("auto", "fp32").target),
        "command": shlex.join(["python", "-m", "benchmarks.conformance", *sys.argv[1:]]),
    }
    if arguments.resume and path.exists():
        earlier, rows = results.read(path)
        if any(earlier[key] != run[key] for key in ("level", "onnx", "gpu", "target")):
            raise SystemExit(f"{path} is of another kind of run. Leave out --resume.")
        done = {row["test"] for row in rows if row["result"] in (LEVELS[level], "random")}
        tests = [test for test in tests if test.name not in done]
    else:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(run) + "\n")
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    work = partial(attempt, level=level)
    with path.open("a") as file:
        for test, outcome, seconds in run_all(work, tests, arguments.jobs, arguments.timeout):
            row = {"test": test.name, "op": test.op, **asdict(outcome), "s": round(seconds, 2)}
            print(json.dumps(row), file=file, flush=True)
    print(results.summary(*results.read(path)))
    return 1 if results.faults(*results.read(path)) else 0


def _save(arguments: argparse.Namespace) -> int:
    suite.save(suite.generate(), arguments.file)
    return 0


def _table(arguments: argparse.Namespace) -> int:
    page = arguments.page
    written = page.read_text().partition(TABLE_MARK)[0] if page.exists() else ""
    page.write_text(f"{written}{TABLE_MARK}\n{results.table(*results.read(arguments.results))}")
    return 0


def _positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("it must be 1 or more")
    return int(text)


def _pattern(text: str) -> re.Pattern:
    try:
        return re.compile(text)
    except re.error as problem:
        raise argparse.ArgumentTypeError(f"it is no regular expression: {problem}") from None


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.conformance", description=__doc__)
    commands = parser.add_subparsers(required=True)
    run = commands.add_parser("run", help="exits 1 if a test is silently wrong, broken or lost")
    run.add_argument("--level", choices=LEVELS, help="by default, engine with a GPU, else build")
    run.add_argument("--suite", type=Path, help="a file from `save`, instead of the installed onnx")
    run.add_argument("--results", type=Path, default=Path("out/conformance.jsonl"))
    run.add_argument("--only", type=_pattern, default="", help="a regular expression for names")
    run.add_argument("--one-in", type=_positive, default=1, help="a fixed sample of one test in N")
    run.add_argument("--resume", action="store_true", help="run only what has not yet succeeded")
    run.add_argument("--jobs", type=_positive, default=min(len(os.sched_getaffinity(0)), 16))
    run.add_argument("--timeout", type=_positive, default=60, help="seconds for one test")
    run.set_defaults(command=_run)
    save = commands.add_parser("save", help="write the tests to one compressed file")
    save.add_argument("file", type=Path)
    save.set_defaults(command=_save)
    table = commands.add_parser("table", help="write the support table into a page of the docs")
    table.add_argument("results", type=Path)
    table.add_argument("--page", type=Path, default=Path("docs/operators.md"))
    table.set_defaults(command=_table)
    arguments = parser.parse_args()
    return arguments.command(arguments)


if __name__ == "__main__":
    sys.exit(main())
