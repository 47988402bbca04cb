import json
from dataclasses import dataclass, replace

import numpy as np
import pytest

import trtgraft
from tests.rewrites.precision.halves import EmulatedDevice, with_weights
from tests.support import bench_for, request_for
from tests.tuning.test_auto import built
from trtgraft.compiler.compile import lower, refine
from trtgraft.compiler.judge import judge_graph
from trtgraft.core.recipe import SPLIT_LONG_SUMS
from trtgraft.core.report import verdict_of
from trtgraft.tuning.sums import SPLIT_NOTICE

FORMS = {
    "conv": ("float[n,48,9] x", "Conv<pads = [2, 2]>(x, w, c)", {"w": (6, 48, 5), "c": (6,)}),
    "grouped": (
        "float[n,48,7,6] x",
        "Conv<group = 3, strides = [2, 1], dilations = [1, 2]>(x, w)",
        {"w": (6, 16, 3, 3)},
    ),
    "weights": ("float[n,5,96] x", "MatMul(x, w)", {"w": (96, 4)}),
    "batches": ("float[n,1,96,5] x", "MatMul(w, x)", {"w": (3, 4, 96)}),
    "gemm": (
        "float[96,n] x",
        "Gemm<transA = 1, transB = 1, alpha = 0.5, beta = 3.0>(x, w, c)",
        {"w": (4, 96), "c": (4,)},
    ),
}
LONG = with_weights("(float[1,512,64] x) => (y) { y = Conv(x, w) }", w=(64, 512, 5))
TIGHT = 3e-6  # tensor cores are off by about five times this over LONG's 2,560 terms


def split(model, folder, on_cpu=()):
    workload, recipe, _ = request_for(model, folder, dims={"n?": "1:2:3"})
    program = lower(workload, recipe, bench_for(workload, recipe).toolchain)
    program = replace(program, cpu_nodes=frozenset(on_cpu))
    return workload, refine(program, replace(recipe, enabled=(SPLIT_LONG_SUMS,)))


@pytest.mark.parametrize(("x", "node", "shapes"), FORMS.values(), ids=FORMS)
def test_the_parts_add_up_to_the_product(x, node, shapes, tmp_path):
    workload, graph = split(with_weights(f"({x}) => (y) {{ y = {node} }}", **shapes), tmp_path)
    assert "ReduceSum" in [node.op_type for node in graph.model.graph.node]
    assert graph.decisions[-1].rule == SPLIT_LONG_SUMS
    assert verdict_of(judge_graph(workload, graph).checks) == "passed"


def test_short_and_unknown_sums_are_left(tmp_path):
    text = """(float[4,32] x, float[4,n] a, float[n,4] b) => (y, z) {
        y = MatMul(x, w) z = MatMul(a, b) }"""
    assert SPLIT_LONG_SUMS not in split(with_weights(text, w=(32, 4)), tmp_path)[1].passes


def test_a_product_on_the_cpu_or_of_eight_axes_is_left(tmp_path):
    text = """(float[4,96] x, float[1,1,1,1,1,1,4,96] deep) => (y, z) {
        [hosted] y = MatMul(x, w) z = MatMul(deep, w) }"""
    model = with_weights(text, w=(96, 4))
    assert [n.op_type for n in split(model, tmp_path)[1].model.graph.node].count("ReduceSum") == 1
    assert SPLIT_LONG_SUMS not in split(model, tmp_path, {"hosted"})[1].passes


@dataclass
class TruncatingDevice(EmulatedDevice):
    error: float = 2e-5

    def load(self, artifact, toolchain, kernels):
        run = super().load(artifact, toolchain, kernels)
        is_split = any(node.op_type == "ReduceSum" for node in self.parsed(artifact).graph.node)
        factor = np.float32(1 if is_split else 1 - self.error)
        return lambda feeds: {name: y * factor for name, y in run(feeds).items()}


@pytest.mark.builds
def test_auto_ends_there_and_the_manifest_replays_it(tmp_path):
    report, manifest = built(LONG, tmp_path, TruncatingDevice(), rtol=TIGHT, times=False)
    assert report.outcome == "passed" and SPLIT_NOTICE in report.warnings
    assert [each.outcome for each in report.types.trials[2:]] == [
        "not passed",
        "passed, with short sums",
    ]
    (path := tmp_path / "m.json").write_text(manifest.to_json())
    result = trtgraft.rewrite(LONG, replay=path)
    assert "ReduceSum" in [node.op_type for node in result.model.graph.node]
    assert "are split" in result.report.warnings[0]
    assert result.report.checks[0].outputs[0].max_error > 0  # so it is the split that was checked
    trtgraft.convert(LONG, tmp_path / "x.engine", replay=path, validate=False)
    assert json.loads((tmp_path / "x.engine.json").read_text())["short_sums"]


@pytest.mark.builds
def test_a_large_error_is_not_put_down_to_rounding(tmp_path):
    report, _ = built(LONG, tmp_path, TruncatingDevice(error=0.5), times=False)
    assert report.outcome == "failed" and len(report.types.trials) == 3


@pytest.mark.gpu
@pytest.mark.parametrize("rtol", [TIGHT, 1e-4, 1e-9])
def test_strict_fp32_splits_its_sums_only_to_pass(rtol, tmp_path):
    plan = tmp_path / "x.engine"
    report = trtgraft.convert(LONG, plan, precision="fp32", rtol=rtol, keep_failed=True)
    manifest = json.loads((tmp_path / "x.engine.json").read_text())
    assert report.passed == (rtol != 1e-9)
    assert (SPLIT_NOTICE in report.warnings) == ("short_sums" in manifest) == (rtol == TIGHT)
    assert report.passed != any("--limit snr" in hint for hint in report.hints)
