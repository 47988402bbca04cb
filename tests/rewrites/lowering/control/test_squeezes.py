"""A Squeeze with no axes, where a selection may happen to hold one row."""

import numpy as np
import pytest

import trtgraft
from tests.rewrites.trials import holds
from tests.support import prove
from trtgraft.validate.oracle import OracleError

SEVERAL = {"x": np.arange(8.0).reshape(4, 2), "m": np.array([1, 0, 1, 1], bool)}
ONE = {**SEVERAL, "m": np.array([0, 0, 1, 0], bool)}


def selecting(nodes):
    return f"""(float[4,2] x, bool[4] m) => (y)
        <int64[2] rows = {{-1, 2}}, int64[1] first = {{0}}> {{
        found = NonZero(m) index = Squeeze(found) chosen = Gather(x, index) {nodes} }}"""


def test_later_nodes_that_give_the_same_result_need_no_guard(tmp_path):
    proof = holds(selecting("r = Relu(chosen) y = Reshape(r, rows)"), tmp_path, inputs=SEVERAL)
    assert not [warning for warning in proof.report.warnings if "names no axes" in warning]


def test_one_row_is_kept_where_the_model_itself_would_fail(tmp_path):
    proof = prove(selecting("y = Concat<axis = 0>(chosen, x)"), tmp_path, inputs=SEVERAL)
    assert proof.run(ONE)["y"][:, 0].tolist() == [4, 0, 2, 4, 6]


def test_an_output_keeps_the_axis_and_the_report_says_so(tmp_path):
    proof = prove(selecting("y = Neg(chosen)"), tmp_path, inputs=SEVERAL)
    assert proof.run(ONE)["y"].tolist() == [[-4, -5]]
    assert "keep that axis" in proof.report.warnings[0]


def test_a_run_fails_where_the_lost_axis_would_change_the_values(tmp_path):
    proof = prove(selecting("y = ReduceSum(chosen, first)"), tmp_path, inputs=SEVERAL)
    with pytest.raises((trtgraft.Error, OracleError)):
        proof.run(ONE)
