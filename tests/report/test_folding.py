from trtgraft.core.report import Check, Comparison, Report
from trtgraft.core.shapes import ShapeRange
from trtgraft.report.terminal import print_report


def test_a_deep_decoders_report_fits_on_a_screen_and_hides_no_failure(capsys):
    names = [f"{layer}.{part}" for layer in range(30) for part in ("key", "value")]
    results = [Comparison(f"present.{n}", "passed", 1e-4 * (1 + (n == "3.key")), 1) for n in names]
    results[14] = Comparison("present.7.key", "failed", 2.0, 1.0)
    report = Report("convert", "m.onnx")
    report.profile = {f"past.{name}": ShapeRange((0,), (4,), (8,)) for name in names}
    report.checks = [Check("engine", "opt", True, {}, "ONNX Runtime", tuple(results))]
    print_report(report, with_summary=False)
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines() if line]
    assert len(lines) == 6 and "shapes of past.*.key (30 of them) 0 : 4 : 8" in lines
    assert any(line.startswith("engine present.*.key (29 of them) 2.0e-04") for line in lines)
    assert any(line.startswith("engine present.7.key 2.0e+00") for line in lines)
