"""Sum up the rows: the share that is caught, the misses, and the engines that have no fault."""

from collections import Counter
from collections.abc import Sequence
from itertools import starmap

from benchmarks.planted_faults.draw import KINDS
from benchmarks.planted_faults.effect import COUNTED_SHARE
from benchmarks.planted_faults.trial import ERROR, NOT_JUDGED, PLAIN, TOO_SMALL, Row
from trtgraft.core.report import FAILED, INCONCLUSIVE, PASSED

_COLUMNS = ("Drawn", "Move 5%", "Failed", "Inconclusive", "Missed", "Error", "Not judged", "Caught")


def _line(label: str, faults: Sequence[Row]) -> str:
    """An error is not a catch: it shows nothing of the validator."""
    count = Counter(row["verdict"] for row in faults)
    moving = len(faults) - count[TOO_SMALL]
    caught, judged = count[FAILED] + count[INCONCLUSIVE], moving - count[NOT_JUDGED]
    verdicts = [count[verdict] for verdict in (FAILED, INCONCLUSIVE, PASSED, ERROR, NOT_JUDGED)]
    cells = [label, len(faults), moving, *verdicts, f"{caught / judged:.1%}" if judged else ""]
    return f"| {' | '.join(map(str, cells))} |"


def _by(key: str, labels: Sequence[str], faults: Sequence[Row]) -> list[str]:
    head = [f"| {' | '.join([key.capitalize(), *_COLUMNS])} |", "|---" * (1 + len(_COLUMNS)) + "|"]
    lines = [_line(label, [row for row in faults if row[key] == label]) for label in labels]
    flips = [row for row in faults if row["without_flips"] < COUNTED_SHARE <= row["shift"]]
    rest = [row for row in faults if row not in flips]
    totals = {"**all**": faults, "of which move 5% only by a flip": flips, "**the others**": rest}
    return [*head, *lines, *starmap(_line, totals.items()), ""]


def summary(rows: Sequence[Row]) -> str:
    faults = [row for row in rows if "kind" in row]
    lines = _by("kind", KINDS, faults) + _by("model", sorted({r["model"] for r in faults}), faults)
    for row in (row for row in faults if row["verdict"] in (PASSED, ERROR)):
        why = row["note"] or "through decisions" * row["through_decisions"]
        fate = "Missed" if row["verdict"] == PASSED else "Error"
        shift = f"shift {row['shift']:.2g} ({row['without_flips']:.2g} without flips)"
        fault = f"{row['model']}, {row['kind']}, {shift}: {row['name']}"
        lines.append(f"- {fate}: {fault}" + f" ({why})" * bool(why))
    controls = [row for row in rows if "kind" not in row]
    for row in (row for row in controls if row["verdict"] != PASSED):
        lines.append(f"- {row['model']}, {row['name']}: {row['verdict']}. {row['note']}")
    lines.append("")
    for label, is_plain in (("plain engines", True), ("engines with no fault selected", False)):
        verdicts = [row["verdict"] for row in controls if (row["name"] == PLAIN) == is_plain]
        lines.append(f"{verdicts.count(PASSED)} of {len(verdicts)} {label} passed.")
    return "\n".join(lines)
