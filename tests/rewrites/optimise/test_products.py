"""The other forms of a product must give the same values."""

import pytest

from tests.rewrites.optimise.forms import operators

WEIGHTS = {"w": (8, 16), "c": (1, 1, 1, 16), "v": (16, 8)}


def flattened(folder, body, level="graph", shape="n,3,5,8", **more):
    text = f"(float[{shape}] x) => (float[{','.join('?' * len(shape.split(',')))}] y) {{ {body} }}"
    used = {name: size for name, size in WEIGHTS.items() if f" {name})" in body}
    return operators(text, folder, "flatten_rows", level, "n=1:2:3", **used, **more)


def test_a_perceptron_is_reshaped_only_at_its_ends(level, tmp_path):
    body = "p = MatMul(x, w) q = Add(p, c) s = Sigmoid(q) r = Mul(q, s) y = MatMul(r, v)"
    ops = flattened(tmp_path, body, level)
    inner = ops[ops.index("MatMul") : ops.index("Mul") + 2]
    assert inner == ["MatMul", "Add", "Sigmoid", "Mul", "MatMul"] and ops.count("Reshape") == 2


@pytest.mark.parametrize("shape", [(5, 16), (3, 1, 1), (2, 1, 1, 1, 16), (1, 1, 1, 1, 16)])
def test_a_term_that_differs_between_rows_ends_the_chain(shape, tmp_path):
    end = "first = Constant<value_int = 0>() y = Gather(q, first)" if shape[4:] else "y = Neg(q)"
    ops = flattened(tmp_path, f"p = MatMul(x, w) q = Add(p, term) {end}", term=shape)
    assert ops[ops.index("Add") - 1] == "Reshape"


def test_the_rows_of_two_tensors_are_not_mixed(tmp_path):
    body = """
        sizes = Constant<value_ints = [-1, 1, 1, 8]>() u = Reshape(x, sizes)
        turned = Transpose<perm = [1, 0, 2, 3]>(u)
        p = MatMul(u, w) q = MatMul(turned, w) y = Add(p, q)"""
    assert flattened(tmp_path, body)[-1] == "Add"


def test_three_axes_stay_as_they_are(tmp_path):
    assert flattened(tmp_path, "y = MatMul(x, w)", shape="n,5,8") is None


@pytest.mark.parametrize(("opset", "least"), [(11, 0), (11, 1), (17, 0)])
def test_an_axis_may_be_empty_only_where_reshape_can_say_so(opset, least, tmp_path):
    text = "(float[2,3,n,8] x) => (float[2,3,n,16] y) { p = MatMul(x, w) y = Relu(p) }"
    ops = operators(text, tmp_path, "flatten_rows", dims=f"n={least}:2:3", opset=opset, w=(8, 16))
    assert (ops is None) == (opset == 11 and least == 0)


def aligned(folder, node, level="graph", **weights):
    text = f"(float[n,8] x) => (float[n,?] y) {{ y = {node} }}"
    return operators(text, folder, "align_widths", level, "n=1:2:3", **weights)


def test_an_odd_vocabulary_is_padded(level, tmp_path):
    assert aligned(tmp_path, "MatMul(x, w)", level, w=(8, 257)) == ["MatMul", "Slice"]


def test_a_bias_is_added_to_the_columns_that_stay(tmp_path):
    ops = aligned(tmp_path, "Gemm<transB = 1>(x, w, c)", w=(300, 8), c=(300,))
    assert ops == ["Gemm", "Slice", "Add"]


@pytest.mark.parametrize("width", [10, 264])
def test_narrow_and_aligned_products_stay(width, tmp_path):
    assert aligned(tmp_path, "MatMul(x, w)", w=(8, width)) is None
