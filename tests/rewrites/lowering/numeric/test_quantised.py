import ml_dtypes
import numpy as np
import pytest

from tests.rewrites.lowering.numeric.models import check, floats, integers

F = np.float32


def falls_back(proof):
    return any("fall back to float" in warning for warning in proof.report.warnings)


def pair(kind, zero, level, folder):
    x = np.arange(-300, 600, dtype=F) / 8  # with ties, and beyond both ends
    body = "q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z)"
    return check(folder, level, body, {"x": x}, opset=21, s=F(0.25), z=np.array(zero, kind))


@pytest.mark.parametrize(("kind", "zero"), [("int8", 0), ("uint8", 128)])
def test_a_symmetric_pair_stays_int8(kind, zero, tmp_path, level):
    proof = pair(kind, zero, level, tmp_path)
    assert proof.ops == ["QuantizeLinear", "DequantizeLinear"]
    assert not falls_back(proof)


@pytest.mark.parametrize(("kind", "zero"), [("uint8", 0), ("int8", -3), ("uint16", 7)])
def test_any_other_pair_falls_back_and_says_so(kind, zero, tmp_path, level):
    proof = pair(kind, zero, level, tmp_path)
    assert "QuantizeLinear" not in proof.ops
    assert falls_back(proof)


@pytest.mark.parametrize("kind", ["uint8", "int16", ml_dtypes.int4, ml_dtypes.uint4])
@pytest.mark.parametrize(
    ("form", "shape"), [("axis = 0", (4,)), ("axis = -1", (6,)), ("block_size = 4", (4, 2))]
)
def test_scales_by_axis_and_by_block(kind, form, shape, tmp_path):
    body = f"q = QuantizeLinear<{form}>(x, s, z) y = DequantizeLinear<{form}>(q, s, z)"
    constants = {"s": floats(*shape) * F(0.1) + F(0.15), "z": integers(kind, *shape)}
    check(tmp_path, "graph", body, {"x": floats(4, 6)}, opset=21, **constants)


def test_codes_that_other_operators_read_are_carried(level, tmp_path):
    body = """q = QuantizeLinear(x, s, z) twice = Add(q, q) rows = Gather(table, n)
        y = DequantizeLinear(q, s, z) looked_up = DequantizeLinear(rows, s, z)"""
    inputs = {"x": floats(16), "n": np.array([3, 0])}
    outputs = {"y": "float32", "twice": "int8", "looked_up": "float32"}
    constants = {"s": F(2**-7), "z": np.int8(0), "table": integers("int8", 600, 64)}
    check(tmp_path, level, body, inputs, outputs, **constants)


@pytest.mark.parametrize("x", [floats(64), floats(64) + 2, floats(64) - 2, np.zeros(4, F)])
def test_dynamic_quantisation(x, tmp_path):
    outputs = {"q": "uint8", "s": "float32", "z": "uint8"}
    check(tmp_path, "graph", "q, s, z = DynamicQuantizeLinear(x)", {"x": x}, outputs)


def test_a_dynamic_code_near_a_tie_rounds_as_a_true_quotient_does(level, tmp_path):
    x = np.append((np.arange(-153, 102, dtype=F) + F(0.5)) * (F(5) / F(255)), F([-3, 2]))
    outputs = {"q": "uint8", "s": "float32", "z": "uint8"}
    check(tmp_path, level, "q, s, z = DynamicQuantizeLinear(x)", {"x": x}, outputs)


def test_long_integer_sums_are_exact(level, tmp_path):
    bright = 255 - integers("uint8", 1, 128, 3, 3) % 8
    inputs = {"x": bright, "rows": bright.reshape(1, -1)}
    w = 255 - integers("uint8", 2, 128, 3, 3) % 8
    body = "c = ConvInteger(x, w, z, z) m = MatMulInteger(rows, columns, z, z)"
    outputs = {"c": "int32", "m": "int32"}
    constants = {"w": w, "columns": w.reshape(2, -1).T, "z": np.uint8(2)}
    assert check(tmp_path, level, body, inputs, outputs, **constants).run(inputs)["m"].min() > 2**24


