import numpy as np
import onnx
import pytest

import trtgraft
from tests.support import convert, parse, prove
from trtgraft.validate.oracle import Oracle
from trtgraft.validate.rounding import RoundingProbe

TEXT = """(float[8,32] a, float[32,8] b) => (float[8,8] p, float[8,8] plain, float scale) {
    p = MatMul(a, b)
    codes, scale, zero = DynamicQuantizeLinear(p)
    c = Neg(a)
    plain = MatMul(c, b) }"""


def test_only_a_product_before_a_quantiser_escapes_tf32(tmp_path):
    sharp = prove(TEXT, tmp_path).model
    random = np.random.default_rng(0)
    feeds = {"a": random.normal(size=(8, 32)), "b": random.normal(size=(32, 8))}
    got = RoundingProbe(sharp, tmp_path, Oracle(sharp, tmp_path)).tf32_run(feeds)
    want = feeds["a"] @ feeds["b"]
    assert 100 * np.abs(got["p"] - want).max() < np.abs(got["plain"] + want).max()


def test_the_engine_has_it(level, tmp_path):
    proof = prove(TEXT, tmp_path, level)
    assert b"Concat" in (proof.plan.parent / "parsed.onnx").read_bytes()
    errors = {o.output: o.max_error for o in proof.report.checks[-1].outputs}
    assert level != "engine" or errors["p"] < 2e-5


@pytest.mark.builds
@pytest.mark.parametrize("disable", [(), "compensate_tf32_matmuls"])
def test_the_saved_graph_is_the_one_that_was_built(disable, tmp_path):
    plan, saved = tmp_path / "m.engine", tmp_path / "saved.onnx"
    report = trtgraft.convert(parse(TEXT), plan, save_onnx=saved, validate=False, disable=disable)
    built = convert(TEXT, tmp_path, "build", disable=disable).folder / "parsed.onnx"
    assert onnx.load(saved).graph.node == onnx.load(built).graph.node
    assert any(d.rule == "compensate_tf32_matmuls" for d in report.decisions) != bool(disable)
