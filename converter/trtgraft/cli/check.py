"""`trtgraft check` and `trtgraft merge`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer
from typer import Argument, Option

from trtgraft.cli import flags
from trtgraft.core.errors import Error, InputError, suggest
from trtgraft.core.files import check_destinations
from trtgraft.core.options import REPORT_OPTIONS
from trtgraft.core.report import Report
from trtgraft.report.files import append_step_summary, write_reports
from trtgraft.suite.baseline import ERROR_MARGIN, LATENCY_MARGIN, Baseline
from trtgraft.suite.file import Entry, read_suite
from trtgraft.suite.run import job_of, run_models
from trtgraft.suite.verdict import conclude, merge_shards, shard_slice

_OVERRIDES = ("require", "precision", "latency", "cache", "tensorrt", "timeout")


def check(
    suite: Annotated[Path, Argument(metavar="SUITE.toml", help="The models and their options.")],
    require: flags.Require = None,
    precision: flags.Precision = None,
    jobs: Annotated[
        int, Option("--jobs", "-j", min=1, help="Models at a time, spread over the GPUs.")
    ] = 1,
    shard: Annotated[
        str | None, Option(metavar="I/N", help="Check the Ith of every N models, from 1.")
    ] = None,
    only: Annotated[flags.Many, Option(metavar="NAME", help="Check only this model.")] = None,
    baseline: Annotated[
        Path | None, Option(metavar="OLD.json", help="Fail on a regression since this report.")
    ] = None,
    error_margin: Annotated[
        float, Option(metavar="PERCENT", help="How far an error may grow past the baseline's.")
    ] = ERROR_MARGIN,
    latency_margin: Annotated[
        float, Option(metavar="PERCENT", help="How far latency may grow past the baseline's.")
    ] = LATENCY_MARGIN,
    latency: flags.Latency = None,
    cache: flags.Cache = None,
    no_cache: Annotated[bool, Option("--no-cache", help="Build every engine afresh.")] = False,
    report: flags.Report = None,
    junit: flags.Junit = None,
    html: flags.Html = None,
    markdown: flags.Markdown = None,
    tensorrt: flags.TensorRT = None,
    timeout: flags.Timeout = None,
) -> None:
    """Convert and validate a suite of models, for CI."""
    given = {name: value for name, value in locals().items() if value is not None}
    from trtgraft.report.terminal import print_progress

    files = _report_files(given)
    with _refusals():
        entries = read_suite(suite, {name: given[name] for name in _OVERRIDES if name in given})
        entries = [_with_cache(entry, no_cache) for entry in _chosen(entries, only or [])]
        result = Report("check", str(suite), roster=[entry.name for entry in entries])
        old = baseline and Baseline.read(baseline, result.roster, error_margin, latency_margin)
        planned = list(map(job_of, entries))
        check_destinations(
            [*files.values(), *(path for job in planned for path in job.destinations)],
            [suite, *filter(None, [baseline]), *(path for job in planned for path in job.sources)],
        )
        entries = entries[shard_slice(shard)]
        result.models = run_models(entries, jobs, print_progress)
        for entry, model in zip(entries, result.models, strict=True):
            if old:
                old.judge(model)
            write_reports(model, entry.options.report_files)
        _finish(result, files)


def merge(
    shards: Annotated[list[Path], Argument(metavar="SHARD.json...", help="Reports of `check`.")],
    report: flags.Report = None,
    junit: flags.Junit = None,
    html: flags.Html = None,
    markdown: flags.Markdown = None,
) -> None:
    """Merge the reports of a suite's shards into one verdict."""
    files = _report_files(locals())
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
    from trtgraft.report.terminal import print_suite

    conclude(suite)
    suite.written = list(map(str, files.values()))
    append_step_summary(suite)
    write_reports(suite, files)
    print_suite(suite)
    raise typer.Exit(suite.exit_status)


@contextmanager
def _refusals() -> Iterator[None]:
    from trtgraft.report.terminal import print_error

    try:
        yield
    except Error as error:
        print_error(str(error))
        raise typer.Exit(error.exit_status) from None
