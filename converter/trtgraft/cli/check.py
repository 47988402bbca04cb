"""`trtgraft check` and `trtgraft merge`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from trtgraft.cli.flags import PAGES, taking
from trtgraft.core.defaults import ERROR_MARGIN, LATENCY_MARGIN


@taking("require", "precision", "latency", "cache", "report", *PAGES, "tensorrt", "timeout")
def check(
    suite: Annotated[Path, Argument(metavar="SUITE.toml", help="The models and their options.")],
    jobs: Annotated[
        int, Option("--jobs", "-j", min=1, help="Models at a time, spread over the GPUs.")
    ] = 1,
    shard: Annotated[
        str | None, Option(metavar="I/N", help="Check the Ith of every N models, from 1.")
    ] = None,
    only: Annotated[list[str] | None, Option(metavar="NAME", help="Check only this model.")] = None,
    baseline: Annotated[
        Path | None, Option(metavar="OLD.json", help="Fail on a regression since this report.")
    ] = None,
    error_margin: Annotated[
        float, Option(metavar="PERCENT", help="How far an error may grow past the baseline's.")
    ] = ERROR_MARGIN,
    latency_margin: Annotated[
        float, Option(metavar="PERCENT", help="How far latency may grow past the baseline's.")
    ] = LATENCY_MARGIN,
    no_cache: Annotated[bool, Option("--no-cache", help="Build every engine afresh.")] = False,
    **flags: Any,
) -> None:
    """Convert and validate a suite of models, for CI."""
    given = {name: value for name, value in (locals() | flags).items() if value is not None}
    from trtgraft.cli.suites import check_suite

    check_suite(suite, given)


@taking("report", *PAGES)
def merge(
    shards: Annotated[list[Path], Argument(metavar="SHARD.json...", help="Reports of `check`.")],
    **flags: Any,
) -> None:
    """Merge the reports of a suite's shards into one verdict."""
    from trtgraft.cli.suites import merge_reports

    merge_reports(shards, flags)
