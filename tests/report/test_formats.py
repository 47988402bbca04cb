import json
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from tests.reports import model_report, suite_report
from trtgraft.core.errors import ConversionError, InputError
from trtgraft.core.report import Report
from trtgraft.report.files import append_step_summary
from trtgraft.report.html import to_html
from trtgraft.report.json import read_json, to_json
from trtgraft.report.junit import to_junit
from trtgraft.report.markdown import to_markdown
from trtgraft.report.schema import json_schema
from trtgraft.report.terminal import print_suite

PUBLISHED = Path(__file__).parents[2] / "docs" / "report.schema.json"
ODD_NAMES = [
    '<img src=x>"&amp;]]>',
    "`` <b>a|b\\|<i>c</i>` [link](x) **bold**",
    "\n::error::x\x1b[2J\x00\udcff ##[error]",
]


def refused(name="broken"):
    report = Report("convert", name, name=name)
    report.refuse(ConversionError(f"The worker crashed\n  in {name}"))
    return report


def mixed():
    return suite_report(
        model_report("good", ms=1.5),
        model_report("bad", error=0.5),
        model_report("built", level="build"),
        model_report("unsure", verdict="inconclusive"),
        refused(),
    )


def odd(name):
    report = model_report(name, error=0.5, output=name)
    report.warn(name)
    return suite_report(report, refused(name + "2"))


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, *(name for name, _ in attributes)))

    def handle_data(self, data):
        self.text += data


def test_junit_has_a_case_for_each_level_shape_and_output():
    root = ElementTree.fromstring(to_junit(mixed()))
    fates = {suite.get("name"): [case[0].tag for case in suite.iter("testcase")] for suite in root}
    assert fates == {
        "good": ["system-out"] * 4,
        "bad": ["failure"] * 4,
        "built": ["system-out"] * 2 + ["skipped"] * 2,
        "unsure": ["failure"] * 4,
        "broken": ["error", "skipped"],
    }
    assert root.attrib.keys() == {"name", "tests", "failures", "errors"}  # as Jenkins allows
    assert [root.get(n) for n in ("tests", "failures", "errors")] == ["18", "8", "1"]
    assert [suite.get("skipped") for suite in root] == ["0", "0", "2", "0", "1"]


def test_junit_is_red_when_nothing_was_compared():
    report = Report("convert", "m")
    report.conclude("engine", "inconclusive")
    assert ElementTree.fromstring(to_junit(report)).get("errors") == "1"


def test_json_comes_back_as_it_went(tmp_path):
    (path := tmp_path / "r.json").write_text(to_json(mixed()), encoding="utf-8-sig")
    assert read_json(path) == mixed()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not a trtgraft report"),
        ("[]", "not a trtgraft report"),
        ('{"schema": 1}', "not a trtgraft report"),
        ('{"schema": 1, "command": "check", "model": "", "passed": "yes"}', "passed: input"),
        ('{"schema": 2}', "newer"),
        ('{"schema": NaN}', "not JSON compliant"),
    ],
)
def test_a_file_that_is_no_report_is_named(tmp_path, text, message):
    (path := tmp_path / "r.json").write_text(text)
    with pytest.raises(InputError, match=message):
        read_json(path)


def test_the_published_schema_is_current_and_describes_the_report():
    assert json.loads(PUBLISHED.read_text()) == json_schema(), "run `make schema`"
    jsonschema = pytest.importorskip("jsonschema")
    document = json.loads(to_json(mixed()))
    jsonschema.validate(document, json_schema())
    document["models"][0]["checks"][0]["outputs"][0]["max_error"] = "small"
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(document, json_schema())


def test_the_page_shows_decisions_errors_histograms_and_latency():
    page = Page(to_html(mixed()))
    assert all(words in page.text for words in ("CumSum", "5.00e-01", "3 values", "median 1.5 ms"))
    assert not any({"script", "src", "link"} & set(tag) for tag in page.tags)


@pytest.mark.parametrize("name", ODD_NAMES, ids=["xml", "markdown", "control"])
def test_names_stay_text(name, capsys):
    def markdown(report):
        return MarkdownIt("commonmark").enable("table").render(to_markdown(report))

    for render in (to_html, markdown):
        assert Page(render(odd(name.replace("\n", "")))).tags == Page(render(odd("A b"))).tags
        render(odd(name)).encode()
    assert ElementTree.fromstring(to_junit(odd(name)))[0].get("name").startswith(name[:1].strip())
    print_suite(odd(name))
    shown = capsys.readouterr().out
    assert "\x1b" not in shown and "##[" not in shown
    assert not any(line.lstrip().startswith("::") for line in shown.splitlines())


def test_the_step_summary_is_added_to_and_stays_under_githubs_limit(tmp_path, monkeypatch):
    (path := tmp_path / "summary").write_text("earlier")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(path))
    many = [model_report(str(number), output="é" * 9000) for number in range(30)]
    append_step_summary(suite_report(*many, model_report("bad", error=1)))
    text = path.read_text(encoding="utf-8")
    assert text.startswith("earlier\n") and "failed in y" in text and "Cut short" in text
    assert path.stat().st_size < 2**20
