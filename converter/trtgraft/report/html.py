"""Write a report as one web page, with no script and nothing to fetch."""

import math
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

import jinja2

from trtgraft.core.report import HISTOGRAM_EDGES, Comparison, Report
from trtgraft.core.version import __version__
from trtgraft.report import tables
from trtgraft.report.scatter import scatter

_EDGES = ["0" if e == 0 else "1" if e == 1 else f"1e{math.log10(e):.0f}" for e in HISTOGRAM_EDGES]
_LABELS = [*_EDGES, f">{_EDGES[-1]}"]


@dataclass(frozen=True)
class _Bar:
    label: str
    count: int
    height: float  # from 0 to 1
    over: bool  # whether it holds an error past the limit


def to_html(report: Report) -> str:
    environment = jinja2.Environment(
        autoescape=True,
        finalize=_inert,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.from_string(files(__package__).joinpath("page.html").read_text("utf-8"))
    return page.render(
        report=report, tables=tables, bars=_bars, scatter=scatter, version=__version__
    )


def _inert(value: Any) -> Any:
    return tables.printable_lines(value) if type(value) is str else value


def _bars(result: Comparison) -> list[_Bar]:
    """Lay out an error histogram, on a log scale so that one wrong value in a million shows."""
    counts = result.histogram
    tallest = math.log1p(max(counts, default=0)) or 1
    limit = math.inf if result.limit is None else result.limit
    last = max((index for index, count in enumerate(counts) if count), default=0)
    bars = []
    for index, (label, count) in enumerate(zip(_LABELS, counts, strict=False)):
        floor = HISTOGRAM_EDGES[index - 1] * (result.signal or 1) if index else -1
        over = floor >= limit or (index == last and (result.max_error or 0) > limit)
        bars.append(_Bar(label, count, math.log1p(count) / tallest, over))
    return bars
