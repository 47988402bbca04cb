"""The report and progress at a terminal, and as plain lines anywhere else."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.text import Text

from trtgraft.core.progress import listening
from trtgraft.core.report import FAILED, INCONCLUSIVE, PASSED, Check, Comparison, Report

_COLOURS = {PASSED: "green", INCONCLUSIVE: "yellow", FAILED: "red", "refused": "red"}
_STATUS_COLOURS = {0: "bold green", 5: "bold yellow"}

Row = Sequence[str]


def _text(words: str, style: str = "") -> Text:
    """Names come from models: they must not be read as markup, or steer the terminal."""
    return Text("".join(c if c.isprintable() else ascii(c)[1:-1] for c in words), style)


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
        ((), _facts(report)),
        _decisions(report),
        (("level", "output", "error", "limit", "verdict", "worst on"), _closeness(report)),
    ):
        if rows:
            _print_table(console, header, rows)
    for warning in report.warnings:
        console.print(_text("warning: ", "yellow") + _text(warning))
    for hint in report.hints:
        console.print(_text("hint: ", "cyan") + _text(hint))
    if report.written:
        console.print(_text(f"wrote {', '.join(report.written)}"))
    if with_summary:
        console.print(_text(report.summary, _STATUS_COLOURS.get(report.exit_status, "bold red")))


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


def _facts(report: Report) -> list[Row]:
    setting = (str(report.target), report.precision, report.gpu)
    rows: list[Row] = [("target", ", ".join(filter(None, setting)))] if report.target else []
    rows += [(label, str(value)) for label, value in report.details.items()]
    rows += [
        (f"{'values' if span.of_values else 'shapes'} of {name}", str(span))
        for name, span in report.profile.items()
    ]
    return rows + [("interface", str(change)) for change in report.interface_changes]


def _decisions(report: Report) -> tuple[Row, list[Row]]:
    if report.command == "inspect":
        each: list[Row] = [(d.node, d.op, d.action, d.why) for d in report.decisions]
        return ("node", "operator", "action", "why"), each
    groups = Counter(
        ("various" if d.rule == "fold" else d.op, d.action, d.why) for d in report.decisions
    )
    return ("nodes", "operator", "action", "why"), [(str(n), *key) for key, n in groups.items()]


def _closeness(report: Report) -> list[Row]:
    """One row for each level and output: its worst case."""
    rows: list[Row] = []
    for level, checks in itertools.groupby(report.checks, lambda check: check.level):
        results: dict[str, list[tuple[Comparison, Check]]] = {}
        for check in checks:
            for output in check.outputs:
                results.setdefault(output.output, []).append((output, check))
        for name, pairs in results.items():
            worst, check = max(pairs, key=lambda pair: _badness(pair[0]))
            case = check.case + " (generated inputs)" * check.generated
            figures = ("-" if x is None else f"{x:.1e}" for x in (worst.max_error, worst.limit))
            rows.append(
                (level, name, *figures, worst.verdict, "; ".join(filter(None, (case, worst.note))))
            )
    return rows


def _badness(result: Comparison) -> tuple[int, bool, float]:
    share = (result.max_error or 0) / (result.limit or 1)
    return (
        (PASSED, INCONCLUSIVE, FAILED).index(result.verdict),
        bool(result.note) and not result.weak,
        share,
    )
