import itertools

import numpy as np
import pytest

from tests.support import convert, parse, prove

RANDOM = np.random.default_rng(0)


def samples(shapes, make):
    return [{name: make(name, shape) for name, shape in each.items()} for each in shapes]


def test_non_zero_of_any_rank_and_type(level, tmp_path):
    text = """(float[n,3,m] x, int64[5] k) => (int64[3,a] p, int64[1,b] q) {
        p = NonZero(x) q = NonZero(k) }"""
    inputs = [
        {"x": x, "k": np.array([0, 2**40, 0, -1, 0]) * keep}
        for x, keep in (
            (np.zeros((1, 3, 1)), 0),
            (RANDOM.integers(-1, 2, (2, 3, 7)) * 0.5, 1),
            (np.full((4, 3, 900), np.nan), 1),
        )
    ]
    proof = prove(text, tmp_path, level, inputs=inputs)
    assert "NonZero" not in proof.ops and not proof.manifest.bounds


@pytest.mark.parametrize("axis", ["", "<axis = 0>", "<axis = -1>"])
def test_compress_with_a_short_condition(axis, tmp_path):
    text = f"(float[4,5] x, bool[3] keep) => (y) {{ y = Compress{axis}(x, keep) }}"
    keeps = ([1, 0, 1], [0, 0, 0])
    prove(text, tmp_path, inputs=[{"x": RANDOM.normal(size=(4, 5)), "keep": k} for k in keeps])


@pytest.mark.parametrize(("kind", "largest"), [("float", 1), ("int64", 0), ("double", 0)])
def test_a_large_top_k_breaks_ties_by_position(kind, largest, tmp_path):
    text = f"""({kind}[2,4099,1] x) => (v, i) <int64[1] k = {{4000}}> {{
        v, i = TopK<axis = 1, largest = {largest}>(x, k) }}"""
    x = RANDOM.integers(-50, 50, (2, 4099, 1))
    got = prove(text, tmp_path, inputs={"x": x}).run({"x": x})["i"]
    want = np.argsort(-x if largest else x, axis=1, kind="stable")[:, :4000]
    np.testing.assert_array_equal(got, want)


def test_a_full_sort_of_a_dynamic_length(level, tmp_path):
    text = "(float[n] x) => (float[n] v, int64[n] i) { k = Shape(x) v, i = TopK(x, k) }"
    assert "TopK" not in prove(text, tmp_path, level, dims={"n": "1:777:20001"}).ops


def test_a_top_k_within_the_limit_keeps_its_layer(level, tmp_path):
    text = """(float[n] x) => (float[m] v, int64[m] i) <int64[1] most = {100}> {
        n = Shape(x) k = Min(n, most) v, i = TopK(x, k) }"""
    assert "TopK" in prove(text, tmp_path, level, dims={"n": "1:777:20001"}).ops


@pytest.mark.parametrize(("ordered", "axis"), list(itertools.product((0, 1), ("", ", axis = 1"))))
def test_unique_with_all_its_outputs(ordered, axis, tmp_path):
    text = f"(float[2,n] x) => (y, i, j, c) {{ y, i, j, c = Unique<sorted = {ordered}{axis}>(x) }}"
    prove(text, tmp_path, inputs=[{"x": RANDOM.integers(0, 4, (2, n))} for n in (1, 9, 300)])


def test_unique_builds(level, tmp_path):
    text = """(int64[n] x) => (int64[a] y, int64[a] i, int64[n] j, int64[a] c) {
        y, i, j, c = Unique<sorted = 0>(x) }"""
    prove(text, tmp_path, level, dims={"n": "1:50:5000"})


@pytest.mark.parametrize("reduction", ["add", "mul", "max", "min"])
@pytest.mark.parametrize("kind", ["float", "int32"])
def test_scatters_with_repeated_and_negative_indices(reduction, kind, tmp_path):
    text = f"""({kind}[4,3,2] x, int64[n,2] i, {kind}[n,2] u, int64[2,n,2] j, {kind}[2,n,2] v)
        => (a, b) {{
        a = ScatterND<reduction = "{reduction}">(x, i, u)
        b = ScatterElements<reduction = "{reduction}", axis = -2>(x, j, v) }}"""
    inputs = [
        {
            "x": RANDOM.integers(-3, 4, (4, 3, 2)),
            **{name: RANDOM.integers(-3, 3, s) for name, s in (("i", (n, 2)), ("j", (2, n, 2)))},
            **{name: RANDOM.choice([-1, 1, 2], s) for name, s in (("u", (n, 2)), ("v", (2, n, 2)))},
        }
        for n in (0, 1, 2, 16, 33)
    ]
    assert "Loop" in prove(parse(text, 18), tmp_path, inputs=inputs).ops


@pytest.mark.parametrize("features", [8, 5])
def test_a_graph_network_sorts_each_edge_once(features, level, tmp_path):
    text = f"""(float[50,8] x, int64[e,1] target, float[e,{features}] messages)
        => (float[50,8] y) {{
        shape = Shape(messages)
        index = Expand(target, shape)
        y = ScatterElements<reduction = "add">(x, index, messages) }}"""
    inputs = [
        {
            "x": RANDOM.normal(size=(50, 8)),
            "target": RANDOM.integers(0, 40, (e, 1)),
            "messages": RANDOM.normal(size=(e, features)),
        }
        for e in (1, 300, 20000)
    ]
    prove(text, tmp_path, level, inputs=inputs)


def detections(count, classes=3, images=2):
    corner = RANDOM.uniform(0, 20, (images, count, 2))
    boxes = np.concatenate([corner, corner + RANDOM.uniform(-6, 6, corner.shape)], -1)
    return {"boxes": boxes, "scores": RANDOM.integers(0, 200, (images, classes, count)) / 200}


def nms(operands, attributes=""):
    return f"""(float[2,n,4] boxes, float[2,3,n] scores) => (int64[m,3] y)
        <int64[1] few = {{7}}, int64[1] all = {{9223372036854775807}}, float[1] iou = {{0.3}},
         float[1] floor = {{0.5}}, float[1] high = {{1e30}}> {{
        y = NonMaxSuppression{attributes}(boxes, scores{operands}) }}"""


@pytest.mark.parametrize("attributes", ["", "<center_point_box = 1>"])
@pytest.mark.parametrize("operands", [", few", ", all, iou"])
def test_nms_is_the_greedy_result(operands, attributes, tmp_path):
    prove(nms(operands, attributes), tmp_path, inputs=[detections(n) for n in (1, 20, 300)])


@pytest.mark.parametrize("operands", ["", ", few, iou, high"])
def test_nms_may_select_nothing(operands, tmp_path):
    proof = convert(nms(operands), tmp_path, inputs=[detections(n) for n in (1, 20, 300)])
    assert {o.verdict for c in proof.report.checks for o in c.outputs} == {"inconclusive"}
    assert all(proof.run(case.feeds)["y"].shape == (0, 3) for case in proof.workload.cases)


def test_nms_builds_at_a_detectors_size(level, tmp_path):
    inputs = [detections(n) for n in (1, 500, 8400)]
    proof = prove(nms(", all, iou, floor"), tmp_path, level, inputs=inputs)
    assert "NonMaxSuppression" not in proof.ops and not proof.manifest.bounds
