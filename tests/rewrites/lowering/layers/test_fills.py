import numpy as np
import onnx
import pytest

from tests.support import parse, prove
from trtgraft.core.arrays import BFLOAT16

VALUES = {
    "float": np.float32(-1.5),
    "float16": np.float16(0.25),
    "bfloat16": BFLOAT16.type(3),
    "double": np.float64(2.5),
    "bool": np.True_,
    "int8": np.int8(-7),
    "int16": np.int16(-300),
    "int32": np.int32(2**30 + 1),
    "int64": np.int64(2**60 + 1),
    "uint8": np.uint8(200),
    "uint16": np.uint16(60000),
    "uint32": np.uint32(2**32 - 1),
    "uint64": np.uint64(2**64 - 3),
}


@pytest.mark.parametrize("kind", VALUES)
def test_every_value_type_on_a_run_time_shape(kind, level, tmp_path):
    model = parse(f"(float[n,3] x) => ({kind}[n,3] y) {{ s = Shape(x) y = ConstantOfShape(s) }}")
    value = onnx.numpy_helper.from_array(np.array([VALUES[kind]]))
    model.graph.node[1].attribute.append(onnx.helper.make_attribute("value", value))
    y = prove(model, tmp_path, level, dims={"n": "0:2:5"}).run({"x": np.ones((2, 3))})["y"]
    assert y.astype(VALUES[kind].dtype).tolist() == [[VALUES[kind].item()] * 3] * 2


@pytest.mark.parametrize("kind", ["uint8", "int16"])
def test_a_narrow_fill_inside_the_graph(kind, level, tmp_path):
    text = f"""(float[n,4] x) => (float[n,4] y) {{
        s = Shape(x)
        k = ConstantOfShape<value = {kind}[1] {{7}}>(s)
        f = Cast<to = 1>(k)
        y = Add(x, f) }}"""
    assert prove(text, tmp_path, level, dims={"n": "1:2:8"}).report.interface_changes == []


def test_a_byte_mask_and_an_fp8_fill(level, tmp_path):
    text = """(float[n,n] x) => (float[n,n] y) {
        s = Shape(x)
        ones = ConstantOfShape<value = uint8[1] {1}>(s)
        causal = Trilu<upper = 0>(ones)
        mask = Cast<to = 1>(causal)
        small = ConstantOfShape<value = float8e4m3fn[1] {64}>(s)
        two = Cast<to = 1>(small)
        y = Sum(x, mask, two) }"""
    proof = prove(parse(text, 21), tmp_path, level, dims={"n": "1:2:8"})
    assert proof.run({"x": np.zeros((2, 2))})["y"].tolist() == [[3, 2], [3, 3]]


def test_a_scalar_and_an_empty_tensor(level, tmp_path):
    text = """(float x) => (float y, float[2,0] none) <int64[0] rank0 = {}, int64[2] s = {2, 0}> {
        k = ConstantOfShape<value = float[1] {4}>(rank0)
        y = Add(x, k)
        none = ConstantOfShape(s) }"""
    outputs = prove(text, tmp_path, level).run({"x": np.float32(1)})
    assert (outputs["y"], outputs["none"].shape) == (5, (2, 0))


def test_a_shape_that_is_an_input(level, tmp_path):
    text = "(int64[2] s) => (float[a,b] y) { y = ConstantOfShape<value = float[1] {1.5}>(s) }"
    proof = prove(text, tmp_path, level, min_shapes="s:1x1", opt_shapes="s:3x4", max_shapes="s:8x8")
    assert proof.run({"s": np.array([2, 7])})["y"].shape == (2, 7)


@pytest.mark.parametrize(
    "fill",
    [
        "k = ConstantOfShape<value = float[1] {1}>(s)",
        "r = Range(zero, count, one) k = Cast<to = 1>(r)",
    ],
)
def test_a_large_fill_is_never_a_weight(fill, level, tmp_path):
    text = f"""(float[1] x) => (float y)
        <int64[2] s = {{4096, 4096}},
        int64 zero = {{0}}, int64 one = {{1}}, int64 count = {{16777216}}> {{
        {fill}
        a = Add(k, x)
        y = ReduceMax<keepdims = 0>(a) }}"""
    proof = prove(text, tmp_path, level)
    assert proof.model.ByteSize() < 2000
    assert proof.plan.stat().st_size < 2**20


@pytest.mark.parametrize(
    ("kind", "start", "limit", "step", "count"),
    [
        ("int64", 2**60 + 1, 2**60 + 9001, 3, 3000),
        ("int64", 2**60 + 1, 2**60 + 9, 3, 3),
        ("int64", 5, 1, 1, 0),
        ("int32", 2**30 + 5000, 2**30, -1, 5000),
        ("int16", -3000, 3000, 2, 3000),
        ("float", 0.5, 2000.25, 0.25, 7999),
        ("float", 1.0, -0.5, -0.5, 3),
        ("double", 0.0, 300.0, 0.1, 3000),
    ],
)
def test_constant_ranges(kind, start, limit, step, count, level, tmp_path):
    text = f"""(float[1] x) => ({kind}[n] y, float[1] z)
        <{kind} a = {{{start}}}, {kind} b = {{{limit}}}, {kind} c = {{{step}}}> {{
        y = Range(a, b, c)
        z = Neg(x) }}"""
    assert prove(text, tmp_path, level).run({"x": np.ones(1)})["y"].shape == (count,)


@pytest.mark.parametrize(("kind", "code"), [("int64", 7), ("int32", 6), ("int16", 5), ("float", 1)])
def test_a_range_as_long_as_a_dimension(kind, code, level, tmp_path):
    text = f"""(float[n] x) => ({kind}[m] y)
        <int64 i = {{0}}, {kind} a = {{-3}}, {kind} c = {{2}}> {{
        s = Shape(x)
        n = Gather(s, i)
        b = Cast<to = {code}>(n)
        y = Range(a, b, c) }}"""
    prove(text, tmp_path, level, dims={"n": "1:8:301"})


def test_a_range_whose_bounds_are_inputs(level, tmp_path):
    text = "(int64 a, int64 b, int64 c) => (int64[n] y) { y = Range(a, b, c) }"
    data = [{"a": -4, "b": 2, "c": 1}, {"a": 0, "b": 20, "c": 2}, {"a": 1, "b": 50, "c": 3}]
    prove(text, tmp_path, level, inputs=data)
