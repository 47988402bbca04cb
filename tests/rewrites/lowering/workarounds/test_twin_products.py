import pytest

from tests.rewrites.precision.halves import with_weights
from tests.support import lowered, prove

PRODUCTS = {
    "MatMul": "p = MatMul(x, square)",
    "Gemm": "p = Gemm<transB = 1, alpha = 2.0, beta = 0.5>(x, square, bias)",
}


def block(product, columns=512):
    text = f"""(float[n,128] x) => (float[n,{columns}] y) {{
        {product} r = Add(p, x) t = Tanh(r) y = MatMul(t, wide) }}"""
    return with_weights(text, square=(128, 128), wide=(128, columns), bias=(128,))


@pytest.mark.parametrize("op", PRODUCTS)
def test_a_square_product_is_widened_where_the_rows_equal_anothers_columns(op, level, tmp_path):
    assert len(prove(block(PRODUCTS[op]), tmp_path, level, dims="n=512").why("twin-products")) == 1


@pytest.mark.parametrize(("dims", "is_widened"), [("1:8:511", False), ("1:8:600", True)])
def test_only_a_range_that_holds_that_number_of_rows_counts(dims, is_widened, tmp_path):
    passes = lowered(block(PRODUCTS["MatMul"]), tmp_path, dims={"n": dims}).passes
    assert ("separate_twin_products" in passes) == is_widened
