"""Write a report in each format that was asked for."""

import os
from collections.abc import Mapping
from pathlib import Path

from trtgraft.core.files import replacing
from trtgraft.core.report import Report
from trtgraft.report.json import to_json
from trtgraft.report.junit import to_junit
from trtgraft.report.markdown import to_markdown


def _to_html(report: Report) -> str:
    from trtgraft.report.html import to_html  # Jinja is slow to import

    return to_html(report)


_FORMATS = {"report": to_json, "junit": to_junit, "html": _to_html, "markdown": to_markdown}


def write_reports(report: Report, files: Mapping[str, Path]) -> None:
    for name, path in files.items():
        with replacing(path) as draft:
            draft.write_text(_FORMATS[name](report), encoding="utf-8")


def append_step_summary(report: Report) -> None:
    """Add the report to GitHub Actions' step summary. Failing to do so is only a warning."""
    if path := os.environ.get("GITHUB_STEP_SUMMARY"):
        try:
            with Path(path).open("a", encoding="utf-8") as summary:
                summary.write(f"\n{to_markdown(report)}")
        except OSError as problem:
            report.warn(f"Cannot add to the step summary {path}: {problem.strerror}.")
