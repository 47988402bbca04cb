"""Run a command's job, show the outcome, and exit with its status."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NoReturn

import typer

from trtgraft.core.errors import Error, as_refusal


def execute(command: str, flags: Mapping[str, Any], **fields: Any) -> NoReturn:
    """`flags` are the shared flags, by the names of their keywords. `fields` go in the Job."""
    from trtgraft.core.job import Job  # here, so that `--help` is quick
    from trtgraft.core.options import Options
    from trtgraft.report.diagnose_hint import diagnose_hints
    from trtgraft.report.terminal import print_error, print_report, showing_progress
    from trtgraft.worker import perform, work_folder

    with exiting_on_refusal():
        job = Job(command, replace(Options.parse(flags), typed=(*sys.argv[1:],)), **fields)
        with work_folder() as folder, showing_progress():
            report, refusal = perform(job, folder)
    if refusal is None or command in ("inspect", "doctor"):
        print_report(report, with_summary=refusal is None)
    if refusal:
        hints = [f"hint: {hint}" for hint in diagnose_hints(report, job)]
        print_error("\n".join([str(refusal), *hints]))
    raise typer.Exit(report.exit_status)


@contextmanager
def exiting_on_refusal() -> Iterator[None]:
    from trtgraft.report.terminal import print_error

    try:
        yield
    except (Error, OSError) as problem:
        refusal = problem if isinstance(problem, Error) else as_refusal(problem)
        print_error(str(refusal))
        raise typer.Exit(refusal.exit_status) from None
