import itertools

import numpy as np
import onnx
import pytest

from tests.support import parse, prove
from trtgraft.core.target import STANDARD, Target
from trtgraft.graph.protos import all_nodes
from trtgraft.rewrites.lowering.cumsum import cost
from trtgraft.validate.oracle import Oracle, RejectedInputsError

FLAGS = list(itertools.product((0, 1), repeat=2))
# Each form, with the shortest and a long length that it takes.
FORMS = {
    cost.NATIVE: (0, 20011),
    cost.TRANSPOSED: (0, 20011),
    cost.BLOCKED: (0, 20011),
    cost.SHIFTED: (0, 20),
    cost.STAGED: (1, 70),
    cost.CHAINED: (1, 70),
}


def four_scans(kind, shape, axis, opset=17):
    """Forward and reverse, inclusive and exclusive, all of one tensor."""
    tensor = f"{kind}[{','.join(map(str, shape))}]"
    outputs = ", ".join(f"{tensor} y{e}{r}" for e, r in FLAGS)
    nodes = "\n".join(f"y{e}{r} = CumSum<exclusive = {e}, reverse = {r}>(x, a)" for e, r in FLAGS)
    return parse(f"({tensor} x) => ({outputs}) <int64 a = {{{axis}}}> {{ {nodes} }}", opset)


@pytest.fixture
def force(monkeypatch):
    """Real choices need large tensors; every form must be right on small ones too."""
    return lambda form: monkeypatch.setattr(cost, "choose_form", lambda *_: form)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("shape", "axis"), [((37,), 0), ((3, 21, 5), -2), ((2, 3, 90), 2)])
def test_every_form_on_static_shapes(form, shape, axis, force, level, tmp_path):
    force(form)
    prove(four_scans("float", shape, axis), tmp_path, level)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("opset", [11, 17])
def test_every_form_from_the_shortest_to_the_longest(form, opset, force, level, tmp_path):
    force(form)
    shortest, longest = FORMS[form]
    dims = {"n": (shortest, 9, longest), "batch": (1, 2, 3)}
    edges = [{"x": np.full((2, n, 2), 3)} for n in (1, 2, min(longest, 8192), min(longest, 8193))]
    prove(
        four_scans("int64", ("batch", "n", 2), 1, opset), tmp_path, level, dims=dims, inputs=edges
    )


@pytest.mark.parametrize("form", FORMS)
def test_an_infinity_spoils_only_what_follows_it(form, force, level, tmp_path):
    force(form)
    x = np.ones((2, FORMS[form][1]))
    x[0, 7], x[0, -3] = np.inf, np.nan
    prove(four_scans("float", x.shape, 1), tmp_path, level, inputs={"x": x})


@pytest.mark.parametrize(
    ("shape", "axis", "form"),
    [
        ((2**26,), 0, cost.BLOCKED),
        ((8192, 8192), 1, cost.NATIVE),
        ((8192, 8192), 0, cost.TRANSPOSED),
        ((64, 2**20), 1, cost.BLOCKED),
        ((2**20, 64), 1, cost.STAGED),
        ((2**25, 2), 1, cost.SHIFTED),
        ((256, 512, 512), 0, cost.CHAINED),
        ((2**20, 64), 0, cost.BLOCKED),
        ((8, 128), 1, cost.NATIVE),
        ((1, 25, 34), 1, cost.NATIVE),
    ],
)
def test_the_form_follows_the_shape(shape, axis, form):
    assert cost.choose_form([shape], axis, 4, static=True) == form


def test_forms_that_take_no_empty_tensor_are_not_chosen_for_one():
    shapes = [(0, 64), (2**20, 64), (2**20, 64)]
    assert cost.choose_form(shapes, 1, 4, static=True) == cost.SHIFTED


@pytest.mark.parametrize(
    ("shape", "axis"), [((2**20,), 0), ((1000003,), 0), ((2**16, 7), 1), ((4, 1040, 2001), 1)]
)
def test_chosen_forms_on_large_tensors(shape, axis, level, tmp_path):
    proof = prove(four_scans("float", shape, axis), tmp_path, level)
    assert {decision.action for decision in proof.report.decisions} == {"rewritten"}


def test_the_form_is_chosen_from_a_computed_shape(level, tmp_path):
    text = """(float[2,n] x) => (float[m] y) <int64 a = {0}, int64[1] two = {2}> {
        n = Shape<start = 1>(x)
        m = Mul(n, two)
        flat = Reshape(x, m)
        y = CumSum(flat, a) }"""
    assert "blocks" in prove(text, tmp_path, level, dims={"n": "1:50000:90000"}).why("cumsum")[0]


