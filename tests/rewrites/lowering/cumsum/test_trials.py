"""CumSum on shapes and values that the validator did not choose."""

import pytest

from tests.rewrites.trials import holds

# The axis, and the ranges of the two dimensions. Between them they reach each form.
LAYOUTS = {
    "long rows": (1, (1, 2), (1, 300_000)),
    "short rows": (1, (1, 40_000), (1, 12)),
    "strided": (0, (1, 700), (1, 900)),
    "long and strided": (0, (1, 30_000), (1, 8)),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("attributes", ["", "<exclusive = 1, reverse = 1>"])
def test_a_sum_is_exact_and_a_nan_reaches_only_later_sums(layout, attributes, tmp_path):
    axis, rows, columns = LAYOUTS[layout]
    text = f"(float[n,m] x) => (y) <int64 axis = {{{axis}}}> {{ y = CumSum{attributes}(x, axis) }}"

    def feeds(d):
        x = d.integers(-3, 3, d.n, d.m).astype("f")
        x.flat[d.integers(0, x.size - 1, 2)] = float("nan"), float("inf")
        return {"x": x}

    holds(text, tmp_path, sizes={"n": rows, "m": columns}, feeds=feeds, tolerance=0, trials=4)
