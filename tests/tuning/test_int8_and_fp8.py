"""`--precision int8` and `fp8`: the graph, the search, the recipe and the refusals."""

import json
from dataclasses import replace

import numpy as np
import onnx
import pytest

from tests.rewrites.precision.halves import with_weights
from tests.support import SOME_RTX, bench_for, convert, prove, request_for, save
from tests.tuning.test_fastest import TimedDevice
from trtgraft.commands.account import record, record_types
from trtgraft.compiler.cache import engine_key
from trtgraft.compiler.device import Device
from trtgraft.compiler.evaluate import evaluate
from trtgraft.core.errors import InputError
from trtgraft.core.precision import CALIBRATED
from trtgraft.core.speed import LoadTimes
from trtgraft.core.target import RTX, Target
from trtgraft.report.html import to_html
from trtgraft.report.markdown import to_markdown
from trtgraft.tuning.fastest import search_fastest
from trtgraft.tuning.quantised import search_quantised

CHAIN = """(float[16,{n}] x) => (float[16,{n}] y) {{
    [first] a = MatMul(x, u)  b = Relu(a)  [second] c = Gemm<transB = 1>(b, v)
    turned = Transpose(w)  [third] y = MatMul(c, turned) }}"""
LAYERS = with_weights(CHAIN.format(n=64), u=(64, 64), v=(64, 64), w=(64, 64))
CONVOLUTIONS = with_weights(
    """(float[1,3,8,8] x) => (float[1,16,8,8] y) {
    [stem] a = Conv(x, u)  b = Relu(a)  [body] y = Conv<pads = [1, 1, 1, 1]>(b, v) }""",
    u=(16, 3, 1, 1),
    v=(16, 16, 3, 3),
)


def samples(shape=(16, 64), count=3):
    random = np.random.default_rng(1)
    return [{"x": random.standard_normal(shape, np.float32)} for _ in range(count)]


def with_outlier(weights_too=False):
    """One channel of `second`'s input is huge, and hides the others, though it has no weight."""
    model = with_weights(CHAIN.format(n=64), u=(64, 64), v=(64, 64), w=(64, 64))
    u, v, _ = arrays = [onnx.numpy_helper.to_array(t).copy() for t in model.graph.initializer]
    u[:, 0], v[:, 0] = u[:, 0] * 1000, 0
    if weights_too:  # A channel that is always zero gets huge weights.
        u[:, 1], v[:, 1] = 0, 100
    for tensor, array in zip(model.graph.initializer, arrays, strict=True):
        tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))
    return model


def searched(model, folder, precision="int8", **options):
    options = {"inputs": samples(), "precision": precision} | options
    workload, recipe, report = request_for(model, folder, **options)
    outcome = search_quantised(workload, recipe, bench_for(workload, recipe))
    record_types(report, outcome)
    record(report, outcome.best)
    return report


@pytest.mark.parametrize(("precision", "codes"), [("int8", "int8"), ("fp8", "float8_e4m3fn")])
def test_layers_are_quantised_and_the_plan_shrinks(precision, codes, level, tmp_path):
    model = with_weights(CHAIN.format(n=512), u=(512, 512), v=(512, 512), w=(512, 512))
    proof = prove(model, tmp_path, level, precision=precision, inputs=samples((16, 512)))
    types = proof.report.types
    assert types.quantisation.layers == ("first", "second", "third")
    assert types.weights[codes] >= 3 * 512 * 512 and types.nodes == {codes: 3, "float16": 1}
    assert proof.ops.count("QuantizeLinear") == 3 and "Transpose" not in proof.ops
    assert 0.99 < types.held_out_cosine < 0.99999 and proof.manifest.precision == precision
    assert proof.plan.stat().st_size < 2 * 3 * 512 * 512  # which the weights alone take in FP16


def test_fp8_leaves_out_a_convolution_that_has_no_kernel(level, tmp_path):
    proof = prove(CONVOLUTIONS, tmp_path, level, precision="fp8", inputs=samples((1, 3, 8, 8)))
    plan = proof.result.recipe.quantisation
    assert plan.layers == ("body",) and "multiple of 16" in plan.kept[0].why


