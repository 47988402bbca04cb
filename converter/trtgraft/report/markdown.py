"""Write a report as GitHub's Markdown. All text from a model or a user goes in code spans."""

import re
from collections.abc import Iterator

from trtgraft.core.report import Report
from trtgraft.report import tables
from trtgraft.report.tables import Table, printable

_MARKS = {"passed": "✅", "inconclusive": "⚠️", "unchecked": "⚪"}
_OURS = re.compile(r"[a-z]+|-|-?[0-9][0-9.e+-]*( ms)?")  # words and figures that cannot be markup
_LONGEST = 900_000  # bytes; GitHub drops a step's whole summary at 1 MiB
_CUT = "\n\n</details>\n\nCut short here: the other reports have the rest.\n"


def to_markdown(report: Report) -> str:
    blocks = [f"## {_mark(report)} trtgraft {report.command}: {_code(report.model)}"]
    if report.command == "check":
        blocks += [_code(report.summary), _table(tables.overview(report)), *_notes(report)]
    for part in sorted(report.parts, key=lambda part: bool(part.passed)):
        blocks += _section(part, titled=part is not report)
    text = "\n\n".join(filter(None, blocks)).encode()
    if len(text) > _LONGEST:
        return text[:_LONGEST].rpartition(b"\n")[0].decode() + _CUT
    return text.decode() + "\n"


def _section(report: Report, titled: bool) -> Iterator[str]:
    if titled:
        yield f"### {_mark(report)} {_code(report.label)}"
    yield "\n\n".join(_code(line.strip()) for line in report.summary.split("\n"))
    if report.checks or report.warnings or report.hints:
        yield f"<details{'' if report.passed else ' open'}><summary>Evidence</summary>"
        yield _table(tables.closeness(report))
        yield _table(tables.contenders(report))
        yield from _notes(report)
        yield _table((("", ""), tables.facts(report)))
        yield _table(tables.kept_in_fp32(report))
        yield _table(tables.not_quantised(report))
        yield "</details>"


def _notes(report: Report) -> Iterator[str]:
    kinds = {"Regression": report.regressions, "Warning": report.warnings, "Hint": report.hints}
    yield "\n".join(f"- {kind}: {_code(note)}" for kind, notes in kinds.items() for note in notes)


def _mark(report: Report) -> str:
    return _MARKS.get(report.outcome, "❌")


def _table(table: Table) -> str:
    header, rows = table
    lines = [header, ["---"] * len(header), *([_cell(cell) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) if rows else ""


def _cell(words: str) -> str:
    # Some parsers take the backslash before a bar as escaping the one that escapes the bar.
    spelled = words.replace("\\|", "\\x5c|")
    return words if _OURS.fullmatch(words) else _code(spelled).replace("|", "\\|")


def _code(words: str) -> str:
    text = printable(words)
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    padding = " " * ("`" in text)
    return f"{fence}{padding}{text}{padding}{fence}" if text else ""
