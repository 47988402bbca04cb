"""For a project's own tests. It needs no particular test runner."""

from typing import TYPE_CHECKING, Unpack

from trtgraft.api import convert
from trtgraft.core.errors import Error, InputError
from trtgraft.core.options import Keywords, StrPath
from trtgraft.core.report import PASSED, Report
from trtgraft.report.tables import figure, printable, printable_lines
from trtgraft.worker import work_folder

if TYPE_CHECKING:
    import onnx

__all__ = ["assert_converts"]


def assert_converts(
    model: "StrPath | onnx.ModelProto", output: StrPath | None = None, **options: Unpack[Keywords]
) -> Report:
    """Convert and validate, and raise AssertionError with the reason unless the result passes.

    It requires level `engine` unless `require` asks for less, so a machine with no GPU fails.
    The engine is kept only if `output` names a place for it.
    """
    __tracebackhide__ = True  # pytest then points at the caller's line
    if options.get("validate") is False:
        raise InputError("With validate=False there is nothing to assert.", 'Use require="build".')
    options["require"] = options.get("require") or "engine"
    try:
        with work_folder() as folder:
            report = convert(model, output or folder / "model.engine", **options)
    except Error as refusal:
        raise AssertionError(printable_lines(str(refusal))) from None
    if not report.passed:
        raise AssertionError("\n".join(map(printable, _reasons(report))))
    if output is None:
        report.written = [path for path in report.written if not path.startswith(str(folder))]
    return report


def _reasons(report: Report) -> list[str]:
    wrong = (
        f"  {result.output} on {check.case} at level {check.level}: "
        f"error {figure(result.max_error)}, limit {figure(result.limit)}. {result.note}".rstrip()
        for check in report.checks
        for result in check.outputs
        if result.verdict != PASSED
    )
    return [report.summary, *wrong, *report.warnings, *report.hints]
