from dataclasses import replace

import pytest

from tests.rewrites.precision.halves import with_weights
from tests.rewrites.trials import holds
from tests.support import bench_for, convert, prove, request_for
from trtgraft.compiler.evaluate import evaluate
from trtgraft.core.errors import ConversionError
from trtgraft.core.target import COMPILES_EACH_LENGTH, Target
from trtgraft.tuning.repair import repair

PASS, DIMS = "multiply_out_convolutions", "b=1:2:3,n=9:12:21"
# The first convolution has the input's length, and the second has one that the data decide.
STRETCHED = """(float[b,8,n] x, float[1] pace) => (float[b,c,t] y)
    <int64 zero = {0}, int64 one = {1}, int64 nine = {9}, float gain = {9}, float least = {20}> {
    h = Conv<pads = [1, 1]>(x, first)  s = Sigmoid(pace)  g = Mul(s, gain)  l = Add(g, least)
    total = ReduceSum<keepdims = 0>(l)  length = Cast<to = 7>(total)  r = Range(zero, length, one)
    places = Mod(r, nine)  frames = Gather<axis = 2>(h, places)  y = LAYER }"""
LAYERS = {
    "pointwise": ("Conv(frames, w, bias)", (8, 8, 1)),
    "dilated": ("Conv<dilations = [3], pads = [6, 6]>(frames, w, bias)", (8, 8, 5)),
    "causal": ("Conv<pads = [6, 0]>(frames, w)", (1, 8, 7)),
    "strided": ("Conv<strides = [3], pads = [1, 2]>(frames, w, bias)", (8, 8, 4)),
    "skipping": ("Conv<strides = [2]>(frames, w)", (3, 8, 1)),
    "same": ('Conv<auto_pad = "SAME_LOWER", strides = [2]>(frames, w)', (8, 8, 4)),
    "depthwise": ("Conv<group = 8, dilations = [2], pads = [2, 2]>(frames, w, bias)", (8, 1, 3)),
    "upsampling": ("ConvTranspose<strides = [4], pads = [2, 2]>(frames, w, bias)", (8, 8, 8)),
}


@pytest.fixture(autouse=True)
def _on_any_release(monkeypatch):
    known = Target.has_fault
    monkeypatch.setattr(Target, "has_fault", lambda t, f: f == COMPILES_EACH_LENGTH or known(t, f))


def speech(layer, kernel, text=STRETCHED):
    return with_weights(text.replace("LAYER", layer), first=(8, 8, 3), w=kernel, bias=(8,))


def convolutions(proof):
    return [op for op in proof.ops if op.startswith("Conv")]


@pytest.mark.parametrize("name", LAYERS)
def test_convolutions_become_products_where_data_decide_a_length(name, level, tmp_path):
    proof = holds(speech(*LAYERS[name]), tmp_path, level, {"b": (1, 3), "n": (9, 21)}, trials=8)
    assert PASS in proof.result.program.passes and not convolutions(proof)


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.parametrize("name", ["upsampling", "depthwise"])
def test_the_products_keep_half_precision(name, precision, level, tmp_path):
    proof = prove(speech(*LAYERS[name]), tmp_path, level, dims=DIMS, precision=precision)
    assert {PASS, "cast_to_half"} <= {*proof.result.program.passes} and not convolutions(proof)


def test_a_repair_goes_back_to_the_convolutions(tmp_path):
    workload, recipe, _ = request_for(speech(*LAYERS["dilated"]), tmp_path, dims=DIMS)
    built = evaluate(workload, recipe, bench := bench_for(workload, recipe, "build"))
    failed = replace(built, failure=ConversionError("The builder failed."), artifact=None)
    mended = repair(workload, failed, bench, may_compensate=True, seconds=300)
    assert mended.has_passed and mended.recipe.disabled == (PASS,)


def test_a_grouped_convolution_stays(tmp_path):
    proof = prove(speech("Conv<group = 2>(frames, w)", (8, 4, 3)), tmp_path, dims=DIMS)
    assert convolutions(proof) == ["Conv"]


def test_a_convolution_whose_windows_would_be_huge_stays(tmp_path):
    model = speech(*LAYERS["dilated"])
    proof = convert(model, tmp_path, dims=DIMS, bound=2**22)
    assert convolutions(proof) == ["Conv"]


def test_convolutions_stay_where_the_inputs_decide_their_lengths(tmp_path):
    text = STRETCHED.replace("(h, places)", "(x, places)").replace("y = LAYER", "LAYER")
    proof = prove(speech("m = ReduceMean(frames) y = Add(h, m)", (1,), text), tmp_path, dims=DIMS)
    assert proof.result.program.bounds and PASS not in proof.result.program.passes
