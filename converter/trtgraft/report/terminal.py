"""Print reports and progress: in colour at a terminal, and as plain lines anywhere else."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.text import Text

from trtgraft.core.progress import listening
from trtgraft.core.report import FAILED, INCONCLUSIVE, PASSED, Report
from trtgraft.report import tables
from trtgraft.report.tables import Row, printable

_COLOURS = {
    PASSED: "green",
    INCONCLUSIVE: "yellow",
    FAILED: "red",
    "refused": "red",
    "error": "red",
}
_MOST_LAYERS = 20
_MOST_NAMED = 4
_STATUS_COLOURS = {0: "bold green", 5: "bold yellow"}


def _text(words: str, style: str = "") -> Text:
    """Escape text from a model, so that it cannot steer a terminal or a CI runner."""
    inert = re.sub(r"^(\s*):(?=:)", r"\1\\x3a", printable(words))
    return Text(re.sub(r"##(?=(vso)?\[)", r"#\\x23", inert), style)


@contextmanager
def showing_progress() -> Iterator[None]:
    console = Console(stderr=True, soft_wrap=True)
    if console.is_terminal:
        with (
            console.status("starting") as status,
            listening(lambda step, detail: status.update(_text(f"{step}  {detail}"))),
        ):
            yield
        return
    shown = [""]

    def show(step: str, detail: str) -> None:
        if step != shown[0]:
            shown[0] = step
            console.print(_text(f"{step}..."))

    with listening(show):
        yield


def print_error(message: str) -> None:
    console = Console(stderr=True, soft_wrap=True)
    first, *rest = message.split("\n")
    console.print(_text("error: ", "bold red") + _text(first))
    for line in rest:
        console.print(_text(line if line.startswith(" ") else f"  {line}"))


def print_report(report: Report, with_summary: bool = True) -> None:
    console = Console(soft_wrap=True)
    for header, rows in (
        ((), tables.facts(report, folds=True)),
        tables.decisions(report),
        tables.kept_in_fp32(report),
        tables.not_quantised(report, _MOST_NAMED),
        tables.closeness(report, folds=True),
        tables.timings(report),
        tables.layers(report, _MOST_LAYERS),
        tables.contenders(report),
    ):
        if rows:
            _print_table(console, header, rows)
    for regression in report.regressions:
        console.print(_text("regression: ", "red") + _text(regression))
    for warning in report.warnings:
        console.print(_text("warning: ", "yellow") + _text(warning))
    for hint in report.hints:
        console.print(_text("hint: ", "cyan") + _text(hint))
    if report.written:
        console.print(_text(f"wrote {', '.join(report.written)}"))
    if with_summary:
        console.print(_text(report.summary, _STATUS_COLOURS.get(report.exit_status, "bold red")))


def print_progress(line: str) -> None:
    Console(stderr=True, soft_wrap=True).print(_text(line))


def print_suite(suite: Report) -> None:
    """Print each failure in full, and then one line for each model."""
    console = Console(soft_wrap=True)
    for report in suite.models:
        if not report.passed:
            console.print(_text(f"--- {report.label}", "bold"))
            print_report(report, with_summary=False)
            for line in report.summary.split("\n"):
                console.print(_text(line, "red"))
            console.print()
    if suite.models:
        _print_table(console, *tables.overview(suite))
    for report in suite.models:
        for warning in report.warnings if report.passed else ():
            console.print(_text("warning: ", "yellow") + _text(f"{report.label}: {warning}"))
    print_report(suite)


def _print_table(console: Console, header: Row, rows: list[Row]) -> None:
    cells = [[_text(cell, _COLOURS.get(cell, "")) for cell in row] for row in rows]
    if header:
        cells.insert(0, [_text(cell, "bold") for cell in header])
    for column in list(zip(*cells, strict=True))[:-1]:
        width = max(cell.cell_len for cell in column)
        for cell in column:
            cell.pad_right(width - cell.cell_len)
    for row in cells:
        console.print(Text("  ").join(row))
    console.print()