def parameters(kind, zero, shape, columns):
    return {
        "s": F(0.02),
        "z": np.array(zero, kind),
        "w": integers("int8", *shape) // 2,  # some CPUs saturate on pairs of full-range products
        "ws": floats(columns) * F(0.002) + F(0.005),
        "wz": np.zeros(columns, np.int8),
        "bias": integers("int16", columns).astype(np.int32) // 8,
        "ys": F(0.031),
    }


PRODUCTS = {
    "matmul": ("y = QLinearMatMul(x, s, z, w, ws, wz, ys, z)", (2, 5, 16), (16, 8)),
    "conv": (
        "y = QLinearConv<pads = [1, 1, 1, 1], group = 2>(x, s, z, w, ws, wz, ys, z, bias)",
        (1, 4, 6, 6),
        (8, 2, 3, 3),
    ),
    "conv, channels last": (
        "y = com.microsoft.QLinearConv<channels_last = 1>(x, s, z, w, ws, wz, ys, z, bias)",
        (1, 6, 5, 2),
        (8, 2, 3, 3),
    ),
    "gemm": (
        "y = com.microsoft.QGemm<transB = 1, alpha = 0.5>(x, s, z, w, ws, wz, bias, ys, z)",
        (5, 16),
        (8, 16),
    ),
}


def product(name, kind, zero, level, folder):
    body, shape, weights = PRODUCTS[name]
    constants = parameters(kind, zero, weights, 8)
    return check(folder, level, body, {"x": integers(kind, *shape)}, {"y": kind}, **constants)


@pytest.mark.parametrize(("kind", "zero"), [("int8", 0), ("uint8", 128), ("uint8", 101)])
@pytest.mark.parametrize("name", PRODUCTS)
def test_products_give_the_same_codes(name, kind, zero, tmp_path):
    product(name, kind, zero, "graph", tmp_path)


@pytest.mark.parametrize("zero", [128, 101])
@pytest.mark.parametrize("name", ["matmul", "conv"])
def test_symmetric_products_use_int8(name, zero, level, tmp_path):
    assert ("QuantizeLinear" in product(name, "uint8", zero, level, tmp_path).ops) == (zero == 128)


def test_a_convolution_between_pairs_builds(level, tmp_path):
    body = """q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z)
        kernel = DequantizeLinear<axis = 0>(w, ws, wz) offset = DequantizeLinear(bias, ys)
        y = Conv(d, kernel, offset)"""
    constants = parameters("uint8", 128, (8, 4, 3, 3), 8)
    assert (
        "QuantizeLinear" in check(tmp_path, level, body, {"x": floats(1, 4, 6, 6)}, **constants).ops
    )


def test_products_with_float_results(level, tmp_path):
    body = """y = com.microsoft.DynamicQuantizeMatMul(x, w, ws, wz, ws)
        f = com.microsoft.MatMulIntegerToFloat(q, w, s, ws, z, wz, ws)
        g = com.microsoft.QGemm(q, s, z, w, ws, wz, bias)"""
    inputs = {"x": floats(2, 5, 16), "q": integers("uint8", 5, 16)}
    outputs = dict.fromkeys("yfg", "float32")
    check(tmp_path, level, body, inputs, outputs, **parameters("uint8", 9, (16, 8), 8))


