"""A raised opset leaves every result as it was."""

import numpy as np
import pytest

from tests.support import convert, parse
from trtgraft.graph.io.tidy import tidy
from trtgraft.graph.opsets import upgrade
from trtgraft.validate.oracle import Oracle

FEEDS = {"x": np.random.default_rng(0).normal(size=(2, 4, 5, 6)), "computed": [1, 1, 1.7, 0.6]}


@pytest.mark.parametrize("raised", [18, 22])
@pytest.mark.parametrize(
    ("opset", "node"),
    [
        (9, "Upsample(x, grow)"),
        (9, 'Upsample<mode = "linear">(x, grow)'),
        *((10, f"Resize(x, {scales})") for scales in ("grow", "shrink", "both", "computed")),
        (10, 'Resize<mode = "linear">(x, both)'),
        *(
            (11, f"{op}{axis}(x)")
            for op in ("Hardmax", "Softmax", "LogSoftmax")
            for axis in ("", "<axis = 2>", "<axis = -1>")
        ),
    ],
)
def test_results_are_unchanged(opset, node, raised, tmp_path):
    text = f"""(float[2,4,5,6] x, float[4] computed) => (y)
        <float[4] grow = {{1, 1, 1.5, 2.5}}, float[4] shrink = {{1, 1, 0.6, 0.7}},
         float[4] both = {{1, 1, 0.7, 1.6}}> {{ y = {node} }}"""
    tidy(model := parse(text, opset))
    after = Oracle(upgrade.upgraded(model, tmp_path, raised), tmp_path).run(FEEDS)
    np.testing.assert_equal(after, Oracle(model, tmp_path).run(FEEDS))


def test_a_faulty_upgrade_does_not_excuse_itself(tmp_path, monkeypatch):
    monkeypatch.setattr(upgrade, "_round_as_before", lambda b: None)
    text = """(float[1,1,5,5] x) => (y) <float[4] scales = {1, 1, 0.7, 0.7}> {
        e = Exp(x) y = Resize(e, scales) }"""
    assert convert(parse(text, 10), tmp_path).report.outcome == "failed"
