"""What stays in FP32, and that all else is cast."""

import numpy as np
import onnx
import pytest

from benchmarks.blanket import blanket_cast
from tests.rewrites.precision.halves import (
    MASKED,
    RUINED,
    emulation_of,
    faults_of,
    halve,
    with_weights,
)
from tests.support import bench_for, request_for, workload_for
from trtgraft.compiler.build import Artifact
from trtgraft.compiler.device import Device
from trtgraft.compiler.evaluate import evaluate
from trtgraft.core.errors import InputError
from trtgraft.core.target import RTX
from trtgraft.engine.build import Network
from trtgraft.trt.flavour import import_tensorrt


def layer(body, outputs="float[4,64] y", constants="", inputs="", opset=17, **options):
    text = f"(float[4,64] x{inputs}) => ({outputs}) <{constants}> {{ h = MatMul(x, w)\n {body} }}"
    return with_weights(text.replace("<> ", ""), opset, w=(64, 64), **options)


@pytest.mark.parametrize("name", RUINED)
def test_a_blanket_cast_fails(tmp_path, name):
    workload = workload_for(RUINED[name], tmp_path)
    faults = faults_of(emulation_of(blanket_cast(RUINED[name]), workload))
    assert {result.verdict for _, result in faults} == {"failed"}


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["mask", "phase"])  # a fused kernel may widen the variance
def test_a_blanket_cast_fails_on_the_gpu(tmp_path, name):
    workload, recipe, _ = request_for(RUINED[name], tmp_path, precision="fp16")
    plan = tmp_path / "blanket.engine"
    Network(import_tensorrt(RTX), blanket_cast(RUINED[name]), tmp_path).build([{}], "tf32", plan)
    bench = bench_for(workload, recipe, "engine", device=Device())
    assert evaluate(workload, recipe, bench, Artifact(plan, None)).verdict == "failed"


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.parametrize("name", RUINED)
def test_ours_passes_with_its_products_in_half(tmp_path, level, name, precision):
    proof = halve(RUINED[name], tmp_path, level, precision)
    assert not any(kept.op == "MatMul" for kept in proof.report.types.kept)
    assert next(iter(proof.report.types.weights)) == {"fp16": "float16"}.get(precision, "bfloat16")
    assert not proof.report.interface_changes


def test_a_mask_is_made_in_fp32_and_clamped_so_that_attention_stays_half(tmp_path):
    proof = halve(MASKED, tmp_path)
    assert proof.kept.keys() == {"k", "seen", "hidden", "bias"}
    assert "bias" in proof.choice.masks


def test_a_wholly_masked_row_keeps_its_softmax(tmp_path):
    x = np.random.default_rng(0).normal(0, 1.5, (2, 8, 64))
    mask = np.array([[[1] * 8], [[0] * 8]])
    proof = halve(MASKED, tmp_path, inputs={"x": x, "mask": mask})
    assert "whole rows" in proof.kept["p"] and "masked" in proof.kept


@pytest.mark.parametrize(
    ("body", "constants", "kept", "why"),
    [
        ("a = Mul(h, k)\n y = Div(a, k)", "float k = {1e6}", "a y", "too large"),
        ("a = Mul(h, k)\n b = Mul(a, a)\n y = Div(b, k)", "float k = {1e3}", "b y", "too large"),
        ("a = Mul(h, k)\n y = Div(a, k)", "float k = {1e-7}", "a y", "too small"),
        ("a = Relu(h)\n b = Add(a, k)\n y = Log(b)", "float k = {1e-9}", "b", "too small"),
        ("a = Mul(x, k)\n b = Sin(a)\n y = Add(b, h)", "float k = {900}", "a b", "angle"),
        ("a = Mul(x, k)\n b = Floor(a)\n y = Add(b, h)", "float k = {7}", "a b", "index"),
        (
            "a = Mul(x, k)\n b = ReduceSum(a)\n y = Add(b, h)",
            "float[2,1,1] k = {1, 1}",
            "b",
            "long sum",
        ),
    ],
)
def test_what_needs_fp32_keeps_it_and_says_why(tmp_path, body, constants, kept, why):
    proof = halve(layer(body, "float[] y", constants), tmp_path)
    assert all(why in proof.kept[name] for name in kept.split()), proof.kept
    assert "h" not in proof.kept


def test_a_size_from_data_is_exact_back_to_the_input(tmp_path, level):
    body = """a = Abs(h)\n total = ReduceSum<keepdims = 0>(a)\n n = Cast<to = 7>(total)
        r = Range(zero, n, one)\n y = Cast<to = 1>(r)\n z = MatMul(x, w)"""
    model = layer(body, "float[n] y, float[4,64] z", "int64 zero = {0}, int64 one = {1}")
    proof = halve(model, tmp_path, level)
    assert "a size" in proof.kept["h"] and "z" not in proof.kept
    assert [(c.tensor, c.to) for c in proof.report.interface_changes] == [
        ("trtgraft_overflow", "int32[1]")
    ]


