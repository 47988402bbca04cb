import numpy as np
import pytest

from tests.support import convert, parse


@pytest.mark.parametrize(("kind", "dtype"), [("float", np.float32), ("int32", np.int32)])
def test_a_mean_counts_the_data_and_rounds_integers_down(kind, dtype, level, tmp_path):
    text = f"""({kind}[3,2] x, int64[n,1] i, {kind}[n,2] u) => ({kind}[3,2] a, {kind}[3,2] b) {{
        a = ScatterND<reduction = "mean">(x, i, u)
        j = Concat<axis = 1>(i, i)
        b = ScatterElements<reduction = "mean">(x, j, u) }}"""
    x, u = np.array([[-2, 2**30], [8, 1], [9, 9]]), np.array([[-3, 2**30], [5, 2], [-3, 2**30]])
    feeds = {"x": x.astype(dtype), "i": np.array([[0], [-2], [0]]), "u": u.astype(dtype)}
    proof = convert(parse(text, 29), tmp_path, level, inputs=feeds, dims={"n": "1:3:4"})
    want = np.array([[-8 / 3, 2**30], [6.5, 1.5], [9, 9]])
    for got in proof.run(feeds).values():
        np.testing.assert_allclose(got, want if kind == "float" else np.floor(want), rtol=1e-6)
