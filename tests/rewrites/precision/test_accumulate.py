"""FP16 products that accumulate in FP32: a decoder's by default, and others' if they need to."""

import json
from dataclasses import dataclass, replace

import numpy as np
import pytest
from onnx.numpy_helper import from_array, to_array

import trtgraft
from tests.decoders import session_of
from tests.rewrites.precision.halves import EmulatedDevice, faults_of, with_weights
from tests.rewrites.state.test_split_cache import WIDTH, decoder
from tests.support import bench_for, parse, prove, request_for
from tests.tuning.test_auto import built
from trtgraft.compiler.evaluate import evaluate
from trtgraft.core.recipe import ACCUMULATE_IN_FP32
from trtgraft.tuning.sums import ACCUMULATION_NOTICE
from trtgraft.validate.oracle import Oracle

FORMS = {
    "matmul": ("MatMul(x, w)", {"w": (512, 512)}, 17),
    "einsum": ('Einsum<equation = "ik,jk->ij">(x, w)', {"w": (512, 512)}, 17),
    "gemm": ("Gemm<transB = 1, beta = 3.0>(x, w, c)", {"w": (512, 512), "c": (512,)}, 9),
}
LONG = with_weights("(float[512,2048] x) => (y) { y = MatMul(x, w) }", w=(2048, 1024))
SMALL = with_weights("(float[4,64] x) => (y) { y = MatMul(x, w) }", w=(64, 64))
CANCELLING = with_weights(
    """(float[8,64] x) => (y) <float lift = {100}> {
    a = MatMul(x, w)  lifted = Add(a, lift)  back = Sub(lifted, lift)  y = MatMul(back, w) }""",
    w=(64, 64),
)
TIGHT = "snr=60"  # Running sums in FP16 leave LONG near 55 dB, and its operands alone near 69.


def accumulating(model, folder, level="graph", **options):
    workload, recipe, _ = request_for(model, folder, **options)
    bench = replace(bench_for(workload, recipe, level), estimates=True)
    return evaluate(workload, replace(recipe, enabled=(ACCUMULATE_IN_FP32,)), bench)


@pytest.mark.builds
@pytest.mark.parametrize(("node", "shapes", "opset"), FORMS.values(), ids=FORMS)
def test_the_result_is_the_same_and_the_weights_stay_in_fp16(node, shapes, opset, tmp_path):
    model = with_weights(f"(float[8,512] x) => (y) {{ y = {node} }}", opset, **shapes)
    result = accumulating(model, tmp_path, "build", precision="fp16")
    assert ACCUMULATE_IN_FP32 in result.program.passes and not faults_of(result.at("emulation"))
    assert result.artifact.plan.stat().st_size < 1.5 * 2 * 512**2


def test_a_quantised_product_keeps_its_kernel(tmp_path):
    text = """(float16[4,2] x) => (float16[4,2] y)
        <int8[2,2] codes = {1, 2, 3, 4}, float16 scale = {15360}> {
        w = DequantizeLinear(codes, scale) turned = Transpose(w) y = MatMul(x, turned) }"""
    result = accumulating(parse(text, 19), tmp_path, validate=False)
    assert "DequantizeLinear" in {node.op_type for node in result.program.model.graph.node}
    assert ACCUMULATE_IN_FP32 not in result.program.passes


@dataclass
class RoundingDevice(EmulatedDevice):
    error: float = 0.04

    def load(self, artifact, toolchain, kernels):
        run, recipe = super().load(artifact, toolchain, kernels), artifact.manifest.recipe
        rounds = recipe.precision == "fp16" and ACCUMULATE_IN_FP32 not in recipe.enabled
        factor = np.float32(1 - self.error * rounds)
        return lambda feeds: {name: y * factor for name, y in run(feeds).items()}


@pytest.mark.builds
def test_auto_tries_it_before_it_gives_up_on_fp16(tmp_path):
    report, manifest = built(SMALL, tmp_path, RoundingDevice(), times=False)
    assert report.outcome == "passed" and ACCUMULATION_NOTICE in report.warnings
    outcomes = [each.outcome for each in report.types.trials[:2]]
    assert outcomes == ["not passed", "passed, with sums in FP32"]
    (path := tmp_path / "m.json").write_text(manifest.to_json())
    assert ACCUMULATE_IN_FP32 in trtgraft.rewrite(SMALL, replay=path).report.passes


@pytest.mark.builds
def test_a_large_error_is_not_put_down_to_the_sums(tmp_path):
    report, manifest = built(SMALL, tmp_path, RoundingDevice(error=0.5), times=False)
    assert manifest.precision == "tf32" and ACCUMULATION_NOTICE not in report.warnings


@pytest.mark.builds
def test_sums_that_do_not_help_are_not_kept(tmp_path):
    report, manifest = built(CANCELLING, tmp_path, EmulatedDevice(), times=False, outputs="snr=55")
    assert "with sums in FP32" in report.types.trials[1].outcome
    assert report.outcome == "passed" and ACCUMULATE_IN_FP32 not in manifest.recipe.enabled


@pytest.mark.gpu
def test_a_model_that_came_in_fp16_gets_them_too(tmp_path):
    model = parse("(float16[512,2048] x) => (y) { y = MatMul(x, w) }")
    weights = to_array(LONG.graph.initializer[0]).astype(np.float16)
    model.graph.initializer.append(from_array(weights, "w"))
    report = trtgraft.convert(model, tmp_path / "x.engine", outputs=TIGHT)
    assert report.passed and ACCUMULATION_NOTICE in report.warnings


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("command", "limit"), [("convert", TIGHT), ("convert", "snr=40"), ("tune", TIGHT)]
)
def test_fp16_accumulates_in_fp32_only_to_pass(command, limit, tmp_path):
    # A product whose result is cast to FP32 accumulates in FP32 by itself.
    options = {"precision": "fp16", "half_io": True, "outputs": limit}
    report = getattr(trtgraft, command)(LONG, tmp_path / "x.engine", **options)
    assert report.passed
    recipe = json.loads((tmp_path / "x.engine.json").read_text())["recipe"]
    assert recipe["precision"] == "fp16"
    assert (ACCUMULATE_IN_FP32 in recipe["enabled"]) == (limit == TIGHT)
    assert (ACCUMULATION_NOTICE in report.warnings) == (limit == TIGHT)


def test_a_short_prompt_loses_nothing_to_a_large_buffer(level, tmp_path):
    options = {"kv_cache": 2048, "precision": "fp16", "dims": "batch=1,new=1:16:128"}
    session = session_of(prove(model := decoder(2), tmp_path, level, **options))
    ids, empty = np.arange(16)[None] % 4, np.zeros((1, 2, 0, WIDTH), np.float32)
    feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "old_k": empty, "old_v": empty}
    want = Oracle(model, tmp_path).run(feeds)["y"]
    got = session.run({"input_ids": ids})["y"]
    assert np.linalg.norm(got - want) < 1.5e-3 * np.linalg.norm(want)


@pytest.mark.gpu
def test_a_decoder_gives_up_the_attention_operator_to_pass(tmp_path):
    options = {"kv_cache": 2048, "precision": "fp16", "dims": "batch=17,new=1:16:128"}
    report = trtgraft.convert(decoder(2), tmp_path / "x.engine", outputs="snr=54", **options)
    assert report.passed and ACCUMULATION_NOTICE in report.warnings
    assert "group_query_heads" in report.passes and "fuse_attention" not in report.passes
