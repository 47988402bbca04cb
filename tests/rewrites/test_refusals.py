"""A node that TensorRT would get wrong is never left to it just because its rewrite gave up."""

import numpy as np
import pytest

import trtgraft
from tests.support import lowered, prove

DIMS = {"n": "1:2:5"}

# Each reads `vague`, whose rank nothing shows.
NODES = {
    "If": """y = If(go) <then_branch = p () => (u) { u = Add(x, vague) },
                         else_branch = q () => (v) { v = Neg(x) }>""",
    "Loop": """count = Size(x)
        y = Loop(count, go, vague) <body = l (int64 i, bool on, s) => (bool next, t) {
            next = Identity(on) some_more = Range(zero, i, one) total = ReduceSum(some_more)
            step = Cast<to = 1>(total) t = Add(s, step) }>""",
}


@pytest.mark.parametrize("op", NODES)
def test_a_mishandled_node_that_cannot_be_rewritten_is_refused(op, tmp_path):
    text = f"""(float[n] x, bool go, bool[2] keep) => (y)
        <int64[2] sizes = {{-1, 1}}, int64 zero = {{0}}, int64 one = {{1}}> {{
        some = Compress(sizes, keep) vague = Reshape(x, some) {NODES[op]} }}"""
    with pytest.raises(trtgraft.Error, match=f"{op} '.*': the type or rank of .* is unknown"):
        lowered(text, tmp_path, dims=DIMS)


def test_a_squeeze_whose_rank_changes_over_the_profile_is_refused(tmp_path):
    with pytest.raises(trtgraft.Error, match="name the axes to squeeze"):
        lowered("(float[n,4] x) => (y) { y = Squeeze(x) }", tmp_path, dims=DIMS)


@pytest.mark.parametrize(
    "node",
    [
        "ReduceLogSumExp(vague)",
        'Resize<mode = "linear">(vague, , scales)',
        "ConvTranspose(vague, kernel)",
        "MatMul(vague, kernel)",
        'Einsum<equation = "...a,...a">(vague, kernel)',
        "Squeeze(vague)",
    ],
    ids=lambda node: node[:6],
)
def test_a_node_that_cannot_be_checked_is_named(node, tmp_path):
    text = f"""(float[n] x, bool[3] keep) => (y)
        <int64[3] sizes = {{-1, 1, 1}}, float[3] scales = {{1, 1, 1.5}},
         float[1,1,1] kernel = {{2}}> {{
        some = Compress(sizes, keep) vague = Reshape(x, some) [suspect] y = {node} }}"""
    warnings = lowered(text, tmp_path, dims=DIMS).warnings
    assert any("'suspect' could not be checked" in warning for warning in warnings)


@pytest.mark.parametrize("op", ["ReduceLogSumExp", "LogSoftmax"])
@pytest.mark.parametrize(
    "hiding",
    ["t = Squeeze(x)", "n = Shape<end = 1>(x) axes = Sub(n, n) t = Unsqueeze(x, axes)"],
    ids=["squeeze", "unsqueeze"],
)
def test_a_rule_sees_past_axes_that_are_not_named(hiding, op, level, tmp_path):
    text = f"(float[1,n,4] x) => (y) {{ {hiding} y = {op}(t) }}"
    feeds = {"x": np.linspace(-200, 200, 12).reshape(1, 3, 4)}
    proof = prove(text, tmp_path, level, dims={"n": "2:3:5"}, inputs=feeds)
    assert op not in proof.ops
    assert not any("could not be checked" in warning for warning in proof.report.warnings)


def test_a_refusal_follows_its_node_out_of_a_branch(level, tmp_path):
    text = """(float[n] x, bool go) => (float[n] y, float[n] z)
        <int64 zero = {0}, int64 one = {1}> {
        limit = ReduceMax<keepdims = 0>(x)
        y = If(go) <else_branch = q () => (float[n] v) { v = Neg(x) },
            then_branch = p () => (float[n] u) {
                [growing] u = Loop("", go, x) <body = l (int64 i, bool on, float[n] s)
                    => (bool next, float[n] t) {
                    some = Range(zero, i, one) total = ReduceSum<keepdims = 0>(some)
                    step = Cast<to = 1>(total) next = Less(step, limit) t = Max(s, step) }> }>
        whole = Cast<to = 7>(x) [spelling] text = Cast<to = 8>(whole) z = Cast<to = 1>(text) }"""
    proof = prove(text, tmp_path, level, dims=DIMS, fallback="onnxruntime")
    assert {"growing", "spelling"} <= {
        d.node for d in proof.report.decisions if d.action == "fallback"
    }
