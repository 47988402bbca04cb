"""What `check` and `merge` do once their flags are read."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

import typer

from trtgraft.cli.execute import exiting_on_refusal
from trtgraft.core.errors import InputError, suggest
from trtgraft.core.files import check_destinations
from trtgraft.core.options import REPORT_OPTIONS
from trtgraft.core.report import Report
from trtgraft.report.files import append_step_summary, write_reports
from trtgraft.report.terminal import print_progress, print_suite
from trtgraft.suite.baseline import Baseline
from trtgraft.suite.file import Entry, read_suite
from trtgraft.suite.run import check_outputs, run_models
from trtgraft.suite.verdict import conclude, merge_shards, shard_slice

_OVERRIDES = ("require", "precision", "latency", "cache", "tensorrt", "timeout")


def check_suite(suite: Path, given: dict[str, Any]) -> NoReturn:
    """`given` holds the flags that are not None."""
    files, baseline_path = _report_files(given), given.get("baseline")
    with exiting_on_refusal():
        listed = read_suite(suite, {name: given[name] for name in _OVERRIDES if name in given})
        entries = _chosen(listed, given.get("only", []))
        entries = [_with_cache(entry, given["no_cache"]) for entry in entries]
        result = Report("check", str(suite), roster=[entry.name for entry in entries])
        margins = given["error_margin"], given["latency_margin"]
        names = [entry.name for entry in listed]
        baseline = baseline_path and Baseline.read(baseline_path, names, *margins)
        result.warn(*(baseline.warnings if baseline else ()))
        check_outputs(listed, [*files.values()], [suite, *filter(None, [baseline_path])])

        entries = entries[shard_slice(given.get("shard"))]
        result.models = run_models(entries, given["jobs"], print_progress)
        for entry, model in zip(entries, result.models, strict=True):
            if baseline:
                baseline.judge(model)
            write_reports(model, entry.options.report_files)
        _finish(result, files)


def merge_reports(shards: list[Path], given: dict[str, Any]) -> NoReturn:
    files = _report_files(given)
    with exiting_on_refusal():
        check_destinations(files.values(), shards)
        _finish(merge_shards(shards), files)


def _report_files(given: dict[str, Any]) -> dict[str, Path]:
    return {name: given[name] for name in REPORT_OPTIONS if given.get(name)}


def _chosen(entries: list[Entry], only: list[str]) -> list[Entry]:
    names = [entry.name for entry in entries]
    for name in set(only) - set(names):
        raise InputError(f"The suite has no model {name!r}.", suggest(name, names))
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