def test_a_convolutions_fp8_weights_stay_small_in_the_plan(level, tmp_path):
    text = "(float[1,512,4,4] x) => (float[1,512,2,2] y) { y = Conv(x, w) }"
    model, inputs = with_weights(text, w=(512, 512, 3, 3)), samples((1, 512, 4, 4))
    proof = prove(model, tmp_path, level, precision="fp8", inputs=inputs)
    assert proof.plan.stat().st_size < 1.5 * 512 * 512 * 9


@pytest.mark.parametrize(("version", "stored"), [("1.6.1", ("body",)), ("1.7.1", ())])
def test_an_fp8_convolution_takes_only_its_weights_where_it_would_be_wrong(
    version, stored, tmp_path
):
    options = {"precision": "fp8", "inputs": samples((1, 3, 8, 8))}
    proof = prove(CONVOLUTIONS, tmp_path, target=Target(RTX, version), **options)
    assert proof.result.recipe.quantisation.weights_only == stored
    assert proof.report.precision == "fp8" and ("QuantizeLinear" in proof.ops) == (not stored)


@pytest.mark.parametrize(("version", "precision"), [("1.6.1", "fp16"), ("1.7.1", "int8")])
def test_int8_convolutions_stay_in_fp16_where_they_do_not_build(version, precision, tmp_path):
    options = {"precision": "int8", "inputs": samples((1, 3, 8, 8))}
    proof = prove(CONVOLUTIONS, tmp_path, target=Target(RTX, version), **options)
    assert proof.report.precision == precision
    assert ("QuantizeLinear" in proof.ops) == (precision == "int8")
    assert any("No layer is in int8" in w for w in proof.report.warnings) == (precision == "fp16")


def test_held_out_samples_set_no_scale_and_still_judge(tmp_path):
    usual, loud = samples(), samples()
    loud[1]["x"] *= 20
    first, second = (convert(LAYERS, tmp_path, precision="int8", inputs=i) for i in (usual, loud))
    assert first.result.recipe.quantisation == second.result.recipe.quantisation
    failed = [c for c in second.report.checks if c.outputs[0].verdict == "failed"]
    assert first.report.passed and [check.held_out for check in failed] == [True]


def test_the_default_limit_fails_a_model_that_quantisation_ruins(level, tmp_path):
    report = convert(with_outlier(), tmp_path, level, precision="int8", inputs=samples()).report
    assert report.exit_status == 1 and report.types.held_out_cosine < 0.9


def test_a_layer_with_a_sensitive_input_keeps_only_its_weights_in_int8(level, tmp_path):
    report = searched(with_outlier(), tmp_path)
    plan = report.types.quantisation
    assert report.passed and report.types.trials[0].outcome == "not passed, by minmax"
    assert [*dict(plan.scales)] == ["first", "third"] and plan.weights_only == ("second",)
    assert all("FP16 from quantised weights" in show(report) for show in (to_html, to_markdown))
    workload, recipe, _ = request_for(with_outlier(), tmp_path, precision="int8", inputs=samples())
    bench = bench_for(workload, recipe, level, device=Device() if level == "engine" else None)
    built = evaluate(workload, replace(recipe, quantisation=plan), bench)
    assert (built.failure, built.level, built.verdict) == (None, level, "passed")


def test_a_layer_with_sensitive_weights_returns_to_fp16(tmp_path):
    report = searched(with_outlier(weights_too=True), tmp_path)
    plan = report.types.quantisation
    assert report.passed and [kept.node for kept in plan.kept] == ["second"]
    assert plan.layers == ("first", "third")


def test_a_limit_that_no_layer_meets_gives_an_fp16_engine_that_says_so(tmp_path):
    report = searched(LAYERS, tmp_path, "fp8", outputs="snr=50")
    assert report.passed and report.precision == "fp16" and len(report.types.quantisation.kept) == 3
    assert any("No layer is in fp8" in warning for warning in report.warnings)


def test_clipping_is_tried_before_a_layer_is_given_up(tmp_path):
    text = "(float[1024,64] x) => (float[1024,64] y) { a = MatMul(x, w)  y = Tanh(a) }"
    inputs = samples((1024, 64))
    inputs[0]["x"][0, 0] = 500
    report = searched(with_weights(text, w=(64, 64)), tmp_path, inputs=inputs)
    plan = report.types.quantisation
    assert report.passed and plan.calibrator.startswith("percentile")
    assert 2 < plan.scales[0][1] * 127 < 6


