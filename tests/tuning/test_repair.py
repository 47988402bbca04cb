"""The repair search, with real builds and an emulation in the GPU's place."""

from dataclasses import dataclass, replace

import numpy as np
import onnx
import pytest

import trtgraft
from tests.commands.test_diagnose import UNBUILDABLE
from tests.rewrites.precision.halves import EmulatedDevice, with_weights
from tests.support import bench_for, parse, request_for
from trtgraft.compiler.evaluate import evaluate
from trtgraft.core.manifest import read_manifest
from trtgraft.core.recipe import Repair
from trtgraft.tuning.repair import needs_repair, repair
from trtgraft.validate.oracle import Oracle

pytestmark = pytest.mark.builds

LAYERS = with_weights(
    """(float[2,8,16] x) => (float[2,8,16] y) {
        [in] a = MatMul(x, square)  b = Tanh(a)
        [up] c = MatMul(b, wide)  d = Tanh(c)  [down] e = MatMul(d, narrow)
        [up_again] f = MatMul(e, wide)  [down_again] y = MatMul(f, narrow) }""",
    square=(16, 16),
    wide=(16, 48),
    narrow=(48, 16),
)
# The sine magnifies the first product's rounding, and nothing magnifies the second's.
SENSITIVE = with_weights(
    """(float[16,64] x) => (float[16,64] y) <float gain = {300}> {
        [early] a = MatMul(x, w)  b = Mul(a, gain)  c = Sin(b)  [late] y = MatMul(c, w) }""",
    w=(64, 64),
)


@dataclass
class MiscompilingDevice(EmulatedDevice):
    """It gets wrong every product of a tensor of three axes with the wide weights."""

    def load(self, artifact, toolchain, kernels):
        graph = onnx.shape_inference.infer_shapes(self.parsed(artifact))
        infos = (*graph.graph.value_info, *graph.graph.output)
        ranks = {info.name: len(info.type.tensor_type.shape.dim) for info in infos}
        for node in graph.graph.node:
            if node.op_type == "MatMul" and node.input[1] == "wide" and ranks[node.input[0]] == 3:
                node.input[1] = "garbled"
        garbled = np.random.default_rng(1).normal(0, 0.25, (16, 48)).astype(np.float32)
        graph.graph.initializer.append(onnx.numpy_helper.from_array(garbled, "garbled"))
        return Oracle(graph, artifact.plan.parent).run


def repaired(model, folder, device, may_compensate=True, seconds=0):
    workload, recipe, _ = request_for(model, folder)
    bench = bench_for(workload, recipe, "build", device=device)
    first = evaluate(workload, recipe, bench)
    assert needs_repair(first)
    return repair(workload, first, bench, may_compensate, seconds)


def test_a_miscompiled_product_and_its_like_get_another_form(tmp_path):
    result = repaired(LAYERS, tmp_path, MiscompilingDevice())
    assert result.verdict == "passed"
    assert result.artifact.manifest.recipe.repairs == (Repair("padded", ("up", "up_again")),)
    assert [d.node for d in result.program.decisions if d.rule == "repair"] == ["up", "up_again"]


def test_a_padded_gemm_keeps_its_bias_and_its_factors(tmp_path):
    text = """(float[4,16] x) => (float[4,8] y) {
        [fc] y = Gemm<transB = 1, alpha = 2.0, beta = 0.5>(x, w, bias) }"""
    workload, recipe, _ = request_for(with_weights(text, w=(8, 16), bias=(8,)), tmp_path)
    recipe = replace(recipe, repairs=(Repair("padded", ("fc",)),))
    result = evaluate(workload, recipe, bench_for(workload, recipe, "build"))
    assert "apply_repairs" in result.program.passes
    assert result.at("emulation") and result.verdict == "passed"


def test_only_the_product_whose_rounding_matters_is_compensated(tmp_path):
    result = repaired(SENSITIVE, tmp_path, EmulatedDevice())
    assert result.verdict == "passed" and result.artifact.manifest.environment == {}
    assert result.recipe.repairs == (Repair("compensated", ("early",)),)


def test_a_named_precision_is_not_raised(tmp_path):
    result = repaired(SENSITIVE, tmp_path, EmulatedDevice(), may_compensate=False)
    assert result.verdict == "failed" and not result.recipe.repairs
    assert "could not be repaired" in result.warnings[-1]


def test_a_search_with_no_time_left_reports_the_first_failure(tmp_path):
    result = repaired(SENSITIVE, tmp_path, EmulatedDevice(), seconds=1e-9)
    assert result.verdict == "failed" and "ran out of time" in result.warnings[-1]


def test_a_builder_failure_is_repaired_and_replayed(tmp_path, level):
    options = {"dims": "n=1:8:64", "disable": "drop_zero_adds", "require": level}
    model, plan = parse(UNBUILDABLE), tmp_path / "m.engine"
    report = trtgraft.convert(model, plan, **options)
    assert report.passed and "repaired" in report.summary
    again = trtgraft.convert(model, tmp_path / "again.engine", replay=plan)
    assert again.passed and again.decisions == report.decisions
    manifest = read_manifest(plan)
    elsewhere = replace(manifest.recipe, repairs=(Repair("cut after", ("no such node",)),))
    (other := tmp_path / "other.json").write_text(replace(manifest, recipe=elsewhere).to_json())
    with pytest.raises(trtgraft.Error, match="for another graph"):
        trtgraft.convert(model, tmp_path / "again.engine", replay=other)


@pytest.mark.gpu
def test_on_the_gpu_rounding_is_repaired_unless_tf32_is_named(tmp_path):
    report = trtgraft.convert(SENSITIVE, plan := tmp_path / "m.engine")
    assert report.passed and read_manifest(plan).recipe.repairs[0].nodes == ("early",)
    assert trtgraft.convert(SENSITIVE, plan, precision="tf32").exit_status == 1
