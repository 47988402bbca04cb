import numpy as np
import pytest

from tests.support import prove

SPECIAL = [np.nan, np.inf, -np.inf, -2.0, 3.0, 0.0, -0.375, 100.0]
SLOPES = [0.0, 0.01, -0.5, 1.0, 2.5, 1e-9, 1e6]


@pytest.mark.parametrize("kind", ["float", "float16", "bfloat16", "double"])
def test_every_slope_with_nan_and_infinities(kind, level, tmp_path):
    outputs = ", ".join(f"{kind}[8] y{i}" for i in range(len(SLOPES)))
    nodes = "\n".join(f"y{i} = LeakyRelu<alpha = {a:.10f}>(x)" for i, a in enumerate(SLOPES))
    proof = prove(
        f"({kind}[8] x) => ({outputs}) {{ {nodes} }}", tmp_path, level, inputs={"x": SPECIAL}
    )
    zero_slope = proof.run({"x": np.array(SPECIAL)})["y0"].astype(float)
    np.testing.assert_array_equal(zero_slope, [np.nan, np.inf, np.nan, 0, 3, 0, 0, 100])


def test_an_ordinary_slope_stays_the_activation_layer(tmp_path):
    proof = prove("(float[4] x) => (float[4] y) { y = LeakyRelu<alpha = 2.5>(x) }", tmp_path)
    assert proof.ops == ["LeakyRelu"]
    assert [(d.action, d.why) for d in proof.report.decisions] == [("kept", "activation layer")]


@pytest.mark.parametrize("alpha", [0.0, -0.5, 0.2, 2.5])
def test_fused_after_a_convolution(alpha, level, tmp_path):
    text = f"""(float[1,1,64] x) => (float[1,2,64] y) <float[2,1,1] w = {{2, -0.5}}> {{
        h = Conv(x, w)
        y = LeakyRelu<alpha = {alpha}>(h) }}"""
    prove(text, tmp_path, level, inputs={"x": np.arange(-32, 32).reshape(1, 1, 64)})


def test_an_old_opset_is_raised_only_when_a_rewrite_needs_it(level, tmp_path):
    header = '<ir_version: 3, opset_import: ["" : 7]> old (float[4] x) => (float[4] y)'
    kept = prove(f"{header} {{ y = LeakyRelu(x) }}", tmp_path, level)
    raised = prove(f"{header} {{ y = LeakyRelu<alpha = 0.0>(x) }}", tmp_path, level)
    assert [proof.model.opset_import[0].version for proof in (kept, raised)] == [7, 11]


def test_inside_a_local_function_and_a_branch(level, tmp_path):
    text = """<ir_version: 8, opset_import: ["" : 17, "local" : 1]>
    model (float[4] x, bool flag) => (float[4] y) {
        y = If(flag) <
            then_branch = a () => (float[4] out) { out = local.Act<slope = 0.0>(x) },
            else_branch = b () => (float[4] out) { out = local.Act<slope = 0.5>(x) }>
    }
    <domain: "local", opset_import: ["" : 17]>
    Act <slope> (v) => (w) { w = LeakyRelu<alpha: float = @slope>(v) }"""
    x = [-np.inf, -1, 2, np.inf]
    proof = prove(text, tmp_path, level, inputs=[{"x": x, "flag": f} for f in (True, False)])
    assert sorted(d.action for d in proof.report.decisions) == ["kept", "rewritten"]
