"""A report as rows of plain text, which every format for people then lays out in its own way."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import astuple, replace
from typing import TypeVar

from trtgraft.core.precision import CALIBRATED, Kept, Quantisation, Types
from trtgraft.core.report import FAILED, INCONCLUSIVE, PASSED, Check, Comparison, Report, Timing
from trtgraft.core.shapes import Shape, format_shape

Row = Sequence[str]
Table = tuple[Row, list[Row]]

_Item = TypeVar("_Item")

_LONGEST_NAME = 44
_LEAST_FOLDED = 5
_WEIGHTS_ONLY = "its input is not quantised, so it computes in FP16 from quantised weights"
_NUMBER = re.compile(r"(?<!^profile )(?<!^trial )\d+")


def printable(words: str) -> str:
    """Escape control characters, which XML forbids and terminals obey."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in words)


def printable_lines(words: str) -> str:
    return "\n".join(map(printable, words.split("\n")))


def figure(value: float | None, form: str = ".1e") -> str:
    return "-" if value is None or not math.isfinite(value) else format(value, form)


def shapes_text(shapes: dict[str, Shape]) -> str:
    return ", ".join(f"{name}:{format_shape(shape)}" for name, shape in shapes.items())


def facts(report: Report, folds: bool = False) -> list[Row]:
    """With `folds`, one row stands for many that differ only by a number, such as a cache's."""
    setting = (str(report.target), report.precision, report.gpu)
    rows: list[Row] = [("target", ", ".join(filter(None, setting)))] if report.target else []
    in_timings = ("min ms", "median ms", "p90 ms", "p99 ms") if report.timings else ()
    rows += [(name, str(value)) for name, value in report.details.items() if name not in in_timings]
    rows += _types(report.types) if report.types else []
    rows += [("cache", "the engine was not built again")] if report.cached else []
    for index, profile in enumerate(report.profiles or [report.profile]):
        label = f"profile {index}: " * (len(report.profiles) > 1)
        rows += [
            (f"{label}{'values' if span.of_values else 'shapes'} of {name}", str(span))
            for name, span in profile.items()
        ]
    if coverage := report.coverage:
        rows += [("checked", line) for line in coverage.lines]
        rows += [("no evidence", gap) for gap in coverage.gaps]
    if (times := report.latency) and report.command != "bench":
        spread = f"min {times.min:.4g}, p90 {times.p90:.4g}, p99 {times.p99:.4g}"
        where = f"{times.runs} runs at {shapes_text(times.shapes) or 'no input'}"
        rows.append(("latency", f"median {times.median:.4g} ms ({spread}); {where}"))
    rows = [(label, *group[0][1:]) for label, group in _families(rows, tuple, folds)]
    changes = _families(report.interface_changes, astuple, folds)
    return rows + [("interface", str(replace(group[0], tensor=name))) for name, group in changes]


def _types(types: Types) -> list[Row]:
    def shares(counts: dict[str, int]) -> str:
        total = sum(counts.values())
        return ", ".join(f"{n / total:.1%} {name} ({n:,})" for name, n in counts.items() if n)

    counted = (("nodes", types.nodes), ("weights", types.weights))
    rows: list[Row] = [(label, shares(counts)) for label, counts in counted if shares(counts)]
    rows += [("masks", f"{len(types.masks)} clamped to the half range")] if types.masks else []
    guess = ", estimated by emulation on the CPU" * types.estimated
    for number, trial in enumerate(types.trials, start=1):
        wider = "FP16" if trial.precision in CALIBRATED else "FP32"
        moved = f", {trial.moved} more in {wider}" * bool(trial.moved)
        error = f"; error {figure(trial.error)}{guess}" * (trial.error is not None)
        error = error if trial.cosine is None else f"; least cosine {trial.cosine:.5f}{guess}"
        rows.append((f"trial {number}", f"{trial.precision}{moved}: {trial.outcome}{error}"))
    plan = types.quantisation or Quantisation()
    if plan.layers:
        count = f"{len(plan.scales or ())} of {len(plan.layers) + len(plan.kept)} layers"
        more = f", and the weights of {len(plan.weights_only)} more" * bool(plan.weights_only)
        rows.append(("quantised", f"{count}{more}; calibrated by {plan.calibrator}"))
    if types.held_out_cosine is not None:
        least = f"at least {types.held_out_cosine:.5f} on the samples that were held out"
        rows.append(("cosine", least + guess))
    if types.error is not None and not plan.layers:  # Quantisation is not judged by this error.
        rows.append(("error", f"{figure(types.error)} of its channel's scale{guess}"))
    return rows + ([("speed-up", f"{types.speed_up:.2f} times TF32")] if types.speed_up else [])


def kept_in_fp32(report: Report) -> Table:
    """Count the nodes kept in FP32 by reason. The JSON and the web page list every node."""
    groups = _by_reason(report.types.kept if report.types else ())
    rows: list[Row] = [(str(len(nodes)), why, nodes[0]) for why, nodes in groups.items()]
    return ("in FP32", "why", "first"), rows


def not_quantised(report: Report, most: int | None = None) -> Table:
    """List by reason the layers that INT8 or FP8 left out, naming the `most` first of each."""
    plan, rows = (report.types and report.types.quantisation) or Quantisation(), list[Row]()
    halved = [Kept(name, "", _WEIGHTS_ONLY) for name in plan.weights_only]
    for why, nodes in _by_reason([*halved, *plan.kept]).items():
        more = len(nodes) - len(named := nodes[:most])
        rows.append((str(len(nodes)), why, ", ".join(named) + f" and {more} more" * bool(more)))
    return ("not quantised", "why", "layers"), rows


