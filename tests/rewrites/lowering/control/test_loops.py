import numpy as np
import pytest

import trtgraft
from tests.support import convert, parse, prove

CONSTANTS = """<bool go = {1}, int64 many = {40}, int64 few = {3}, int64 zero = {0},
    int64 one = {1}, float nine = {9}, int64[1] first = {0}, int64[1] step = {1},
    float[1,4] start = {1, 2, 3, 4}>"""
DIMS = {"n": "1:5:30"}
LENGTH = "shape = Shape(x) n = Gather(shape, zero)"


def model(outputs, nodes, inputs="float[n,4] x"):
    return f"({inputs}) => ({outputs}) {CONSTANTS} {{ {nodes} }}"


def until_nine(count):
    nodes = f"""last, trace = Loop({count}, go, x) <body = b (int64 i, bool c, float[1] v)
        => (more, w, row) {{
        w = Add(v, x) row = Cast<to = 1>(i) top = ReduceMax<keepdims = 0>(w)
        more = Less(top, nine) }}>"""
    return model("float[1] last, float[k] trace", nodes, "float[1] x")


def test_a_loop_that_stops_on_its_data_returns_only_the_rows_that_ran(level, tmp_path):
    inputs = [{"x": [x]} for x in (5.0, 1.0, 0.01)]
    assert not prove(until_nine("many"), tmp_path, level, inputs=inputs).manifest.bounds


def test_a_loop_with_no_trip_count_is_bounded(level, tmp_path):
    proof = prove(until_nine('""'), tmp_path, level, inputs=[{"x": [5.0]}, {"x": [1.0]}])
    assert proof.manifest.bounds == (("trace", 32),)
    assert len(proof.run({"x": np.array([9 / 32.5])})["trace"]) == 32
    with pytest.raises(trtgraft.Error, match="bound"):
        proof.run({"x": np.array([9 / 33.5])})


def test_a_state_that_is_only_appended_to_needs_no_unrolling(level, tmp_path):
    nodes = f"""{LENGTH}
        y = Loop(n, go, start) <body = b (int64 i, bool c, float[a,4] v) => (d, w) {{
            d = Identity(c) r = Gather(x, i) u = Unsqueeze(r, first)
            w = Concat<axis = 0>(v, u) }}>"""
    assert "Loop" in prove(model("float[m,4] y", nodes), tmp_path, level, dims=DIMS).ops


def test_a_sequence_that_grows_for_a_dynamic_count(level, tmp_path):
    nodes = f"""{LENGTH} rows = SplitToSequence<keepdims = 0>(x) empty = SequenceEmpty()
        s = Loop(n, "", empty) <body = b (int64 i, bool c, seq(float[4]) v) => (d, w) {{
            d = Identity(c) r = SequenceAt(rows, i) t = Tanh(r) w = SequenceInsert(v, t) }}>
        y = ConcatFromSequence<axis = 1, new_axis = 1>(s)
        z = ConcatFromSequence<axis = 0>(s)"""
    prove(model("float[4,n] y, float[m] z", nodes), tmp_path, level, dims=DIMS)


def reads_what_it_grows(count):
    nodes = f"""{LENGTH}
        y = Loop({count}, go, start) <body = b (int64 i, bool c, float[a,4] v) => (d, w) {{
            d = Identity(c) s = ReduceSum(v, first) t = Tanh(s) w = Concat<axis = 0>(v, t) }}>
        z = Neg(x)"""
    return model("float[m,4] y, float[n,4] z", nodes)


def test_a_growing_state_that_is_read_is_unrolled(tmp_path):
    assert "Loop" not in prove(reads_what_it_grows("many"), tmp_path, dims=DIMS).ops


def test_it_is_unrolled_to_the_profiles_limit_if_its_count_is_a_size(level, tmp_path):
    assert "Loop" not in prove(reads_what_it_grows("n"), tmp_path, level, dims={"n": "1:2:5"}).ops


@pytest.mark.builds
def test_it_is_refused_by_name_if_it_can_be_neither_padded_nor_unrolled(tmp_path):
    text = reads_what_it_grows("n").replace(
        "s = ReduceSum(v,", "h = MeanVarianceNormalization<axes = [0]>(v) s = ReduceSum(h,"
    )
    with pytest.raises(trtgraft.Error, match=r"Loop 'Loop_y': shapes change.*needs fixed shapes"):
        convert(text, tmp_path, "build", dims={"n": "1:2:5000"})


def test_a_decoder_that_stops_on_its_data(level, tmp_path):
    nodes = """y, sums = Loop(few, go, x) <body = b (int64 i, bool c, float[a,4] v) => (d, w, s) {
        r = ReduceSum(v, first) w = Concat<axis = 0>(v, r)
        s = ReduceSum<keepdims = 0>(r) d = Less(s, nine) }>"""
    inputs = [{"x": np.full((1, 4), value)} for value in (5, 2, 0.1)]
    prove(
        model("float[m,4] y, float[k] sums", nodes, "float[1,4] x"), tmp_path, level, inputs=inputs
    )


