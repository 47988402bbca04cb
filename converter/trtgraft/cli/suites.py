"""What `check` and `merge` do once their flags are read."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

import typer

from trtgraft.api import spare_weights
from trtgraft.core.errors import Error, InputError, suggest
from trtgraft.core.files import check_destinations
from trtgraft.core.options import REPORT_OPTIONS
from trtgraft.core.report import Report
from trtgraft.report.files import append_step_summary, write_reports
from trtgraft.report.terminal import print_error, print_progress, print_suite
from trtgraft.suite.baseline import Baseline
from trtgraft.suite.file import Entry, read_suite
from trtgraft.suite.run import job_of, run_models
from trtgraft.suite.verdict import conclude, merge_shards, shard_slice

_OVERRIDES = ("require", "precision", "latency", "cache", "tensorrt", "timeout")


def check_suite(suite: Path, given: dict[str, Any]) -> NoReturn:
    """`given` holds the flags that are not None."""
    files = _report_files(given)
    with _refusals():
        entries = read_suite(suite, {name: given[name] for name in _OVERRIDES if name in given})
        entries = [
            _with_cache(entry, given["no_cache"])
            for entry in _chosen(entries, given.get("only", []))
        ]
        result = Report("check", str(suite), roster=[entry.name for entry in entries])
        baseline, margins = given.get("baseline"), (given["error_margin"], given["latency_margin"])
        old = baseline and Baseline.read(baseline, result.roster, *margins)
        planned = list(map(job_of, entries))
        check_destinations(
            [*files.values(), *(path for job in planned for path in job.destinations)],
            [suite, *filter(None, [baseline]), *(path for job in planned for path in job.sources)],
        )
        own = (path for entry in entries for path in entry.options.report_files.values())
        spare_weights([*files.values(), *own], (job.model for job in planned))
        entries = entries[shard_slice(given.get("shard"))]
        result.models = run_models(entries, given["jobs"], print_progress)
        for entry, model in zip(entries, result.models, strict=True):
            if old:
                old.judge(model)
            write_reports(model, entry.options.report_files)
        _finish(result, files)


def merge_reports(shards: list[Path], given: dict[str, Any]) -> NoReturn:
    files = _report_files(given)
    with _refusals():
        check_destinations(files.values(), shards)
        _finish(merge_shards(shards), files)


def _report_files(given: dict[str, Any]) -> dict[str, Path]:
    return {name: given[name] for name in REPORT_OPTIONS if given.get(name)}


def _chosen(entries: list[Entry], only: list[str]) -> list[Entry]:
    names = [entry.name for entry in entries]
    for name in set(only) - set(names):
        raise InputError(f"The suite has no model {name!r}. {suggest(name, names)}")
    return [entry for entry in entries if not only or entry.name in only]


def _with_cache(entry: Entry, no_cache: bool) -> Entry:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    folder = entry.options.cache or os.environ.get("TRTGRAFT_CACHE") or f"{home}/trtgraft"
    return replace(entry, options=replace(entry.options, cache=None if no_cache else folder))


def _finish(suite: Report, files: dict[str, Path]) -> NoReturn:
    conclude(suite)
    suite.written = list(map(str, files.values()))
    append_step_summary(suite)
    write_reports(suite, files)
    print_suite(suite)
    raise typer.Exit(suite.exit_status)


@contextmanager
def _refusals() -> Iterator[None]:
    try:
        yield
    except Error as error:
        print_error(str(error))
        raise typer.Exit(error.exit_status) from None
