import pytest

from tests.rewrites.precision.halves import with_weights
from tests.support import lowered, prove

PRODUCTS = {
    "MatMul": "y = MatMul(x, wide)",
    "Gemm": "y = Gemm<transB = 1, alpha = 2.0, beta = 0.5>(x, tall, bias)",
}


def hybrid(product, kernel=(64, 16, 1, 1)):
    text = f"""(float[n,16] x, float[1,16,8,8] image) => (float[n,64] y, float[1,c,h,w] z) {{
        {product} z = Conv(image, kernel) }}"""
    return with_weights(text, wide=(16, 64), tall=(64, 16), bias=(64,), kernel=kernel)


@pytest.mark.parametrize("op", PRODUCTS)
def test_a_product_with_a_square_result_and_a_twin_convolution_is_padded(op, level, tmp_path):
    assert len(prove(hybrid(PRODUCTS[op]), tmp_path, level, dims="n=64").why("twin-products")) == 1


@pytest.mark.parametrize(
    ("rows", "kernel", "is_padded"),
    [
        ("1:8:70", (64, 16, 1, 1), True),
        ("1:8:63", (64, 16, 1, 1), False),
        ("1:8:70", (64, 16, 3, 3), False),
        ("1:8:70", (32, 16, 1, 1), False),
    ],
)
def test_no_other_product_is_padded(rows, kernel, is_padded, tmp_path):
    passes = lowered(hybrid(PRODUCTS["MatMul"], kernel), tmp_path, dims={"n": rows}).passes
    assert ("separate_twin_products" in passes) == is_padded