def test_a_scripted_for_loop_with_a_break(tmp_path):
    nodes = """y = Loop("", go, x) <body = b (int64 i, bool c, float[a,4] v) => (d, w) {
        r = ReduceSum(v, first) w = Concat<axis = 0>(v, r) s = ReduceSum<keepdims = 0>(r)
        small = Less(s, nine) early = Less(i, few) d = And(early, small) }>"""
    inputs = [{"x": np.full((1, 4), value)} for value in (5, 2, 0.01)]
    assert not prove(
        model("y", nodes, "float[1,4] x"), tmp_path, inputs=inputs
    ).result.program.bounds


def test_one_row_for_each_iteration_keeps_the_loop(level, tmp_path):
    nodes = f"""{LENGTH}
        y = Loop(n, go, start) <body = b (int64 i, bool c, float[1,4] v) => (d, w) {{
            d = Identity(c) at = Unsqueeze(i, first) stop = Add(at, step)
            row = Slice(x, at, stop, first) w = Add(v, row) }}>"""
    assert "Loop" in prove(model("float[1,4] y", nodes), tmp_path, level, dims=DIMS).ops


def test_repeat_interleave_as_pytorch_exports_it(level, tmp_path):
    nodes = f"""{LENGTH} count = Shape(r) ones = ConstantOfShape<value = int64[1] {{1}}>(count)
        counts = SplitToSequence(r, ones) rows = SplitToSequence(x, ones) empty = SequenceEmpty()
        flat = Constant<value = int64[2] {{-1, 4}}>() four = Constant<value = int64[1] {{4}}>()
        s = Loop(n, go, empty) <body = b (int64 i, bool c, seq(float[]) v) => (d, w) {{
            d = Identity(c) k = SequenceAt(counts, i) row = SequenceAt(rows, i)
            u = Unsqueeze(row, step) sizes = Concat<axis = 0>(step, k, four)
            e = Expand(u, sizes) piece = Reshape(e, flat) w = SequenceInsert(v, piece) }}>
        y = ConcatFromSequence<axis = 0>(s)"""
    repeats = ([2], [0, 3, 1], [1, 0, 0, 4, 0])
    inputs = [{"x": np.arange(4 * len(r)).reshape(-1, 4), "r": r} for r in repeats]
    text = model("float[m,4] y", nodes, "float[n,4] x, int64[n] r")
    assert "Loop" not in prove(text, tmp_path, level, inputs=inputs).ops


def test_slices_that_follow_the_iteration(level, tmp_path):
    nodes = """y = Loop(few, go, start) <body = b (int64 i, bool c, float[1,4] v) => (d, w) {
        d = Identity(c) at = Unsqueeze(i, first) stop = Add(at, step)
        head = Slice(x, first, stop) s = ReduceSum(head, first) w = Add(v, s) }>"""
    prove(model("float[1,4] y", nodes, "float[5,4] x"), tmp_path, level)


def test_an_unrolled_loop_keeps_its_noise(level, tmp_path):
    nodes = """y = Loop(few, go, x) <body = b (int64 i, bool c, float[a,4] v) => (d, w) {
        d = Identity(c) r = RandomUniformLike(v) w = Concat<axis = 0>(v, r) }>"""
    prove(model("float[8,4] y", nodes, "float[1,4] x"), tmp_path, level)


SEQUENCES = [
    "s = SplitToSequence<axis = 1>(x, few) y = SequenceAt(s, one)",
    """s = SplitToSequence<axis = 1>(x) t = SequenceErase(s, one)
       y = ConcatFromSequence<axis = 0>(t)""",
    """a = Neg(x) s = SequenceConstruct(x, a) t = SequenceInsert(s, a, zero)
       y = ConcatFromSequence<axis = -1, new_axis = 1>(t)""",
    """s = SplitToSequence(x) n = SequenceLength(s) i = Sub(n, one) y = SequenceAt(s, i)""",
    """s = SplitToSequence<axis = 1>(x, few)
       t = SequenceMap(s, nine) <body = b (float[] p, float q) => (float[] r) { r = Mul(p, q) }>
       y = ConcatFromSequence<axis = 1>(t)""",
    "s = SplitToSequence<keepdims = 0>(x, one) y = SequenceAt(s, zero)",
    "o = Optional(x) y = OptionalGetElement(o)",
]


@pytest.mark.parametrize("nodes", SEQUENCES)
def test_sequences_become_tensors(nodes, tmp_path):
    ops = prove(parse(model("y", nodes), 18), tmp_path, dims=DIMS).ops
    assert not [op for op in ops if "Sequence" in op or "Optional" in op]
