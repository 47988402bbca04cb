import numpy as np
import pytest

import trtgraft
from tests.support import convert, prove
from trtgraft.core.target import STANDARD, Target


def squeezed(nodes, output="float[a,b] y"):
    """As PyTorch exports `x.squeeze(1)` on a dynamic axis."""
    return f"""(float[2,n,4] x) => ({output}) <int64 one = {{1}}, int64[1] axes = {{1}}> {{
        shape = Shape(x) size = Gather(shape, one) is_one = Equal(size, one)
        t = If(is_one) <then_branch = p () => (u) {{ u = Squeeze(x, axes) }},
                        else_branch = q () => (v) {{ v = Identity(x) }}>
        {nodes} }}"""


def test_readers_move_into_branches_of_unlike_rank(level, tmp_path):
    proof = prove(squeezed("r = Relu(t) y = Flatten(r)"), tmp_path, level, dims={"n": "1:2:3"})
    assert "If" not in proof.ops


def test_a_branch_that_computes_a_size_from_data(level, tmp_path):
    text = """(float[n] x) => (int64[1,m] y) <float zero = {0}, int64[1,2] none = {-1, -1}> {
        total = ReduceSum<keepdims = 0>(x) go = Greater(total, zero)
        y = If(go) <then_branch = p () => (u) { big = Greater(x, zero) u = NonZero(big) },
                    else_branch = q () => (v) { v = Identity(none) }> }"""
    inputs = [{"x": x} for x in ([-1], [1, -1, 3], [5, 5, -9, 1, -4])]
    assert not prove(text, tmp_path, level, inputs=inputs).manifest.bounds


EITHER = """(float[n] x, bool go) => (float[n] y) {
    y = If(go) <then_branch = p () => (u) { u = Relu(x) },
                else_branch = q () => (v) { v = Neg(x) }> }"""


def test_branches_of_one_fixed_shape_stay_branches(level, tmp_path):
    assert "If" in prove(EITHER, tmp_path, level, dims={"n": "5"}).ops


def test_a_branch_follows_the_shape_from_run_to_run(level, tmp_path):
    proof = prove(EITHER, tmp_path, level, dims={"n": "1:2:5"})
    assert "If" not in proof.ops
    for n, go in ((2, True), (5, True), (2, False), (4, True), (2, False), (5, False)):
        x = np.arange(n, dtype=np.float32) + n
        y = proof.run({"x": x, "go": np.array(go)})["y"]
        np.testing.assert_array_equal(y, x if go else -x)


def test_branches_over_two_dimensions_of_one_range(level, tmp_path):
    text = """(float[n] x, float[m] z, bool go) => (y) {
        y = If(go) <then_branch = p () => (u) { u = Relu(x) },
                    else_branch = q () => (v) { v = Neg(z) }> }"""
    proof = prove(text, tmp_path, level, dims={"n": "1:2:5", "m": "1:2:5"})
    for go, expected in ((True, [1] * 3), (False, [-1] * 4)):
        feeds = {"x": np.ones(3), "z": np.ones(4), "go": np.array(go)}
        assert proof.run(feeds)["y"].tolist() == expected


def test_branches_over_a_size_that_is_computed_from_data(level, tmp_path):
    text = """(float[6] x, bool[6] m, bool go) => (y) {
        a = Compress(x, m)
        y = If(go) <then_branch = p () => (u) { u = Relu(a) },
                    else_branch = q () => (v) { v = Neg(a) }> }"""
    inputs = [{"x": np.arange(6.0), "m": np.arange(6) < n, "go": n != 3} for n in (2, 6, 3)]
    assert "If" not in prove(text, tmp_path, level, inputs=inputs).ops


def test_tensorrt_itself_keeps_dynamic_branches(tmp_path):
    target = Target(STANDARD, "10.16.0")
    assert "If" in prove(EITHER, tmp_path, target=target, dims={"n": "1:2:5"}).ops


