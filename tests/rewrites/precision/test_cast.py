"""The graph that a choice gives, and that TensorRT builds it."""

import numpy as np
import onnx
import pytest

from tests.rewrites.precision.halves import halve, with_weights
from trtgraft.graph.io.save import save_model
from trtgraft.graph.protos import all_nodes

IMAGES = with_weights(
    """(float[n,8,16,16] x) => (float[n,8] y)
    <float[4] scales = {1, 1, 2, 2}, float[8] ones = {1, 1, 1, 1, 1, 1, 1, 1},
     int64[8] pads = {0, 0, 1, 1, 0, 0, 1, 1}, float low = {0}, float high = {6}> {
        a = Conv<pads = [1, 1, 1, 1]>(x, k)
        b = BatchNormalization(a, ones, ones, ones, ones)
        c = LeakyRelu(b)
        d = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(c)
        e = Resize<mode = "linear">(d, , scales)
        f = ConvTranspose(e, k)
        g = InstanceNormalization(f, ones, ones)
        h = Pad(g, pads)
        i = Clip(h, low, high)
        j = AveragePool<kernel_shape = [2, 2], strides = [2, 2]>(i)
        l = HardSwish(j)
        m = GlobalAveragePool(l)
        o = Flatten(m)
        y = Gemm(o, w)
    }""",
    k=(8, 8, 3, 3),
    w=(8, 8),
)
POINTWISE = with_weights(
    """(float[n,64] x, bool[n,64] flag) => (float[n,64] y, bool[n,64] positive)
    <float zero = {0}, float two = {2}> {
        h = MatMul(x, w)
        a = LayerNormalization(h, gain)
        b = Erf(a)  c = Sigmoid(b)  d = Sqrt(c)  e = Log(d)  f = Exp(e)  g = Reciprocal(f)
        i = Pow(g, two)  j = Cos(i)  k = Elu(j)  l = Selu(k)  m = Softsign(l)  o = HardSigmoid(m)
        size = Shape(o)
        fill = ConstantOfShape<value = float[1] {0.5}>(size)
        p = Where(flag, o, fill)
        number = Cast<to = 1>(flag)
        q = Sum(p, number, h)  r = PRelu(q, gain)  s = Max(r, a)  t = Trilu(s)
        positive = Greater(x, zero)
        y = MatMul(t, w)
    }""",
    w=(64, 64),
    gain=(64,),
)
CONTROL = with_weights(
    """(float[4,64] x, bool which, int64 count) => (float[4,64] y)
    <float big = {1e3}> {
        h = MatMul(x, w)
        looped = Loop(count, , h) <body = b (int64 i, bool go, float[4,64] s)
                                        => (bool on, float[4,64] t) {
            on = Identity(go)
            a = MatMul(s, w)
            loud = Mul(a, big)
            square = Mul(loud, loud)
            soft = Div(square, big)
            quiet = Div(soft, big)
            u = Tanh(quiet)
            t = Add(u, h)
        }>
        y = If(which) <
            then_branch = p () => (float[4,64] first) { first = MatMul(looped, w) },
            else_branch = q () => (float[4,64] second) {
                wide = Mul(looped, big)
                huge = Mul(wide, big)
                less = Div(huge, big)
                second = Div(less, big)
            }>
    }""",
    w=(64, 64),
)
CHAIN = with_weights(
    """(float[4,96] x) => (float[4,96] y) {
        a = MatMul(x, w)  b = LeakyRelu(a)  c = MatMul(b, w)  y = Add(c, a)
    }""",
    w=(96, 96),
)


def checked(proof, folder):
    save_model(proof.model, proof.folder, folder / "half.onnx")
    onnx.checker.check_model(folder / "half.onnx", full_check=True)
    return onnx.load(folder / "half.onnx")


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.parametrize("model", [IMAGES, POINTWISE], ids=["images", "pointwise"])
def test_common_layers_are_cast_whole(tmp_path, level, model, precision):
    proof = halve(model, tmp_path, level, precision, dims="n=1:2:4")
    checked(proof, tmp_path)
    allowed = {"Greater", *(("ConvTranspose", "HardSwish") if precision == "bf16" else ())}
    assert {kept.op for kept in proof.report.types.kept} <= allowed, proof.kept


def test_a_chain_has_one_cast_at_each_end_and_one_copy_of_its_weight(tmp_path):
    model = checked(halve(CHAIN, tmp_path), tmp_path)
    ops = [node.op_type for node in model.graph.node]
    assert ops == ["Cast", "MatMul", "LeakyRelu", "MatMul", "Add", "Cast"]
    assert [len(tensor.raw_data) for tensor in model.graph.initializer] == [96 * 96 * 2]


def test_subgraphs_are_measured_and_cast(tmp_path, level):
    proof = halve(CONTROL, tmp_path, level)
    checked(proof, tmp_path)
    large = [kept.op for kept in proof.report.types.kept if "too large" in kept.why]
    assert sorted(large) == ["Div", "Div", "Mul", "Mul"]  # one of each in the loop and in a branch
    assert not any(kept.op == "MatMul" for kept in proof.report.types.kept)
    casts = [node for node in all_nodes(proof.model.graph) if node.op_type == "Cast"]
    assert len({(node.input[0], node.attribute[0].i) for node in casts}) == len(casts)


@pytest.mark.parametrize(("precision", "dtype"), [("fp16", "float16"), ("bf16", "bfloat16")])
def test_half_io_changes_the_interface_and_says_so(tmp_path, level, precision, dtype):
    proof = halve(CHAIN, tmp_path, level, precision, half_io=True)
    assert "Cast" not in proof.ops
    assert [(c.tensor, c.to) for c in proof.manifest.interface_changes] == [
        ("x", dtype),
        ("y", dtype),
    ]
    if proof.engine:
        assert proof.engine.run({"x": np.ones((4, 96))})["y"].dtype == np.float32


def test_a_plugin_between_half_nodes(tmp_path, level):
    proof = halve(CHAIN, tmp_path, level, lower="plugin")
    assert proof.manifest.plugins and list(proof.kept) == ["b"]


def test_a_node_on_the_cpu_between_half_nodes(tmp_path, level):
    model = with_weights(
        """<ir_version: 8, opset_import: ["" : 17, "ai.onnx.ml" : 3]>
        m (float[n,64] x) => (float[n,64] y) {
            a = MatMul(x, w)
            b = ai.onnx.ml.Normalizer<norm = "L2">(a)
            c = MatMul(b, w)
            y = Add(c, a)
        }""",
        w=(64, 64),
    )
    proof = halve(model, tmp_path, level, "bf16", fallback="onnxruntime", dims="n=1:2:4")
    assert proof.manifest.staged and proof.kept["b"] == "it runs on the CPU"
    assert proof.report.types.nodes["bfloat16"] >= 1
