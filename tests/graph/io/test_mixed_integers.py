import numpy as np

from tests.support import prove


def test_narrowed_constants_are_widened_where_int64_is_needed(tmp_path):
    model = """(float[n,6] x, int64[2] ids) => (float[?,?,?] y, int32[2] z, bool[2] same)
        <int32[3] shape = {0, 2, 3}, int32 one = {1}, int32[2] pair = {3, 4}> {
        y = Reshape(x, shape)  z = Add(ids, one)  same = Equal(pair, ids) }"""
    feeds = {"x": np.ones((2, 6), np.float32), "ids": np.int64([3, 2**32 + 4])}
    y, z, same = prove(model, tmp_path, inputs=feeds).run(feeds).values()
    assert (y.shape, z.dtype, z[0], same.tolist()) == ((2, 2, 3), np.int32, 4, [True, False])
