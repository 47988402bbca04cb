"""Reports of known content, for the code that reads and shows them."""

from trtgraft.core.report import Check, Comparison, Decision, Latency, Report, verdict_of
from trtgraft.core.shapes import ShapeRange
from trtgraft.core.target import RTX, Target
from trtgraft.suite.verdict import conclude


def model_report(name="m", error=1e-5, level="engine", ms=None, output="y", verdict=None):
    verdict = verdict or ("passed" if error <= 1e-3 else "failed")
    histogram = (1, 0, 0, 0, 3, 0, 0, 0, 0, 0, 0)
    result = Comparison(output, verdict, error, 1e-3, 1.0, cosine=1, snr=9.0, histogram=histogram)
    report = Report("convert", f"{name}.onnx", name=name, target=Target(RTX, "1.6.1"), gpu="A")
    report.profile = {"x": ShapeRange((1,), (2,), (3,))}
    report.decisions = [Decision(name, "CumSum", "cumsum", "rewritten", "why")]
    for where in ("graph", "engine")[: 1 + (level == "engine")]:
        report.checks += [
            Check(where, f"n={n}", True, {"x": (n,)}, "ORT", (result,)) for n in (1, 3)
        ]
    report.conclude(level, verdict_of(report.checks))
    report.summary = f"{report.outcome} in {output}"
    report.latency = ms and Latency({"x": (2,)}, 100, ms, ms, ms, ms)
    return report


def suite_report(*models, roster=None):
    suite = Report("check", "suite.toml", models=list(models))
    suite.roster = roster or [model.name for model in models]
    conclude(suite)
    return suite
