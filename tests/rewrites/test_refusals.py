"""A node that TensorRT would get wrong is never left to it just because its rewrite gave up."""

import pytest

import trtgraft
from tests.support import SOME_RTX, open_pipeline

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
    pipeline = open_pipeline(text, tmp_path, dims={"n": "1:2:5"})
    pipeline.rewrite(SOME_RTX)
    with pytest.raises(trtgraft.Error, match=f"{op} '.*': the type or rank of .* is unknown"):
        pipeline.stop_at_blockers()
