"""A branch that is not taken never fails, though its nodes fit only some shapes."""

import pytest

from tests.rewrites.trials import holds
from tests.support import lowered

# The condition on the length n of float[1,2,n] x, and the nodes that are valid only if it holds.
EVEN, LONG, FOUR = (
    "r = Mod(n, two) go = Equal(r, zero)",
    "go = Greater(n, three)",
    "go = Equal(n, four)",
)
GUARDED = {
    "reshape": (EVEN, "u = Reshape(x, pairs)"),
    "split": (EVEN, "a, z = Split<axis = 2>(x) u = Add(a, z)"),
    "given split": (FOUR, "a, u = Split<axis = 2>(x, halves)"),
    "convolution": (LONG, "u = Conv(x, w)"),
    "pool": (LONG, "u = MaxPool<kernel_shape = [4], strides = [2]>(x)"),
    "reflection": (LONG, 'u = Pad<mode = "reflect">(x, pads)'),
    "broadcast": (FOUR, "u = Mul(x, w)"),
    "product": (FOUR, "t = Transpose<perm = [0, 2, 1]>(w) u = MatMul(x, t)"),
    "einsum": (FOUR, 'u = Einsum<equation = "bcn,bdn->bcd">(x, w)'),
    "concatenation": (FOUR, "u = Concat<axis = 1>(w, x)"),
}


@pytest.mark.parametrize("name", GUARDED)
def test_a_node_that_fits_only_the_shapes_of_its_branch(name, level, tmp_path):
    condition, nodes = GUARDED[name]
    text = f"""(float[1,2,n] x) => (float[a,b,c] y) <int64[1] zero = {{0}}, int64[1] two = {{2}},
        int64[1] three = {{3}}, int64[1] four = {{4}}, int64[3] pairs = {{1, -1, 4}},
        int64[2] halves = {{1, 3}}, int64[6] pads = {{0, 0, 3, 0, 0, 1}},
        float[1,2,4] w = {{1, 2, 3, 4, 5, 6, 7, 8}}> {{
        n = Shape<start = 2>(x) {condition}
        y = If(go) <then_branch = p () => (u) {{ {nodes} }},
                    else_branch = q () => (v) {{ v = Neg(x) }}> }}"""
    assert "If" not in holds(text, tmp_path, level, {"n": (2, 10)}).ops


def test_a_reshape_of_an_empty_selection(level, tmp_path):
    text = """(float[6,2] x, bool[6] m) => (float[a,b] y)
        <int64[1] zero = {0}, int64[1] rest = {-1}> {
        v = Compress<axis = 0>(x, m) n = Shape<end = 1>(v) go = Greater(n, zero)
        y = If(go) <then_branch = p () => (u) { s = Concat<axis = 0>(n, rest) u = Reshape(v, s) },
                    else_branch = q () => (w) { w = Neg(x) }> }"""
    holds(text, tmp_path, level, feeds=lambda d: {"m": d.floats(6) > 1.5})


def test_a_node_that_cannot_be_made_to_fit_is_named(tmp_path):
    text = """(float[1,n] x) => (y) <int64[1] two = {2}, int64[2] s = {2, 2}> {
        n = Shape<start = 1>(x) go = Equal(n, two)
        y = If(go) <then_branch = p () => (u) { [misfit] u = Expand(x, s) },
                    else_branch = q () => (v) { v = Neg(x) }> }"""
    assert "'misfit' fits only some" in lowered(text, tmp_path, dims={"n": "1:2:3"}).warnings[0]
