"""Fail a model whose error or latency has grown since an earlier report."""

import math
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from trtgraft.core.errors import InputError
from trtgraft.core.report import Comparison, Report
from trtgraft.report.json import read_json
from trtgraft.report.tables import shapes_text

# Below these, a change is noise: a few FP32 roundings of the signal, and one kernel launch or two.
_ERROR_FLOOR = 1e-6
_LATENCY_FLOOR_MS = 0.01

_Place = tuple[str, str, str, str, int]  # level, output, case, shapes, and which of that name


@dataclass(frozen=True)
class Baseline:
    """The reports of an earlier run, by model, and how much worse a result may get, in percent."""

    models: dict[str, Report]
    error_margin: float
    latency_margin: float

    @classmethod
    def read(
        cls, path: Path, names: Collection[str], error_margin: float, latency_margin: float
    ) -> "Baseline":
        if not all(0 <= margin < math.inf for margin in (error_margin, latency_margin)):
            raise InputError("A margin must be a finite percentage, 0 or more.")
        models = {report.label: report for report in read_json(path).parts}
        if models.keys().isdisjoint(names):
            raise InputError(
                f"The baseline {path} has none of this suite's models. "
                "Write one with `trtgraft check SUITE --report FILE`."
            )
        return cls(models, error_margin, latency_margin)

    def judge(self, report: Report) -> None:
        """Add any regressions to the report, and warn of what cannot be compared."""
        if report.outcome == "error":
            return
        if (old := self.models.get(report.label)) is None:
            report.warn("The baseline lacks this model, so nothing was compared with it.")
            return
        found = [*self._errors(report, old), *self._latency(report, old)]
        if found and report.exit_status != 1:
            report.passed, report.exit_status = False, 1
            more = f" (and {len(found) - 1} more)" * (len(found) > 1)
            report.summary = f"failed against the baseline: {found[0]}{more}"
        report.regressions += found

    def _errors(self, report: Report, old: Report) -> Iterator[str]:
        now, before = _by_place(report), _by_place(old)
        if new := now.keys() - before.keys():
            report.warn(f"The baseline lacks {len(new)} of {len(now)} results. Write a new one.")
        if old.level == "engine" and report.level != "engine":
            report.warn("The baseline ran the engine and this run did not, so less was compared.")
        for place in (place for place in now if place in before):
            error, was = _share(now[place]), _share(before[place])
            if error is None or was is None:
                continue
            if error > max(was * (1 + self.error_margin / 100), _ERROR_FLOOR):
                level, output, case, *_ = place
                yield (
                    f"the error of {output} on {case} at level {level} grew from {was:.2e} to "
                    f"{error:.2e} of the signal; the margin is {self.error_margin:g}%"
                )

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


def _share(result: Comparison) -> float | None:
    """Return the error over the signal, so that weights of another scale still compare."""
    return None if result.max_error is None else result.max_error / (result.signal or 1.0)