@pytest.mark.builds
def test_a_replay_needs_no_samples_and_the_cache_key_holds_the_scales(tmp_path):
    first = convert(LAYERS, tmp_path, "build", precision="int8", inputs=samples())
    (manifest := tmp_path / "m.engine.json").write_text(first.manifest.to_json())
    again = convert(LAYERS, tmp_path, "build", replay=manifest)
    assert not again.workload.samples and again.manifest.recipe == first.manifest.recipe
    assert again.manifest.graph_sha256 == first.manifest.graph_sha256
    assert any("--inputs" in warning for warning in again.report.warnings)
    recipe = first.manifest.recipe
    (name, scale), *rest = (plan := recipe.quantisation).scales
    plans = (plan, replace(plan, scales=((name, scale * 2), *rest)), replace(plan, scales=rest))
    assert len({engine_key(replace(recipe, quantisation=p), SOME_RTX) for p in plans}) == 3
    for wrong in (["no such layer", scale], [name, -1.0]):
        fields = json.loads(first.manifest.to_json())
        fields["recipe"]["quantisation"]["scales"][0] = wrong
        manifest.write_text(json.dumps(fields))
        with pytest.raises(InputError, match="scales do not fit this graph"):
            convert(LAYERS, tmp_path, replay=manifest)


@pytest.mark.parametrize("precision", CALIBRATED)
def test_too_few_real_inputs_are_refused(precision, tmp_path):
    with pytest.raises(InputError, match=r"calibrated on real inputs.*--inputs"):
        request_for(LAYERS, tmp_path, precision=precision)
    with pytest.raises(InputError, match="only one set of inputs"):
        request_for(LAYERS, tmp_path, precision=precision, inputs=samples(count=1))


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_a_quantised_model_has_its_remainder_in_fp16(precision, level, tmp_path):
    text = """(float[16,64] x) => (float[16,64] y) <float s = {0.03}, float t = {0.004},
        int8 z = {0}> {
        q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)
        uq = QuantizeLinear(u, t, z)  ud = DequantizeLinear(uq, t, z)
        a = MatMul(d, ud)  b = Relu(a)  y = MatMul(b, v) }"""
    floats = (
        "(float[16,64] x) => (float[16,64] y) { a = MatMul(x, u) b = Relu(a) y = MatMul(b, v) }"
    )
    quantised, original = (with_weights(t, u=(64, 64), v=(64, 64)) for t in (text, floats))
    options = {"precision": precision, "reference": save(original, tmp_path)}
    report = prove(quantised, tmp_path, level, **options).report
    assert report.precision == "fp16" and report.types.weights["float16"] >= 64 * 64
    assert {kept.op for kept in report.types.kept} == {
        "QuantizeLinear",
        "DequantizeLinear",
        "MatMul",
    }
    ruined = with_weights(text.replace("0.03", "3"), u=(64, 64), v=(64, 64))
    assert convert(ruined, tmp_path, **options).report.exit_status == 1


class RacingDevice(TimedDevice):
    """INT8 is given half of FP16's time, and every other precision twice that time."""

    def race(self, artifacts, toolchain, shares):
        ms = {"int8": 0.5, "fp16": 1.0}
        return [LoadTimes((ms.get(each.manifest.precision, 2.0),) * 2) for each in artifacts]


@pytest.mark.builds
def test_tune_takes_a_quantised_engine_only_if_it_is_faster(tmp_path):
    options = {"precision": "fp16", "inputs": samples(), "outputs": "cosine=0.99"}
    workload, recipe, _ = request_for(LAYERS, tmp_path, **options)
    bench = bench_for(workload, recipe, "build", device=RacingDevice())
    outcome = search_fastest(workload, evaluate(workload, recipe, bench), bench, True, 0)
    rows = {each.change: each.outcome for each in outcome.contenders}
    assert (rows["int8"], rows["fp8"]) == ("faster, and passed", "slower")
    assert outcome.best.recipe.precision == "int8"
