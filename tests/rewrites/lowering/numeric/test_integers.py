import numpy as np
import pytest

from tests.rewrites.lowering.numeric.models import INTEGERS, check, computed, integers
from trtgraft.graph.protos import onnx_type

BITS = """both = BitwiseAnd(a, b) either = BitwiseOr(a, b) one = BitwiseXor(a, b)
    neither = BitwiseNot(a) masked = BitwiseAnd(mask, a) flipped = BitwiseXor(a, mask)"""
BIT_OUTPUTS = ("both", "either", "one", "neither", "masked", "flipped")


def bit_operations(kind, mask, level, folder):
    inputs = {"a": integers(kind, 3, 32), "b": integers(kind, 32, seed=1)}
    mask = np.array(mask % 2**64, np.uint64).astype(kind)
    return check(folder, level, BITS, inputs, dict.fromkeys(BIT_OUTPUTS, kind), mask=mask)


@pytest.mark.parametrize("mask", [0, -256, 2**31 - 1, 2**63 - 1, 0x5555555555555555])
@pytest.mark.parametrize("kind", INTEGERS)
def test_bit_operations(kind, mask, tmp_path):
    assert not any("Bitwise" in op for op in bit_operations(kind, mask, "graph", tmp_path).ops)


@pytest.mark.parametrize("kind", ["uint8", "int32"])
def test_bit_operations_build(kind, level, tmp_path):
    bit_operations(kind, -0x0FF1, level, tmp_path)


def shifts(kind, level, folder):
    width = np.iinfo(kind).bits
    inputs = {"x": integers(kind, 8, 1), "n": np.arange(width + 2).astype(kind)}
    body = 'l = BitShift<direction = "LEFT">(x, n) r = BitShift<direction = "RIGHT">(x, n)'
    got = computed(folder, level, body, inputs, {"l": kind, "r": kind})
    x, n = inputs["x"].astype(object), inputs["n"].astype(object)
    np.testing.assert_array_equal(got["l"], ((x << n) % 2**64).astype(np.uint64).astype(kind))
    np.testing.assert_array_equal(got["r"], (x >> n).astype(kind))


@pytest.mark.parametrize("kind", ["uint8", "uint16", "uint32", "uint64"])
def test_shifts_by_every_count(kind, level, tmp_path):
    shifts(kind, level if kind in ("uint8", "uint64") else "graph", tmp_path)


def order_and_division(kind, level, folder):
    a, b = integers(kind, 4, 32), integers(kind, 4, 32, seed=1)
    b = b >> np.arange(32).astype(kind) % 7 * (np.iinfo(kind).bits // 8) | 1
    body = """less = Less(a, b) most = Max(a, b) quotient = Div(a, b) rest = Mod(a, b)
        top = ReduceMax<keepdims = 0>(a, last) place = ArgMin<axis = 1, keepdims = 0>(a)"""
    outputs = dict.fromkeys(("most", "quotient", "rest", "top"), kind)
    outputs |= {"less": "bool", "place": "int64"}
    got = computed(folder, level, body, {"a": a, "b": b}, outputs, last=[1])
    want = {"less": a < b, "most": np.maximum(a, b), "quotient": (a - np.fmod(a, b)) // b}
    want |= {"rest": a % b, "top": a.max(1), "place": a.argmin(1)}
    np.testing.assert_equal(got, want)


@pytest.mark.parametrize("kind", ["int8", "uint8", "int16", "uint16", "uint32"])
def test_order_and_division(kind, tmp_path):
    order_and_division(kind, "graph", tmp_path)


def test_order_and_division_of_uint64(level, tmp_path):
    order_and_division("uint64", level, tmp_path)


def product(kind, left, right, level, folder, dynamic=None):
    inputs = {"a": integers(kind, *left), "b": integers(kind, *right, seed=1)}
    got = computed(folder, level, "y = MatMul(a, b)", inputs, {"y": kind}, dynamic=dynamic)
    np.testing.assert_array_equal(got["y"], inputs["a"] @ inputs["b"], strict=True)


@pytest.mark.parametrize(
    ("left", "right"),
    [((2, 3), (3, 4)), ((5,), (2, 5, 3)), ((2, 1, 3, 700), (2, 700, 2)), ((700,), (700,))],
)
@pytest.mark.parametrize("kind", ["int32", "uint32", "int64", "uint64"])
def test_products_wrap_exactly(kind, left, right, tmp_path):
    product(kind, left, right, "graph", tmp_path)


def test_a_long_dynamic_product(level, tmp_path):
    product("int32", (8, 700), (700, 16), level, tmp_path, dynamic={700: "terms"})


def test_integer_gemm(level, tmp_path):
    inputs = {name: integers("int32", 3, 3, seed=n) for n, name in enumerate("abc")}
    body = "y = Gemm<transB = 1, alpha = 2.0, beta = -1.0>(a, b, c)"
    got = computed(tmp_path, level, body, inputs, {"y": "int32"})
    np.testing.assert_array_equal(got["y"], 2 * (inputs["a"] @ inputs["b"].T) - inputs["c"])


def test_powers_are_exact_beyond_float32(level, tmp_path):
    inputs = {"x": np.array([[-3], [-1], [0], [1], [7]]), "n": np.array([0, 1, 2, 21])}
    got = computed(
        tmp_path, level, "y = Pow(x, n) z = Pow(x, k)", inputs, dict.fromkeys("yz", "int64"), k=19
    )
    np.testing.assert_equal(got, {"y": inputs["x"] ** inputs["n"], "z": inputs["x"] ** 19})


def test_logic_that_a_constant_decides(level, tmp_path):
    body = "never = And(no, m) always = Or(m, yes) y = Where(never, n, x) z = Where(always, x, n)"
    inputs = {"m": np.array([[True], [False]]), "x": np.arange(3)}
    outputs = dict.fromkeys("yz", "int64")
    check(tmp_path, level, body, inputs, outputs, no=False, yes=True, n=7)


def test_any_all_relu_and_pooling(level, tmp_path):
    flags = np.array([[0, 0, 0], [0, 1, 0], [1, 1, 1]], bool)
    inputs = {"m": flags, "n": integers("int32", 8), "image": integers("uint8", 1, 2, 6, 6)}
    body = """any = ReduceMax(m, last) all = ReduceMin(m, last) y = Relu(n)
        pooled = MaxPool<kernel_shape = [2, 2], pads = [1, 1, 1, 1]>(image)"""
    outputs = {"any": "bool", "all": "bool", "y": "int32", "pooled": "uint8"}
    check(tmp_path, level, body, inputs, outputs, opset=20, last=[1])


@pytest.mark.parametrize(("kind", "bits"), [("float32", "int32"), ("float16", "uint16")])
def test_the_bits_of_a_float(kind, bits, level, tmp_path):
    x = np.array([0, -0.0, 1, -1.5, 0.3, 65504, 2**-14, 2**-20, np.inf, -np.inf, np.nan], kind)
    body = f"n = BitCast<to = {onnx_type(bits)}>(x) y = BitCast<to = {onnx_type(kind)}>(m)"
    inputs = {"x": x, "m": x.view(bits)}
    got = computed(tmp_path, level, body, inputs, {"n": bits, "y": kind}, opset=26)
    np.testing.assert_equal(got, {"n": x.view(bits), "y": x})
