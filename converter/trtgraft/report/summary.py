"""The one line that says what was shown."""

from collections.abc import Iterable

from trtgraft.core.precision import CALIBRATED, HALF_TYPES
from trtgraft.core.report import EXPECTED, FAILED, INCONCLUSIVE, OTHER_MODEL, Check, Report


def summarise(report: Report, obstacle: str | None = None, remarks: Iterable[str] = ()) -> str:
    """`obstacle` is why the engine was not run. `remarks` are added unless it passed."""
    if report.passed is None:
        return f"{'built' if report.command == 'convert' else 'rewritten'}; not validated"
    subject = "the engine" if report.level == "engine" else "the rewritten graph"
    checks = [check for check in report.deciding_checks if check.level != "emulation"]
    if failed := _names(report.checks, FAILED):
        sources = (check.reference for check in report.checks if _names([check], FAILED))
        source = next((name for name in sources if name in (EXPECTED, OTHER_MODEL)), "the model")
        verdict = f"failed: {subject} differs from {source} in {failed}"
        if not _names((c for c in report.checks if c.level != "emulation"), FAILED):
            case = next(check.case for check in report.checks if _names([check], FAILED))
            emulation = f"emulated on the CPU, {report.precision or 'the engine'}"
            verdict = f"failed: {emulation} misses the limit in {failed}, on {case}"
        return "; ".join([verdict, *_advice(report), *remarks])
    if not report.passed:
        unsure = _names(report.checks, INCONCLUSIVE)
        gaps = report.coverage.gaps if report.coverage else ()
        reasons = [*[f"cannot judge {unsure}"] * bool(unsure), *gaps[:1]]
        parts = [f"inconclusive: {'; '.join(reasons) or 'nothing was compared'}"]
        results = (result for check in report.deciding_checks for result in check.outputs)
        parts += [r.note for r in results if r.verdict == INCONCLUSIVE and r.note][:1]
    else:
        cases = f"{len(checks)} set{'s' * (len(checks) != 1)} of inputs"
        reference = " and ".join(dict.fromkeys(check.reference for check in checks))
        parts = [f"passed at level {report.level}: {subject} matches {reference} on {cases}"]
        if repaired := sum(decision.rule == "repair" for decision in report.decisions):
            parts.append(f"{repaired} node{'s' * (repaired > 1)} repaired")
        if flipped := sum(check.through_decisions for check in checks):
            parts.append(f"{flipped} of them match once near-ties are decided in the same way")
        if report.weak_outputs:
            parts.append(f"weak evidence for {', '.join(report.weak_outputs)}")
    if report.level != "engine" and report.types and report.types.estimated:
        parts.append(f"the error of {report.precision} could only be estimated")
    if report.level == "build":
        parts.append(f"built; engine not run: {obstacle}")
    return "; ".join(parts if report.passed else [*parts, *remarks])


def _names(checks: Iterable[Check], verdict: str) -> str:
    results = (output for check in checks for output in check.outputs)
    return ", ".join(dict.fromkeys(r.output for r in results if r.verdict == verdict))


def _advice(report: Report) -> list[str]:
    ran_in_half = any(check.level != "graph" for check in report.checks)
    if ran_in_half and report.precision in CALIBRATED:
        return ["its scales suit only inputs like those that it was calibrated on"]
    if ran_in_half and report.precision in HALF_TYPES and report.command != "validate":
        return ["--precision auto finds the nodes that need FP32"]
    return []
