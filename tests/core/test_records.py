import pytest

from trtgraft.core.records import from_json
from trtgraft.core.report import Comparison, Report

SOUND = {"output": "y", "verdict": "passed", "limit": 1, "histogram": [1, 2]}


def test_a_record_is_read_in_its_own_types_without_the_fields_of_a_later_release():
    read = from_json(Comparison, SOUND | {"later": [1]})
    assert read == Comparison("y", "passed", limit=1.0, histogram=(1, 2))


@pytest.mark.parametrize(
    "fault",
    [{"weak": 1}, {"limit": "1"}, {"limit": True}, {"histogram": [1.5]}, {"output": None}],
    ids=str,
)
def test_no_value_is_coerced_to_another_type(fault):
    with pytest.raises(ValueError, match=rf"^{next(iter(fault))}[^\n]*: input should be[^\n]*$"):
        from_json(Comparison, SOUND | fault)


@pytest.mark.parametrize("figure", ["nan", "inf"])
def test_a_figure_must_be_finite(figure):
    with pytest.raises(ValueError, match="not JSON compliant"):
        from_json(Comparison, SOUND | {"max_error": float(figure)})


def test_a_path_that_is_not_utf_8_does_not_spoil_a_report():
    assert from_json(Report, {"command": "check", "model": "é\udcff"}).model == "é?"
