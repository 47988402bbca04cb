import json
from dataclasses import dataclass

import numpy as np
import pytest

import trtgraft
from tests.rewrites.precision.halves import EmulatedDevice, with_weights
from tests.support import SOME_RTX, open_pipeline
from tests.tuning.test_auto import built
from trtgraft.rewrites.precision.split_sums import NOTICE, with_short_sums
from trtgraft.validate.oracle import Oracle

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


def split(model, folder):
    pipeline = open_pipeline(model, folder, dims={"n?": "1:2:3"})
    return pipeline, with_short_sums(pipeline.rewrite(SOME_RTX), pipeline.model.folder)


@pytest.mark.parametrize(("x", "node", "shapes"), FORMS.values(), ids=FORMS)
def test_the_parts_add_up_to_the_product(x, node, shapes, tmp_path):
    pipeline, graph = split(with_weights(f"({x}) => (y) {{ y = {node} }}", **shapes), tmp_path)
    assert "ReduceSum" in [node.op_type for node in graph.model.graph.node]
    checks = pipeline.reference().check(
        "graph", Oracle(graph.model, pipeline.model.folder).run, "fp32"
    )
    assert [result.verdict for check in checks for result in check.outputs] == ["passed"] * 3


def test_short_and_unknown_sums_are_left(tmp_path):
    text = """(float[4,32] x, float[4,n] a, float[n,4] b) => (y, z) {
        y = MatMul(x, w) z = MatMul(a, b) }"""
    assert split(with_weights(text, w=(32, 4)), tmp_path)[1] is None


def test_a_product_on_the_cpu_or_of_eight_axes_is_left(tmp_path):
    text = """(float[4,96] x, float[1,1,1,1,1,1,4,96] deep) => (y, z) {
        [hosted] y = MatMul(x, w) z = MatMul(deep, w) }"""
    pipeline, graph = split(with_weights(text, w=(96, 4)), tmp_path)
    assert [node.op_type for node in graph.model.graph.node].count("ReduceSum") == 1
    assert with_short_sums(pipeline.rewrite(SOME_RTX), pipeline.model.folder, {"hosted"}) is None


@dataclass
class TruncatingDevice(EmulatedDevice):
    error: float = 2e-5

    def load(self, built):
        run = super().load(built)
        is_split = any(node.op_type == "ReduceSum" for node in built.graph.model.graph.node)
        factor = np.float32(1 if is_split else 1 - self.error)
        return lambda feeds: {name: y * factor for name, y in run(feeds).items()}


@pytest.mark.builds
def test_auto_ends_there_and_the_manifest_replays_it(tmp_path):
    report, manifest = built(LONG, tmp_path, TruncatingDevice(), rtol=TIGHT, latency=False)
    assert report.conclude("engine") == "passed" and NOTICE in report.warnings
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
    report, _ = built(LONG, tmp_path, TruncatingDevice(error=0.5), latency=False)
    assert report.conclude("engine") == "failed" and len(report.types.trials) == 3


@pytest.mark.gpu
@pytest.mark.parametrize("rtol", [TIGHT, 1e-4, 1e-9])
def test_strict_fp32_splits_its_sums_only_to_pass(rtol, tmp_path):
    plan = tmp_path / "x.engine"
    report = trtgraft.convert(LONG, plan, precision="fp32", rtol=rtol, keep_failed=True)
    manifest = json.loads((tmp_path / "x.engine.json").read_text())
    assert report.passed == (rtol != 1e-9)
    assert (NOTICE in report.warnings) == ("short_sums" in manifest) == (rtol == TIGHT)
    assert report.passed != any("--limit snr" in hint for hint in report.hints)
