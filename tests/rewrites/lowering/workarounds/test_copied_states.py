from tests.support import lowered, prove

BUFFERED = """(float[n,3] x) => (float[4,n,3] y, bool[n] z)
    <bool yes = {1}, int64[1] four = {4}, int64 trips = {4}, int64[2] a01 = {0, 1},
    int64[1] a0 = {0}, bool no = {0}, float half = {0.5}> {
    shape = Shape(x) n = Shape<end = 1>(x) sizes = Concat<axis = 0>(four, shape)
    blank = ConstantOfShape<value = float[1] {-1}>(sizes) unseen = Expand(no, n)
    y, z, last = Loop(trips, yes, blank, unseen, x) <body = b (int64 i, bool c,
        float[4,n,3] rows, bool[n] seen, float[n,3] v) => (d, more, now, w) {
        d = Identity(c) w = Cos(v) at = Unsqueeze(i, a01) row = Unsqueeze(w, a0)
        more = ScatterND(rows, at, row) least = ReduceMin<axes = [1], keepdims = 0>(w)
        low = Less(least, half) now = Or(seen, low) }> }"""


def test_a_loop_goes_on_from_a_state_that_began_as_an_input(level, tmp_path):
    assert prove(BUFFERED, tmp_path, level, dims="n=1:2:4").why("copied-states")


def test_a_state_that_is_computed_already_is_left_alone(tmp_path):
    text = BUFFERED.replace("unseen, x)", "unseen, t)").replace(
        "blank = C", "t = Tanh(x) blank = C"
    )
    assert "compute_copied_states" not in lowered(text, tmp_path, dims="n=1:2:4").passes
