import numpy as np
import pytest

from tests.support import prove

# The condition, the branch that is legal only if it holds, and the other one.
GUARDED = {
    "top k": ("Greater(n, three)", "u, places = TopK(x, three)", "v = Identity(x)"),
    "top k, alike": ("Greater(n, three)", "u, places = TopK(x, three)", "v = Expand(half, three)"),
    "padding": (
        "Less(n, three)",
        "lack = Sub(three, n) zeros = ConstantOfShape(lack) u = Concat<axis = 0>(x, zeros)",
        "v = Identity(x)",
    ),
    "division": (
        "Greater(i, zero)",
        "whole = Cast<to = 7>(x) part = Div(whole, i) u = Cast<to = 1>(part)",
        "v = Neg(x)",
    ),
    "element": ("Less(i, n)", "u = GatherElements(x, i)", "v = Identity(half)"),
    "row": ("Less(i, n)", "e = GatherND(x, i) u = Add(x, e)", "v = Neg(x)"),
    "assignment": (
        "Less(i, n)",
        "at = Unsqueeze(i, zero) u = ScatterND(x, at, half)",
        "v = Neg(x)",
    ),
}


@pytest.mark.parametrize("name", GUARDED)
def test_the_branch_that_is_not_taken_cannot_fail(name, level, tmp_path):
    condition, guarded, other = GUARDED[name]
    text = f"""(float[m] x, int64[1] i) => (float[k] y)
        <int64[1] zero = {{0}}, int64[1] three = {{3}}, float[1] half = {{0.5}}> {{
        n = Shape(x) go = {condition}
        y = If(go) <then_branch = p () => (u) {{ {guarded} }},
                    else_branch = q () => (v) {{ {other} }}> }}"""
    runs = ((1, 0), (1, 7), (2, 2), (5, 2), (5, 9))
    inputs = [{"x": -3.0 * np.arange(1, n + 1), "i": [i]} for n, i in runs]
    assert "If" not in prove(text, tmp_path, level, inputs=inputs).ops


def test_a_sequence_of_unlike_shapes_is_picked_from_at_run_time(level, tmp_path):
    text = """(float[2] a, float[3] c, int64 i) => (float[k] y) {
        both = SequenceConstruct(a, c) y = SequenceAt(both, i) }"""
    inputs = [{"a": [1, 2], "c": [3, 4, 5], "i": i} for i in (0, 1, -1, -2)]
    assert "SequenceAt" not in prove(text, tmp_path, level, inputs=inputs).ops
