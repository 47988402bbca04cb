"""Write a report as JUnit XML: a suite for each model, a case for each level, shape and output."""

from collections import Counter
from collections.abc import Iterator
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from trtgraft.core.report import FAILED, PASSED, Check, Comparison, Report
from trtgraft.report.tables import facts, figure, printable, printable_lines, shapes_text

_COUNTED = {"failures": "failure", "errors": "error", "skipped": "skipped"}

_Case = tuple[str, str | None, str]  # its name; `failure`, `error`, `skipped` or None; its message


def to_junit(report: Report) -> str:
    root = Element("testsuites", name=f"trtgraft {report.command}")
    root.extend(map(_suite, report.parts))
    _count(root)
    del root.attrib["skipped"]  # Jenkins' schema allows it only on a <testsuite>.
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _suite(report: Report) -> Element:
    label = printable(report.label)
    suite = Element("testsuite", name=label)
    properties = SubElement(suite, "properties")
    for name, value in (("level", report.level or "none"), *facts(report)):
        SubElement(properties, "property", name=printable(name), value=printable(value))
    seen: Counter[str] = Counter()
    for name, fate, message in _cases(report):
        seen[name] += 1  # JUnit readers would merge cases that share a name.
        unique = name if seen[name] == 1 else f"{name} #{seen[name]}"
        case = SubElement(suite, "testcase", classname=label, name=printable(unique))
        headline = {"message": printable(message.partition("\n")[0])} if fate else {}
        SubElement(case, fate or "system-out", headline).text = printable_lines(message)
    if notes := [*report.warnings, *report.hints]:
        SubElement(suite, "system-out").text = "\n".join(map(printable, notes))
    _count(suite)
    return suite


def _count(element: Element) -> None:
    element.set("tests", str(len(element.findall(".//testcase"))))
    for attribute, tag in _COUNTED.items():
        element.set(attribute, str(len(element.findall(f".//{tag}"))))


def _cases(report: Report) -> list[_Case]:
    cases = [*_compared(report), *(("baseline", "failure", r) for r in report.regressions)]
    if report.passed is False and (
        report.outcome == "error" or all(fate != "failure" for _, fate, _ in cases)
    ):
        cases.append((report.command, "error", report.summary))
    if report.level != "engine":
        why = f"the engine was not run\n{report.summary}"
        unreached = [
            (_name("engine", check, result), "skipped", why)
            for check in report.checks
            for result in check.outputs
            if check.level == "graph"
        ]
        cases += unreached or [("engine", "skipped", why)]
    return cases


def _compared(report: Report) -> Iterator[_Case]:
    for check in report.checks:
        for result in check.outputs:
            # The graph may be inconclusive where the engine, which has the last word, is not.
            excused = result.verdict != FAILED and report.passed
            fate = None if result.verdict == PASSED else "skipped" if excused else "failure"
            yield _name(check.level, check, result), fate, _account(check, result)


def _name(level: str, check: Check, result: Comparison) -> str:
    case = check.case + f" in profile {check.profile}" * bool(check.profile)
    return f"{level}: {result.output} on {case} [{shapes_text(check.shapes)}]"


def _account(check: Check, result: Comparison) -> str:
    error = f"error {figure(result.max_error, '.2e')}, limit {figure(result.limit, '.2e')}"
    parts = (
        result.note,
        error * (result.max_error is not None),
        f"against {check.reference}" + " on generated inputs" * check.generated,
    )
    return f"{result.verdict}: {'; '.join(filter(None, parts))}"