def test_a_dynamic_branch_inside_a_loop(level, tmp_path):
    text = """(float[n] x, int64 count) => (float[n] y) <int64 one = {1}, bool yes = {1}> {
        y = Loop(count, yes, x) <body = l (int64 i, bool go, float[n] s) => (bool on, float[n] t) {
            on = Identity(go) first = Less(i, one)
            t = If(first) <then_branch = p () => (u) { u = Neg(s) },
                           else_branch = q () => (v) { v = Add(s, s) }> }> }"""
    inputs = [{"x": np.arange(n) + 1.0, "count": 3} for n in (1, 2, 5)]
    assert "If" not in prove(text, tmp_path, level, inputs=inputs, dims={"n": "1:2:5"}).ops


@pytest.mark.parametrize("sizes", ["1", "2:3:5"])
def test_a_condition_that_the_profile_decides(sizes, level, tmp_path):
    assert "If" not in prove(squeezed("y = Relu(t)", "y"), tmp_path, level, dims={"n": sizes}).ops


def test_where_the_corners_mislead_a_size_between_them_shows_it(level, tmp_path):
    text = """(float[n] x) => (y) <int64[1] three = {3}> {
        shape = Shape(x) is_three = Equal(shape, three)
        y = If(is_three) <then_branch = p () => (u) { u = Neg(x) },
                          else_branch = q () => (v) { v = ReduceSum<keepdims = 0>(x) }> }"""
    with pytest.raises(trtgraft.Error, match="rejects inputs that the model takes"):
        prove(text, tmp_path, level, dims={"n": "1:2:5"})


def test_a_guarded_branch_survives_an_empty_selection(level, tmp_path):
    text = """(float[6] x) => (float[m] y) <float zero = {0}, int64[1] none = {0}> {
        big = Greater(x, zero) v = Compress(x, big) n = Shape(v) is_empty = Equal(n, none)
        y = If(is_empty) <then_branch = p () => (u) { u = Identity(v) },
                          else_branch = q () => (w) { i = ArgMax(v) w = Gather(v, i) }> }"""
    prove(text, tmp_path, level, inputs=[{"x": -np.ones(6)}, {"x": np.arange(6) % 4}])


def test_a_squeeze_with_no_axes(level, tmp_path):
    text = "(float[n,1,m] x) => (y) { y = Squeeze(x) }"
    proof = prove(text, tmp_path, level, dims={"n": "2:3:4", "m": 1})
    assert "names no axes" in proof.report.warnings[0]


@pytest.mark.builds
def test_an_output_of_two_ranks_is_refused_with_the_way_out(tmp_path):
    with pytest.raises(trtgraft.Error, match=r"If 'If_t': its branches differ in rank.*--dim"):
        convert(squeezed("y = Relu(t)", "y"), tmp_path, "build", dims={"n": "1:2:3"})


def test_a_constant_condition_leaves_one_branch_with_its_noise(tmp_path):
    text = """(float[3] x) => (float[3] y) <bool no = {0}> {
        y = If(no) <then_branch = p () => (u) { u = RandomNormalLike(x) },
                    else_branch = q () => (v) { v = RandomUniformLike(x) }> }"""
    assert "If" not in prove(text, tmp_path).ops


def test_an_inlined_branch_sheds_the_other_ones_annotation(tmp_path):
    """PyTorch exports `scatter_reduce` so, and annotates the results with the wrong rank."""
    text = """(float[n,4] x, int64[e,4] i, float[e,4] u) => (y)
        <int64 zero = {0}, int64[1] flat = {-1}, float[k] same> {
        shape = Shape(x) rank = Size(shape) is_scalar = Equal(rank, zero)
        t = If(is_scalar) <then_branch = p () => (float[k] line) { line = Reshape(x, flat) },
                           else_branch = q () => (float[k] same) { same = Identity(x) }>
        y = ScatterElements<reduction = "add">(t, i, u) }"""
    model = prove(text, tmp_path, dims={"n": "2:3:9", "e": "1:4:9"}).model
    assert "same" not in {info.name for info in model.graph.value_info}


def test_the_branch_whose_rank_a_later_node_rejects_is_dropped(tmp_path):
    text = squeezed("y = Gemm<transB = 1>(t, t)")
    inputs = {"x": np.ones((2, 1, 4))}
    proof = convert(text, tmp_path, dims={"n": "1:1:3"}, inputs=inputs, validate=False)
    assert proof.why("if") == ["a later node fails on the rank of its other branch"]
    assert proof.run(inputs)["y"].tolist() == [[4, 4], [4, 4]]
