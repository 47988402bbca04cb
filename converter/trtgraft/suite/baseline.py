"""Fail a model whose error or latency has grown since an earlier report."""

import math
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from trtgraft.core.errors import InputError
from trtgraft.core.report import PASSED, Comparison, Report
from trtgraft.report.json import read_json
from trtgraft.report.tables import shapes_text

# Below these, a change is noise: a few FP32 roundings of the signal, and one kernel launch or two.
_ERROR_FLOOR = 1e-6
_CHANNEL_FLOOR = 1e-5
_LATENCY_FLOOR_MS = 0.01

_Place = tuple[str, str, str, str, int]  # level, output, case, shapes, and which of that name


@dataclass(frozen=True)
class Baseline:
    """The reports of an earlier run, by model, and how much worse a result may get, in percent."""

    models: dict[str, Report]
    error_margin: float
    latency_margin: float
    departed: tuple[str, ...] = ()  # Its models that the suite no longer has.

    @classmethod
    def read(
        cls, path: Path, names: Collection[str], error_margin: float, latency_margin: float
    ) -> "Baseline":
        """`names` are all of the suite's models, whether or not they are run now."""
        if not all(0 <= margin < math.inf for margin in (error_margin, latency_margin)):
            raise InputError("A margin must be a finite percentage, 0 or more.")
        models = {report.label: report for report in read_json(path).parts}
        if models.keys().isdisjoint(names):
            raise InputError(
                f"The baseline {path} has none of this suite's models.",
                "Write one with `trtgraft check SUITE --report FILE`.",
            )
        departed = tuple(name for name in models if name not in names)
        return cls(models, error_margin, latency_margin, departed)

    @property
    def warnings(self) -> list[str]:
        return [f"The baseline's model {name!r} has left the suite." for name in self.departed]

    def judge(self, report: Report) -> None:
        """Add any regressions to the report, and warn of what cannot be compared."""
        if report.outcome == "error":
            return
        if (old := self.models.get(report.label)) is None:
            report.warn("The baseline lacks this model, so nothing was compared with it.")
            if self.departed:
                _doubt(report, f"it lacks this model, which may be {self.departed[0]!r} renamed")
            return
        found = [*self._errors(report, old), *self._latency(report, old)]
        if found and report.exit_status != 1:
            report.passed, report.exit_status = False, 1
            more = f" (and {len(found) - 1} more)" * (len(found) > 1)
            report.summary = f"failed against the baseline: {found[0]}{more}"
        elif gap := _missing_evidence(report, old):
            _doubt(report, gap)
        report.regressions += found

    def _errors(self, report: Report, old: Report) -> Iterator[str]:
        now, before = _by_place(report), _by_place(old)
        if new := [place for place in now.keys() - before.keys() if place[0] != "emulation"]:
            report.warn(f"The baseline lacks {len(new)} of {len(now)} results. Write a new one.")
        if old.level == "engine" and report.level != "engine":
            report.warn("The baseline ran the engine and this run did not, so less was compared.")
        for place in (place for place in now if place in before):
            if now[place].verdict == PASSED != before[place].verdict:
                continue
            for error, was, floor, scale in _measures(now[place], before[place]):
                if error > max(was * (1 + self.error_margin / 100), floor):
                    level, output, case, *_ = place
                    yield (
                        f"the error of {output} on {case} at level {level} grew from {was:.2e} to "
                        f"{error:.2e} of {scale}; the margin is {self.error_margin:g}%"
                    )
                    break

    def _latency(self, report: Report, old: Report) -> Iterator[str]:
        now, was = report.latency, old.latency
        if now is None or was is None:
            if now is not was:
                report.warn("Latency was not compared: only one of the two runs measured it.")
        elif (report.gpu, now.shapes) != (old.gpu, was.shapes):
            setting = f"{old.gpu} at {shapes_text(was.shapes)}"
            report.warn(f"Latency was not compared: the baseline's is for {setting}.")
        elif now.median - was.median > max(
            was.median * self.latency_margin / 100, _LATENCY_FLOOR_MS
        ):
            yield (
                f"the median latency grew from {was.median:.4g} ms to {now.median:.4g} ms; "
                f"the margin is {self.latency_margin:g}%"
            )


def _by_place(report: Report) -> dict[_Place, Comparison]:
    results, seen = {}, Counter[tuple[str, str, str, str]]()
    for check in report.checks:
        for result in check.outputs:
            place = (check.level, result.output, check.case, shapes_text(check.shapes))
            seen[place] += 1
            results[*place, seen[place]] = result
    return results


def _measures(now: Comparison, old: Comparison) -> Iterator[tuple[float, float, float, str]]:
    """Yield each error that both results have, with its floor and what it is a share of.

    Shares let weights of another scale still compare. A version 1 baseline has only the first.
    """
    if now.max_error is not None and old.max_error is not None:
        shares = now.max_error / (now.signal or 1.0), old.max_error / (old.signal or 1.0)
        yield *shares, _ERROR_FLOOR, "the signal"
    if now.channel_error is not None and old.channel_error is not None:
        yield now.channel_error, old.channel_error, _CHANNEL_FLOOR, "a channel's scale"


def _missing_evidence(report: Report, old: Report) -> str | None:
    """Say what the baseline was meant to guard and did not, because no name or shape matches."""
    now, before = _by_place(report).keys(), _by_place(old).keys()
    if not (matched := now & before):
        return "none of its cases matches this run's"
    samples = [{c.case for c in each.checks if not c.generated} for each in (report, old)]
    if all(samples) and samples[0].isdisjoint(case for _, _, case, *_ in matched):
        return "none of its samples matches this run's"
    outputs = [{output for _, output, *_ in places} for places in (now, before)]
    if (new := outputs[0] - outputs[1]) and (gone := outputs[1] - outputs[0]):
        return f"it lacks the output {min(new)!r}, which may be {min(gone)!r} renamed"
    return None


def _doubt(report: Report, why: str) -> None:
    if report.passed:
        report.passed, report.exit_status = False, 5
        report.summary = f"inconclusive against the baseline: {why}; write a new one with --report"