def test_shifted_adds_fail_loudly_past_their_range(tmp_path):
    proof = prove(four_scans("float", (50000, "n"), 1), tmp_path, dims={"n": "1:4:6"})
    assert "CumSum" not in proof.ops
    for optimise in (False, True):
        with pytest.raises(RejectedInputsError, match="Reshape"):
            Oracle(proof.model, tmp_path, optimise).run({"x": np.ones((50000, 17))})


def test_a_length_that_peaks_away_from_the_corners(level, tmp_path):
    text = """(float[4096,m] x, float[n] past) => (float[4096,k] y)
        <int64 a = {1}, int64[1] end = {1000}, int64[1] axes = {1}> {
        start = Shape(past)
        rest = Slice(x, start, end, axes)
        y = CumSum(rest, a) }"""
    proof = prove(text, tmp_path, level, dims={"m": "2:32:64", "n": "1:30:60"})
    assert proof.run({"x": np.ones((4096, 64)), "past": np.ones(1)})["y"][0, -1] == 63


@pytest.mark.parametrize("form", [cost.NATIVE, cost.SHIFTED, cost.BLOCKED])
@pytest.mark.parametrize("kind", ["int32", "int64", "uint32", "uint64"])
def test_integers_are_exact_and_wrap(kind, form, force, level, tmp_path):
    force(form)
    x = np.random.default_rng(0).integers(1, np.iinfo(kind).max, (2, 9), kind)
    proof = prove(four_scans(kind, x.shape, 1), tmp_path, level, inputs={"x": x})
    np.testing.assert_array_equal(proof.run({"x": x})["y00"].astype(kind), x.cumsum(1, kind))


@pytest.mark.parametrize("kind", ["float16", "bfloat16"])
def test_half_types_accumulate_in_fp32(kind, level, tmp_path):
    proof = prove(four_scans(kind, (1, 4096), 1), tmp_path, level)
    assert float(proof.run({"x": np.ones((1, 4096))})["y00"][0, -1]) == 4096


def test_a_half_total_stays_wide_until_it_is_scaled_down(level, tmp_path):
    text = """(float16[2048] x) => (float16[2048] y) <int64 a = {0}, float count = {2048}> {
        total = CumSum(x, a)
        n = Cast<to = 10>(count)
        y = Div(total, n) }"""
    x = {"x": np.full(2048, 64.0)}
    assert prove(text, tmp_path, level, inputs=x).run(x)["y"][-1] == 64


def test_float64_is_narrowed_with_a_warning(level, tmp_path):
    report = prove(four_scans("double", (2, 6), 1), tmp_path, level).report
    assert "float64" in report.warnings[0]
    assert str(report.interface_changes[0]) == "x is carried as float32"


@pytest.mark.parametrize("kind", ["int32", "int64"])
def test_a_run_time_axis(kind, level, tmp_path):
    text = f"(float[2,3,4] x, {kind} a) => (float[2,3,4] y) {{ y = CumSum<reverse = 1>(x, a) }}"
    x = np.random.default_rng(0).normal(size=(2, 3, 4))
    prove(text, tmp_path, level, inputs=[{"x": x, "a": axis} for axis in range(-3, 3)])


def test_a_computed_axis_costs_one_scan(level, tmp_path):
    text = """(float[n,4] x) => (float[n,4] y) <int64 one = {1}> {
        shape = Shape(x)
        rank = Size(shape)
        a = Sub(rank, one)
        y = CumSum(x, a) }"""
    assert prove(text, tmp_path, level, dims={"n": "1:2:3"}).ops == ["CumSum"]


def test_in_a_loop_body(force, level, tmp_path):
    force(cost.SHIFTED)
    text = """(float[3,5] x) => (float[3,5] y) <int64 trips = {3}, int64 a = {1}> {
        y = Loop(trips, "", x) <body =
        step (int64 i, bool c, float[3,5] v) => (bool d, float[3,5] w) {
            d = Identity(c)
            w = CumSum(v, a) }> }"""
    assert "CumSum" not in prove(text, tmp_path, level).ops


@pytest.mark.parametrize("axis", [0, 1])
def test_releases_that_merge_scans_get_only_one_kind(axis, level, tmp_path):
    model = four_scans("float", (4, "n"), axis)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.array(1 - axis), "b"))
    model.graph.node[-1].input[1] = "b"
    proof = prove(model, tmp_path, level, target=Target(STANDARD, "10.11.0"), dims={"n": "1:4:9"})
    constants = {t.name: onnx.numpy_helper.to_array(t) for t in proof.model.graph.initializer}
    scans = [node for node in all_nodes(proof.model.graph) if node.op_type == "CumSum"]
    assert len(scans) == 4
    assert {(int(constants[n.input[1]]), *(a.i for a in n.attribute)) for n in scans} == {(1, 0, 0)}
