"""The indexing rules on shapes and values that the validator did not choose."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from tests.rewrites.trials import holds
from tests.support import parse

ROWS = {"n": (1, 70)}


def by_onnx_reference(model):
    """ONNX Runtime's Unique and scatters give NaN no consistent place."""
    return lambda feeds: ReferenceEvaluator(model).run(None, feeds)


def test_non_zero_and_compress(tmp_path):
    text = """(float[n,m] x, bool[k] keep) => (p, q) {
        p = NonZero(x) q = Compress<axis = 1>(x, keep) }"""
    sizes = {"n": (0, 9), "m": (4, 9), "k": (0, 4)}
    holds(text, tmp_path, sizes=sizes, feeds=lambda d: {"x": d.awkward(d.n, d.m)})


@pytest.mark.parametrize("ordered", [0, 1])
def test_unique_takes_all_nans_as_one_last_value(ordered, level, tmp_path):
    model = parse(f"""(float[n] x) => (float[a] y, int64[a] i, int64[n] j, int64[a] c) {{
        y, i, j, c = Unique<sorted = {ordered}>(x) }}""")
    inputs = {"x": np.arange(9.0) % 4}
    trial = {"feeds": lambda d: {"x": d.awkward(d.n)}, "reference": by_onnx_reference(model)}
    holds(model, tmp_path, level if ordered else "graph", ROWS, inputs=inputs, **trial)


def test_unique_rows_keep_infinities_apart_from_nans(tmp_path):
    model = parse("(float[n,2] x) => (y, i, j, c) { y, i, j, c = Unique<axis = 0>(x) }")
    trial = {"feeds": lambda d: {"x": d.awkward(d.n, 2)}, "reference": by_onnx_reference(model)}
    holds(model, tmp_path, sizes=ROWS, inputs={"x": np.eye(2)}, **trial)


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize("length", ["n", "4000"])
def test_a_sort_keeps_ties_in_order_and_nan_is_greatest(largest, length, tmp_path):
    text = f"""(float[2,{length}] x) => (v, i) {{
        k = Shape<start = 1>(x) v, i = TopK<largest = {largest}>(x, k) }}"""

    def stable_sort(feeds):
        ranks = np.nan_to_num(feeds["x"], nan=9, posinf=8, neginf=-8)
        order = np.argsort(-ranks if largest else ranks, axis=1, kind="stable")
        return np.take_along_axis(feeds["x"], order, 1), order

    sizes = {"n": (1, 4100)} if length == "n" else {}
    trial = {
        "feeds": lambda d: {"x": d.awkward(2, d.sizes.get("n", 4000))},
        "reference": stable_sort,
        "trials": 4,
    }
    assert "TopK" not in holds(text, tmp_path, sizes=sizes, validate=False, **trial).ops


def test_the_top_k_layer_keeps_ties_in_order(level, tmp_path):
    text = "(float[2,n] x) => (float[2,9] v, int64[2,9] i) <int64[1] k = {9}> { v, i = TopK(x, k) }"
    sizes = {"n": (9, 3000)}
    holds(text, tmp_path, level, sizes, lambda d: {"x": d.integers(0, 3, 2, d.n)}, trials=6)


@pytest.mark.parametrize("reduction", ["add", "mul", "max", "min"])
def test_a_nan_spreads_to_its_own_target_alone(reduction, level, tmp_path):
    text = f"""(float[m,2] x, int64[n,1] i, float[n,2] u) => (float[m,2] y) {{
        y = ScatterND<reduction = "{reduction}">(x, i, u) }}"""
    model = parse(text, 18)

    def feeds(d):
        return {
            "x": d.awkward(d.m, 2),
            "i": d.integers(-d.m, d.m - 1, d.n, 1),
            "u": d.awkward(d.n, 2),
        }

    inputs = {"x": np.eye(2), "i": [[1], [1]], "u": np.eye(2)}
    level, sizes = level if reduction == "max" else "graph", {"m": (1, 9), "n": (1, 20)}
    with np.errstate(invalid="ignore"):
        holds(model, tmp_path, level, sizes, feeds, by_onnx_reference(model), inputs=inputs)


def test_scatter_elements_into_a_corner(tmp_path):
    text = """(int64[m,5] x, int64[n,k] i, int64[n,k] u) => (y) {
        y = ScatterElements<reduction = "add">(x, i, u) }"""

    def feeds(d):
        return {
            "i": d.integers(-d.m, d.m - 1, d.n, d.k),
            "u": d.integers(-(2**40), 2**40, d.n, d.k),
        }

    holds(text, tmp_path, sizes={"m": (1, 6), "n": (0, 9), "k": (1, 5)}, feeds=feeds)


@pytest.mark.parametrize(("centred", "length"), [(0, "n"), (1, "n"), (0, "40")])
def test_nms_with_tied_scores_nans_and_degenerate_boxes(centred, length, tmp_path):
    text = f"""(float[2,{length},4] boxes, float[2,2,{length}] scores) => (y)
        <int64[1] most = {{9}}, float[1] iou = {{0.25}}, float[1] floor = {{-0.5}}> {{
        y = NonMaxSuppression<center_point_box = {centred}>(boxes, scores, most, iou, floor) }}"""

    def feeds(d):
        n = d.sizes.get("n", 40)
        boxes = np.where(d.floats(2, n, 4) > 1.9, np.nan, d.integers(-1, 4, 2, n, 4))
        return {"boxes": boxes, "scores": d.awkward(2, 2, n)}

    holds(text, tmp_path, sizes=ROWS if length == "n" else {}, feeds=feeds)


def test_the_rows_that_a_mask_leaves_out_may_hold_anything(tmp_path):
    text = """(float[n,3] x, int64[n] k, float[4,3] table) => (y) <int64 four = {4}> {
        m = Less(k, four) found = NonZero(m) at = Transpose(found)
        rows = GatherND(x, at) keys = GatherND(k, at) extra = Gather(table, keys)
        changed = Mul(rows, extra) y = ScatterND(x, at, changed) }"""

    def feeds(d):
        return {"x": d.awkward(d.n, 3), "k": d.among([-4, -1, 0, 3, 4, 2**40], d.n)}

    assert "CumSum" not in holds(text, tmp_path, sizes=ROWS, feeds=feeds).ops
