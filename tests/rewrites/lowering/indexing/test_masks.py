import numpy as np
import pytest

from tests.support import prove

DIMS = {"n": "1:6:40"}


def masked(body, reduction=""):
    """`y[m] = f(x[m])`, as PyTorch exports it; `body` computes `rows` from `picked`."""
    return f"""(float[2,n,3] x, float[2,n] gate) => (float[2,n,3] y)
        <float zero = {{0}}, int64[1] first = {{0}}, int64[1] last = {{-1}}, int64 down = {{0}},
         int64 across = {{1}}, int64[1] two = {{2}}, float[3,3] w = {{1, 2, 0, 0, 1, 4, 2, 0, 1}},
         float[4] table = {{5, 6, 7, 8}}, float steep = {{3.9}}> {{
        mask = Greater(gate, zero)
        found = NonZero(mask)
        at = Transpose<perm = [1, 0]>(found)
        picked = GatherND(x, at)
        {body}
        y = ScatterND{reduction}(x, at, rows) }}"""


def is_dense(proof):
    return bool(proof.why("mask"))


ROW_WISE = [
    "rows = Softmax(picked)",
    "rows = CumSum(picked, across)",
    "rows = MatMul(picked, w)",
    """m = Reshape(mask, last) k = Cast<to = 7>(m) c = ReduceSum(k) three = Shape<start = 1>(w)
       s = Concat<axis = 0>(c, three) rows = Expand(steep, s)""",
    "total = ReduceSum(picked, last) rows = Sub(picked, total)",
]
ACROSS_ROWS = [
    "rows = Softmax<axis = 0>(picked)",
    "rows = CumSum(picked, down)",
    "total = ReduceSum(picked, first) rows = Sub(picked, total)",
    "s = Shape(picked) c = Gather(s, down) f = Cast<to = 1>(c) rows = Div(picked, f)",
    """s = Shape(picked) c = Gather(s, down) r = Range(down, c, across) f = Cast<to = 1>(r)
       u = Unsqueeze(f, last) rows = Add(picked, u)""",
    """s = Shape(picked) c = Gather(s, down) e = Equal(c, across) f = Cast<to = 1>(e)
       rows = Add(picked, f)""",
    "t = Transpose(picked) s = Shape(picked) rows = Reshape<allowzero = 1>(t, s)",
]


@pytest.mark.parametrize("body", ROW_WISE)
def test_row_wise_work_runs_on_every_row(body, tmp_path):
    assert is_dense(prove(masked(body), tmp_path, dims=DIMS))


@pytest.mark.parametrize("body", ACROSS_ROWS)
def test_work_across_rows_keeps_its_selection(body, tmp_path):
    assert not is_dense(prove(masked(body), tmp_path, dims=DIMS))


@pytest.mark.parametrize("body", [ROW_WISE[0], ACROSS_ROWS[1]])
def test_both_forms_build(body, level, tmp_path):
    prove(masked(body), tmp_path, level, dims=DIMS)


def test_rows_that_are_left_out_may_index_out_of_range(level, tmp_path):
    body = "s = Mul(picked, steep) i = Cast<to = 7>(s) rows = Gather(table, i)"
    x = np.where(np.arange(4)[:, None] % 2, 0.6, 1e9) * np.ones((2, 4, 3))
    inputs = {"x": x, "gate": np.tile([-1, 1, -1, 1], (2, 1))}
    assert is_dense(prove(masked(body), tmp_path, level, inputs=inputs))


def test_a_small_table_takes_a_write_from_the_last_of_many_rows(level, tmp_path):
    text = """(float[3] table, int64[n,1] keys, float[n] x) => (float[3] y) <float zero = {0}> {
        mask = Greater(x, zero) found = NonZero(mask) at = Transpose(found)
        k = GatherND(keys, at) v = GatherND(x, at) y = ScatterND(table, k, v) }"""
    inputs = [{"table": [7, 8, 9], "keys": np.ones((n, 1)), "x": np.eye(n)[-1]} for n in (1, 900)]
    assert is_dense(prove(text, tmp_path, level, inputs=inputs))


def test_rows_that_are_left_out_add_nothing(level, tmp_path):
    assert is_dense(prove(masked(ROW_WISE[0], '<reduction = "add">'), tmp_path, level, dims=DIMS))


def test_a_mask_need_not_be_as_long_as_a_tensor_of_the_same_range(level, tmp_path):
    text = """(float[n] x, bool[k] mask) => (float[n] y) {
        found = NonZero(mask) at = Transpose(found)
        picked = GatherND(x, at) rows = Neg(picked) y = ScatterND(x, at, rows) }"""
    proof = prove(text, tmp_path, level, dims={"n": "1:4:9", "k": "1:4:9"})
    assert is_dense(proof)
    for mask, expected in (([True], [-1, 2, 3]), ([False, True], [1, -2, 3])):
        feeds = {"x": np.float32([1, 2, 3]), "mask": np.array(mask)}
        assert proof.run(feeds)["y"].tolist() == expected