def _by_reason(nodes: Sequence[Kept]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for kept in nodes:
        groups.setdefault(kept.why, []).append(kept.node)
    return groups


def decisions(report: Report) -> Table:
    if report.command == "inspect":
        each: list[Row] = [(d.node, d.op, d.action, d.account) for d in report.decisions]
        return ("node", "operator", "action", "why"), each
    groups = Counter(
        ("various" if d.rule == "fold" else d.op, d.action, d.account) for d in report.decisions
    )
    return ("nodes", "operator", "action", "why"), [(str(n), *key) for key, n in groups.items()]


def worst_cases(report: Report) -> list[tuple[Check, Comparison]]:
    """Return the worst result for each level and output."""
    results: dict[tuple[str, str], list[tuple[Check, Comparison]]] = {}
    for check in report.checks:
        for output in check.outputs:
            results.setdefault((check.level, output.output), []).append((check, output))
    return [max(pairs, key=lambda pair: _badness(pair[1])) for pairs in results.values()]


def timings(report: Report) -> Table:
    def row(timing: Timing) -> Row:
        times = timing.latency
        spread = (f"{ms:.4g}" for ms in (times.min, times.median, times.p90, times.p99))
        return timing.runner, str(times.runs), *spread, f"{timing.runs_per_second:,.1f}"

    header = ("runner", "runs", "min ms", "median", "p90", "p99", "runs per second")
    return header, list(map(row, report.timings))


def contenders(report: Report) -> Table:
    stock = next((each.ms for each in report.contenders), None)
    rows: list[Row] = [
        (
            str(number),
            each.change,
            figure(each.ms, ".4g"),
            figure(each.noise, ".1%"),
            figure(stock and each.ms and stock / each.ms, ".2f"),
            figure(each.error),
            each.outcome + ": chosen" * each.chosen,
        )
        for number, each in enumerate(report.contenders)
    ]
    return ("#", "candidate", "ms", "noise", "speed-up", "error", "outcome"), rows


def layers(report: Report, most: int | None = None) -> Table:
    """List the slowest layers first or, where none was timed, those that fuse the most nodes."""
    total = sum(layer.ms or 0 for layer in report.layers)
    ranked = sorted(report.layers, key=lambda layer: (-(layer.ms or 0), -len(layer.nodes)))
    rows: list[Row] = []
    for layer in ranked[:most]:
        times = (figure(layer.ms, ".4f"), figure((layer.ms or 0) / total, ".1%")) if total else ()
        name, nodes = layer.name, layer.nodes
        if most:
            name = name if len(name) <= _LONGEST_NAME else f"...{name[-_LONGEST_NAME:]}"
            nodes = nodes if len(nodes) < 3 else (nodes[0], f"{len(nodes) - 1} more")
        rows.append((*times, name, ", ".join(nodes)))
    if rest := len(ranked) - len(rows):
        rows.append((*("", "") * bool(total), f"{rest} more layers, which --report lists", ""))
    return (*("ms", "share") * bool(total), "layer", "nodes"), rows


def closeness(report: Report, folds: bool = False) -> Table:
    """With `folds`, many outputs that differ only by a number get one row, for the worst."""
    rows: list[Row] = []
    cases = worst_cases(report)
    for label, group in _families(cases, lambda c: (c[1].output, c[0].level, c[1].verdict), folds):
        check, worst = max(group, key=lambda pair: _badness(pair[1]))
        case = check.case + " (generated inputs)" * check.generated
        case += f" in profile {check.profile}" * bool(check.profile)
        figures = (figure(worst.max_error), figure(worst.limit), figure(worst.snr, ".0f"))
        note = "; ".join(filter(None, (case, worst.note)))
        rows.append((check.level, label, *figures, worst.verdict, note))
    return ("level", "output", "error", "limit", "SNR dB", "verdict", "worst on"), rows


def overview(suite: Report) -> Table:
    rows: list[Row] = []
    for report in suite.parts:
        results = [result for check in report.deciding_checks for result in check.outputs]
        worst = max(results, key=_badness, default=Comparison("", ""))
        figures = figure(worst.max_error), figure(worst.limit)
        latency = f"{report.latency.median:.4g} ms" if report.latency else "-"
        engine = {True: "cached", False: "built", None: "-"}[report.cached]
        rows.append((report.outcome, report.label, report.level or "-", *figures, latency, engine))
    return ("result", "model", "level", "worst error", "limit", "latency", "engine"), rows


def _families(
    items: Sequence[_Item], describe: Callable[[_Item], Row], folds: bool
) -> Iterator[tuple[str, list[_Item]]]:
    """Group the items whose names, which start their descriptions, differ only in numbers."""
    groups: dict[tuple[str, ...], list[_Item]] = {}
    keys = [(_NUMBER.sub("*", name), *rest) for name, *rest in map(describe, items)]
    for key, item in zip(keys, items, strict=True):
        groups.setdefault(key, []).append(item)
    for key, item in zip(keys, items, strict=True):
        if not folds or len(groups[key]) < _LEAST_FOLDED:
            yield describe(item)[0], [item]
        elif item is groups[key][0]:
            yield f"{key[0]} ({len(groups[key])} of them)", groups[key]


def _badness(result: Comparison) -> tuple[int, bool, float, int]:
    share = (result.max_error or 0) / (result.limit or 1)
    severity = (PASSED, INCONCLUSIVE, FAILED).index(result.verdict)
    return severity, bool(result.note) and not result.weak, share, sum(result.histogram)