def test_the_noise_generator_and_a_sort_stay_exact(tmp_path, level):
    body = """n = RandomNormalLike(h)\n s = Add(h, n)\n y = MatMul(s, w)
        u, i, j, counts = Unique(x)"""
    proof = halve(layer(body, "float[4,64] y, float[m] u"), tmp_path, level)
    assert "RandomNormalLike" in proof.kept["n"] and "s" not in proof.kept


@pytest.mark.parametrize("pattern", ["Tanh", "a", "Ta*"])
def test_keep_fp32_takes_operators_tensors_and_wildcards(tmp_path, pattern):
    proof = halve(layer("a = Tanh(h)\n y = MatMul(a, w)"), tmp_path, keep_fp32=pattern)
    assert proof.kept == {"a": f"--keep-fp32 {pattern}"}


def test_a_pattern_that_matches_nothing_is_an_error(tmp_path):
    with pytest.raises(InputError, match="Did you mean 'Tanh'"):
        halve(layer("y = Tanh(h)"), tmp_path, keep_fp32="Tanhh")


@pytest.mark.parametrize(
    ("body", "constants", "precision"),
    [
        (
            "q = QuantizeLinear(h, s, z)\n y = DequantizeLinear(q, s, z)",
            "float s = {0.002}, int8 z = {0}",
            "bf16",
        ),
        (
            "a = Cast<to = 10>(h)\n t = Transpose(a)\n b = MatMul(a, t)\n y = Cast<to = 1>(b)",
            "",
            "fp16",
        ),
    ],
)
def test_a_model_with_types_of_its_own_keeps_them(tmp_path, body, constants, precision):
    proof = halve(layer(body, "float[] y", constants), tmp_path, precision=precision)
    assert proof.choice is None and "keeps its own types" in proof.report.warnings[0]
    assert proof.report.precision == "tf32"
    assert proof.model.graph.node[0].input == ["x", "w"]
    assert proof.model.graph.initializer[0].data_type == onnx.TensorProto.FLOAT


def test_a_half_model_that_overflows_is_repaired_there_only(tmp_path, level):
    text = """(float16[4,64] x) => (float16[4,64] y) <float loud = {900}> {
        t = Transpose(x)  gram = MatMul(t, x)  h = MatMul(x, gram)
        gain = Cast<to = 10>(loud)  a = Mul(h, gain)
        square = Mul(a, a)  power = ReduceMean<axes = [-1]>(square)  rms = Sqrt(power)
        y = Div(a, rms)
    }"""
    x = np.random.default_rng(0).uniform(-0.3, 0.3, (4, 64))
    proof = halve(text, tmp_path, level, inputs={"x": x})
    assert [kept.op for kept in proof.choice.kept] == ["Mul", "ReduceMean", "Sqrt"]
    assert faults_of(emulation_of(proof.workload.model.proto, proof.workload))


def test_a_repair_passes_through_a_node_with_several_outputs(tmp_path, level):
    text = """(float16[4,64] x) => (float16[4,32] y) <float loud = {900}> {
        gain = Cast<to = 10>(loud)  a = Mul(x, gain)  square = Mul(a, a)
        left, right = Split<axis = 1>(square)  power = Add(left, right)  y = Sqrt(power)
    }"""
    proof = halve(text, tmp_path, level, inputs={"x": np.linspace(-1, 1, 256).reshape(4, 64)})
    assert [kept.op for kept in proof.choice.kept] == ["Mul", "Split", "Add", "Sqrt"]


def test_a_tiny_floor_in_an_old_clips_attribute_is_kept(tmp_path):
    text = """(float[4,64] x) => (float[4,64] y) {
        h = MatMul(x, w)  floored = Clip<min = 1e-9>(h)  y = Log(floored) }"""
    assert "too small" in halve(with_weights(text, 9, w=(64, 64)), tmp_path).kept["floored"]


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_a_scan_stays_in_fp32(tmp_path, level, precision):
    text = """(float[5,2,64] x, float[2,64] first) => (float[2,64] y) {
        y = Scan(first, x) <num_scan_inputs = 1,
            body = b (float[2,64] state, float[2,64] row) => (float[2,64] next) {
                h = MatMul(row, w)  sum = Add(h, state)  next = Tanh(sum) }> }"""
    assert "Scan" in halve(with_weights(text, w=(64, 64)), tmp_path, level, precision).kept["h"]
