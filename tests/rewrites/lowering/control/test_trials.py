"""Unrolling, sequences, noise and the workarounds, on shapes that the validator did not choose."""

import pytest

from tests.rewrites.trials import Draw, holds
from tests.support import prove

CONSTANTS = """<bool yes = {1}, int64 zero = {0}, int64 two = {2}, int64[1] a0 = {0},
    int64[1] a1 = {1}, int64[1] a3 = {3}, float limit = {6}, float[1,2] start = {1, 2}>"""
LENGTH = "shape = Shape(x) n = Gather(shape, zero)"
# Each computes y from float[n,2] x and int64[n] r, and has an operator that must be gone.
MODELS = {
    "unrolled to its limit": (
        "Loop",
        f"""{LENGTH} y = Loop(n, yes, start) <body = b (int64 i, bool c, float[a,2] v) => (d, w) {{
            at = Unsqueeze(i, a0) row = Gather(x, at) s = ReduceSum(v, a0) t = Add(s, row)
            w = Concat<axis = 0>(v, t) top = ReduceMax<keepdims = 0>(t) d = Less(top, limit) }}>""",
    ),
    "uneven split": (
        "SequenceAt",
        "s = SplitToSequence(x, two) last = Neg(a1) at = Squeeze(last) y = SequenceAt(s, at)",
    ),
    "zeros": ("Add", "shape = Shape(x) zeros = ConstantOfShape(shape) y = Add(x, zeros)"),
    "branches of unlike shapes": (
        "If",
        """top = ReduceMax<keepdims = 0>(r) go = Greater(top, two)
        y = If(go) <then_branch = p () => (u) { u = Slice(x, a1, a3) },
                    else_branch = q () => (v) { v = Transpose(x) }>""",
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_rewrite_holds_between_the_corners(name, tmp_path):
    gone, nodes = MODELS[name]
    text = f"(float[n,2] x, int64[n] r) => (y) {CONSTANTS} {{ {nodes} }}"
    assert gone not in holds(text, tmp_path, sizes={"n": (1, 6)}).ops


def test_noise_is_the_references_at_any_shape(tmp_path):
    text = """(float[n,m] p) => (u, g, k) {
        u = RandomUniformLike<low = -1.0>(p) g = RandomNormalLike(p) k = Bernoulli(p) }"""
    draws = [Draw(seed, {"n": (1, 9), "m": (1, 70)}) for seed in range(8)]
    proof = prove(text, tmp_path, inputs=[{"p": d.floats(d.n, d.m, low=0, high=1)} for d in draws])
    assert "RandomNormalLike" not in proof.ops