@pytest.mark.parametrize("kind", ["int8", "uint8"])
@pytest.mark.parametrize(
    "node",
    [
        "QLinearLeakyRelu<alpha = 0.13>(x, s, z, t, u)",
        "QLinearSigmoid(x, s, z, t, u)",
        "QLinearAdd(x, s, z, other, t, u, s, u)",
        "QLinearMul(x, s, z, other, t, u, t, z)",
        "QLinearConcat<axis = 1>(t, u, x, s, z, other, t, u)",
        "QLinearWhere(flags, x, s, z, other, t, u, t, z)",
        "QLinearGlobalAveragePool<channels_last = 1>(x, s, z, t, u)",
        "QLinearAveragePool<kernel_shape = [2, 3], pads = [1, 0, 0, 1]>(x, s, z, t, u)",
        "QLinearSoftmax<axis = 2, opset = 13>(x, s, z, step, least)",
        "QLinearSoftmax<axis = 2, opset = 11>(x, s, z, step, least)",
    ],
)
def test_other_operators_give_the_same_codes(node, kind, tmp_path):
    constants = {"s": F(0.0213), "t": F(0.0171), "z": np.array(9, kind), "u": np.array(70, kind)}
    constants |= {"other": integers(kind, 2, 3, 4, 5, seed=1), "flags": floats(2, 3, 4, 5) > 0}
    constants |= {"step": F(1 / 256), "least": np.array(np.iinfo(kind).min, kind)}
    inputs = {"x": integers(kind, 2, 3, 4, 5)}
    check(tmp_path, "graph", f"y = com.microsoft.{node}", inputs, {"y": kind}, **constants)


def packed_product(bits, rows, zeros, level, folder):
    blocks = -(-rows // 32)
    constants = {"w": integers("uint8", 8, blocks, 4 * bits), "s": floats(8, blocks) + 2}
    constants |= {"z": integers("uint8", 8, -(-blocks * bits // 8)), "bias": floats(8)}
    body = f"""y = com.microsoft.MatMulNBits<K = {rows}, N = 8, bits = {bits}, block_size = 32>
        (x, w, s, {"z" if zeros else '""'}, "", bias)"""
    return check(folder, level, body, {"x": floats(2, 3, rows)}, **constants)


@pytest.mark.parametrize("zeros", [False, True])
@pytest.mark.parametrize(("bits", "rows"), [(4, 96), (4, 80), (8, 64)])
def test_packed_weights(bits, rows, zeros, tmp_path):
    packed_product(bits, rows, zeros, "graph", tmp_path)


def test_symmetric_packed_weights_stay_int4_where_there_is_a_kernel(level, tmp_path):
    proof = packed_product(4, 128, False, level, tmp_path)
    has_kernel = proof.report.target.release > (1, 6)
    assert ("DequantizeLinear" in proof.ops) == has_kernel != falls_back(proof)


@pytest.mark.parametrize(("kind", "blocks"), [("uint8", 4), (ml_dtypes.int4, 2)])
def test_a_packed_table(kind, blocks, tmp_path):
    body = "y = com.microsoft.GatherBlockQuantized<block_size = 16>(table, n, s)"
    constants = {"table": integers(kind, 6, 32), "s": floats(6, blocks)}
    check(tmp_path, "graph", body, {"n": np.array([[5, 0, 2]])}, opset=21, **constants)


@pytest.mark.parametrize("channels", [3, 16])
def test_fp8_is_computed_in_float_around_a_pool(channels, level, tmp_path):
    pool = "MaxPool<kernel_shape = [2, 2]>"
    assert "DequantizeLinear" not in fp8_convolution(channels, pool, level, tmp_path).ops


def test_fp8_stays_where_tensorrt_has_a_kernel(tmp_path):
    assert fp8_convolution(16, "Relu", "graph", tmp_path).ops.count("DequantizeLinear") == 3


def fp8_convolution(channels, last, level, tmp_path):
    body = f"""z = Constant<value = float8e4m3fn {{0}}>()
        q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z)
        wq = QuantizeLinear(w, s, z) wd = DequantizeLinear(wq, s, z)
        c = Conv(d, wd) p = {last}(c)
        o = QuantizeLinear(p, s, z) y = DequantizeLinear(o, s, z)"""
    constants = {"w": floats(16, channels, 1, 1), "s": np.float32(2**-4)}
    return check(tmp_path, level, body, {"x": floats(1, channels, 4, 4)}, opset=19, **constants)
