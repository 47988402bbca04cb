"""Combine the reports of a suite's models, from one run or from its shards, into one verdict."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from trtgraft.core.errors import InputError
from trtgraft.core.options import LEVELS
from trtgraft.core.report import Report
from trtgraft.report.json import read_json

# The status of a suite is the first of these that any model has: the models' own faults first.
_PRECEDENCE = (1, 3, 2, 4, 5, 0)


def conclude(suite: Report) -> None:
    models = suite.models
    if not models:
        suite.summary = "this shard has no model; nothing was checked"
        return
    statuses = {report.exit_status for report in models}
    suite.exit_status = next((status for status in _PRECEDENCE if status in statuses), 3)
    suite.passed = all(report.passed for report in models)
    suite.level = min((report.level for report in models), key=[None, *LEVELS].index)
    total = f"{len(models)} model{'s' * (len(models) != 1)}"
    if suite.passed:
        unrun = sum(report.level != "engine" for report in models)
        suite.summary = f"passed at level {suite.level}: {total}"
        suite.summary += f"; {unrun} built but not run" * bool(unrun)
    else:
        counts = Counter(report.outcome for report in models)
        tally = ", ".join(
            f"{n} {word}{'s' * (word == 'error' and n > 1)}" for word, n in counts.items()
        )
        suite.summary = f"not passed: of {total}, {tally}"
        suite.summary += "; this machine falls short" * (suite.exit_status == 4)
    weak = [
        f"{', '.join(r.weak_outputs)} of {r.label}" for r in models if r.passed and r.weak_outputs
    ]
    suite.summary += f"; weak evidence for {', and for '.join(weak)}" * bool(weak)


def shard_slice(text: str | None) -> slice:
    """Parse `--shard`, where `2/4` means the second of every four models."""
    if text is None:
        return slice(None)
    match = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise InputError(
            f"--shard cannot be {text!r}.", "Write I/N, with I from 1 to N, as in 1/4."
        )
    return slice(int(match[1]) - 1, None, int(match[2]))


def merge_shards(paths: Sequence[Path]) -> Report:
    """Merge shards' reports. A missing model is an error, so a dead job cannot give a pass."""
    shards = [read_json(path) for path in paths]
    found: dict[str, Report] = {}
    for path, shard in zip(paths, shards, strict=True):
        if shard.command != "check":
            raise InputError(f"{path} is a report of `{shard.command}`.", "Give those of `check`.")
        if not shard.roster:
            raise InputError(
                f"{path} lists no model.", "Give the report that `check --report` wrote."
            )
        if shard.roster != shards[0].roster:
            raise InputError(
                f"{path} and {paths[0]} list different models.", "Merge one run's shards."
            )
        for report in shard.models:
            if found.setdefault(report.label, report) is not report:
                raise InputError(
                    f"{path} repeats the model {report.label!r}.", "Give each shard once."
                )
    suite = Report("check", shards[0].model, roster=shards[0].roster)
    suite.warn(*(warning for shard in shards for warning in shard.warnings))
    suite.models = [found.get(name) or _missing(name) for name in suite.roster]
    return suite


def _missing(name: str) -> Report:
    report = Report("convert", name, name=name)
    report.refuse(
        InputError("No shard reported this model.", "Find out why its job left no report.")
    )
    return report
