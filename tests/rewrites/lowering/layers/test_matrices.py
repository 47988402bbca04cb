import numpy as np
import pytest

from tests.rewrites.lowering.layers.forms import lowered, model_of, noise
from tests.support import parse, prove


def test_vectors_capitals_and_ellipses(level, tmp_path):
    nodes = """
        y0 = MatMul(v, stack)
        y1 = Einsum<equation = "iJ,bJK->biK">(m, stack)
        y2 = Einsum<equation = "...ij,...jk->...ik">(m, stack)
        y3 = Einsum<equation = "aB, ...Bc">(m, stack)"""
    model = parse(f"""(float[4] v, float[3,4] m, float[n,4,5] stack)
        => (float[n,5] y0, float[n,3,5] y1, float[n,3,5] y2, float[n,3,5] y3) {{ {nodes} }}""")
    assert len(prove(model, tmp_path, level, dims={"n": "1:2:3"}).why("einsum")) == 3


@pytest.mark.parametrize("size", [1, 2, 7])
def test_determinants(size, tmp_path):
    lowered(
        "Det", model_of(f"float[n,2,{size},{size}] x", "y = Det(x)"), tmp_path, dims={"n": "1:2:3"}
    )


def test_determinants_that_need_a_swap_or_vanish(level, tmp_path):
    x = np.stack([np.eye(3)[[1, 0, 2]], np.eye(3)[[1, 2, 0]], np.zeros((3, 3)), noise(3, 3)])
    proof = lowered(
        "Det", model_of("float[4,3,3] x", "y = Det(x)"), tmp_path, level, inputs={"x": x}
    )
    assert proof.run({"x": x})["y"][:3].tolist() == [-1, 1, 0]


def test_einsum_of_integers_is_exact(level, tmp_path):
    model = model_of("int64[2,3] a, int64[4,3] c", 'y = Einsum<equation = "ij,kj->ki">(a, c)')
    feeds = {"a": np.arange(6).reshape(2, 3) + 2**30, "c": np.arange(12).reshape(4, 3) - 5}
    lowered("Einsum", model, tmp_path, level, inputs=feeds)
