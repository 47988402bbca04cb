"""The one line that says what was shown."""

from collections.abc import Iterable

from trtgraft.core.precision import HALF_TYPES
from trtgraft.core.report import FAILED, INCONCLUSIVE, Report


def summarise(report: Report, obstacle: str | None = None, remarks: Iterable[str] = ()) -> str:
    """`obstacle` is why the engine was not run. `remarks` are added to a failure."""
    if report.passed is None:
        return f"{'built' if report.command == 'convert' else 'rewritten'}; not validated"
    subject = "the engine" if report.level == "engine" else "the rewritten graph"
    checks = [c for c in report.checks if (c.level == "engine") == (report.level == "engine")]
    results = [output for check in checks for output in check.outputs]
    if failed := _names(report, FAILED):
        verdict = f"failed: {subject} differs from the model in {failed}"
        return "; ".join([verdict, *_advice(report), *remarks])
    if not report.passed:
        unsure = _names(report, INCONCLUSIVE)
        parts = [f"inconclusive: {f'cannot judge {unsure}' if unsure else 'nothing was compared'}"]
    else:
        cases = f"{len(checks)} set{'s' * (len(checks) != 1)} of inputs"
        parts = [
            f"passed at level {report.level}: {subject} matches {checks[0].reference} on {cases}"
        ]
        strong = {result.output for result in results if not result.weak}
        if weak := sorted({result.output for result in results} - strong):
            parts.append(f"weak evidence for {', '.join(weak)}")
    if report.level != "engine" and report.types and report.types.estimated:
        parts.append(f"the error of {report.precision} could only be estimated")
    if report.level == "build":
        parts.append(f"built; engine not run: {obstacle}")
    return "; ".join(parts)


def _names(report: Report, verdict: str) -> str:
    results = (output for check in report.checks for output in check.outputs)
    return ", ".join(dict.fromkeys(r.output for r in results if r.verdict == verdict))


def _advice(report: Report) -> list[str]:
    advice = []
    if (report.command, report.level, report.precision) == ("convert", "engine", "tf32"):
        advice.append("--precision fp32 is the thing to try")
    if report.level == "engine" and report.precision in HALF_TYPES and report.command == "convert":
        advice.append("--precision auto finds the nodes that need FP32")
    return advice
