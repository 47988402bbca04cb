import zipfile

import numpy as np
import onnx
import onnxruntime
import pytest

import trtgraft
from models.demo import demo_model
from tests import noise_oracle
from tests.rewrites.lowering.cumsum.test_scans import four_scans
from tests.rewrites.lowering.layers.test_fills import VALUES
from tests.support import cli, lowered, parse, prove, save
from tests.test_cases import load_case

DEMO_DIMS = {"batch": "1:2:3", "frames": "1:100:20000"}


def actions(proof):
    return {(d.op, d.action) for d in proof.report.decisions if d.rule in ("plugin", "random")}


def test_the_demo_with_every_plugin(level, tmp_path):
    proof = prove(demo_model(), tmp_path, level, lower="plugin", dims=DEMO_DIMS)
    assert {action for _, action in actions(proof)} == {"plugin"}
    assert proof.manifest.plugins == ("TrtgraftCumulative", "TrtgraftFill", "TrtgraftLeakyRelu")
    assert not proof.manifest.staged and not zipfile.is_zipfile(proof.plan)
    assert all(name.encode() in proof.plan.read_bytes() for name in proof.manifest.plugins)


def test_one_operator_at_a_time(level, tmp_path):
    proof = prove(demo_model(), tmp_path, level, lower="CumSum=plugin", dims=DEMO_DIMS)
    assert {op for op, action in actions(proof) if action == "plugin"} == {"CumSum"}


def test_a_saved_model_runs_in_onnx_runtime_and_converts_again(tmp_path):
    model = trtgraft.rewrite(demo_model(), lower="plugin", dims=DEMO_DIMS).model
    onnx.checker.check_model(model, full_check=True)
    feeds = {"features": np.ones((1, 4, 9), np.float32), "trtgraft_rng": np.array([3, 4])}
    wave = onnxruntime.InferenceSession(model.SerializeToString()).run(["wave"], feeds)[0]
    native = prove(demo_model(), tmp_path, dims=DEMO_DIMS)
    np.testing.assert_allclose(wave, native.run(feeds)["wave"], atol=1e-6)
    prove(model, tmp_path, dims=DEMO_DIMS)


def test_the_lowering_does_not_change_the_noise(level, tmp_path):
    text = """(float[n,3] x) => (float[n,3] a, float[5] b) {
        a = RandomUniformLike(x)
        b = RandomNormal<shape = [5], seed = 2.0>() }"""
    proof, rng = prove(text, tmp_path, level, lower="plugin", dims={"n": "0:2:9"}), (-7, 2**40)
    outputs = proof.run({"x": np.zeros((4, 3)), "trtgraft_rng": np.array(rng)})
    np.testing.assert_array_equal(outputs["a"], noise_oracle.uniform((4, 3), rng))
    np.testing.assert_allclose(outputs["b"], noise_oracle.normal((5,), rng, 1, 2.0), atol=6e-6)


@pytest.mark.parametrize("kind", ["float16", "bfloat16", "double", "int32", "uint64"])
def test_cumsum_types(kind, level, tmp_path):
    prove(four_scans(kind, (3, "n"), -1), tmp_path, level, lower="plugin", dims={"n": "1:5:70"})


@pytest.mark.parametrize("kind", ["bool", "bfloat16", "int64", "uint8", "uint64"])
def test_constant_types(kind, level, tmp_path):
    model = parse(f"(int64[2] s) => ({kind}[a,b] y) {{ y = ConstantOfShape(s) }}")
    value = onnx.numpy_helper.from_array(np.array([VALUES[kind]]))
    model.graph.node[0].attribute.append(onnx.helper.make_attribute("value", value))
    prove(model, tmp_path, level, lower="plugin", inputs=[{"s": [1, 2]}, {"s": [3, 9]}])


def test_ranges_and_a_run_time_axis(level, tmp_path):
    text = """(float[2,n] x, int64 axis) => (float[2,n] y, int64[n] back, float[8000] ramp)
        <int64 zero = {0}, int64 one = {1}, int64 down = {-1}, float a = {0.5}, float b = {2000.5},
        float c = {0.25}> {
        y = CumSum(x, axis)
        shape = Shape(y)
        n = Gather(shape, one)
        back = Range(n, zero, down)
        ramp = Range(a, b, c) }"""
    proof = prove(text, tmp_path, level, lower="plugin", dims={"n": "1:4:9"})
    assert actions(proof) == {("CumSum", "plugin"), ("Range", "plugin")}


def test_a_fill_that_makes_a_shape_stays_native(level, tmp_path):
    text = """(float[n] x) => (float[m] y) <int64[1] one = {1}> {
        n = Shape(x)
        ones = ConstantOfShape<value = int64[1] {1}>(n)
        first = Slice(ones, one, n)
        size = Shape(first)
        a = LeakyRelu(x)
        zero = Sub(one, one)
        y = Slice(a, zero, size) }"""
    prove(text, tmp_path, level, lower="plugin", dims={"n": "2:4:9"})
    direct = text.replace("size = Shape(first)", "size = ReduceSum(first)")
    decisions = lowered(direct, tmp_path, lower="plugin", dims="n=4").decisions
    assert "no plugin, since a shape is computed from it" in [d.why for d in decisions]


def test_a_fill_whose_size_comes_from_data_is_bounded(level, tmp_path):
    model, inputs = load_case("constantofshape_data_dependent")
    proof = prove(model, tmp_path, level, lower="plugin", inputs=inputs)
    assert proof.manifest.plugins == ("TrtgraftFill",)


def test_noise_of_eight_axes_stays_native(level, tmp_path):
    text = "(float[n,1,2,1,2,1,2,1] x) => (y) { y = RandomUniformLike(x) }"
    assert not prove(text, tmp_path, level, lower="plugin", dims="n=1:2:3").manifest.plugins


def test_a_plugin_in_a_branch(level, tmp_path):
    text = """(float[4] x, bool flag) => (float[4] y) {
        h = LeakyRelu(x)
        y = If(flag) <
            then_branch = a () => (float[4] out) { out = LeakyRelu<alpha = 0.5>(h) },
            else_branch = b () => (float[4] out) { out = Neg(x) }> }"""
    data = [{"x": [-1, 2, -3, 4], "flag": flag} for flag in (True, False)]
    proof = prove(text, tmp_path, level, lower="plugin", inputs=data)
    assert proof.ops.count("TrtgraftLeakyRelu") == 2


def test_auto_takes_a_plugin_only_where_nothing_else_works(level, tmp_path):
    text = """(float[2,9] x) => (float[2,9] y) <int64 a = {1}> {
        sums = CumSum(x, a)
        y = CumProd<reverse = 1>(sums, a) }"""
    assert prove(parse(text, 26), tmp_path, level).ops == ["CumSum", "TrtgraftCumulative"]


@pytest.mark.parametrize(("rows", "hinted"), [(2**20, True), (4, False)])
def test_auto_says_where_a_plugin_would_be_much_faster(rows, hinted, tmp_path):
    text = """(float[n,64] x) => (float[n,64] y, float[n,64] z) <int64 a = {1}> {
        y = CumSum(x, a)
        z = RandomNormalLike(x) }"""
    hints = lowered(text, tmp_path, dims={"n": rows}).hints
    flags = ["--lower RandomNormalLike=plugin", "--lower CumSum=plugin"]
    assert [hint.rpartition(": ")[2] for hint in hints] == (flags if hinted else [])


def test_a_rewrite_from_outside_the_package(level, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import onnx, trtgraft_plugins\n"
        "TEXT = '<opset_import: [\"\" : 17]> f (x) => (y) { a = Abs(x) y = Mul(a, a) }'\n"
        "TRTGRAFT_REWRITES = {\n"
        "    'Relu': lambda node: trtgraft_plugins.LeakyRelu(0.0),\n"
        "    'Mul': lambda node: onnx.parser.parse_function(TEXT),\n"
        "}\n"
    )
    model = save("(float[8] x) => (float[8] y, float[8] z) { y = Relu(x) z = Mul(x, x) }", tmp_path)
    result = cli("convert", model, "--plugins", tmp_path / "mine.py", "--require", level)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "TrtgraftLeakyRelu" in result.stdout and "by a --plugins module" in result.stdout


def test_a_module_that_does_not_load_is_bad_input(tmp_path):
    with pytest.raises(trtgraft.Error, match="cannot load no_such_module"):
        trtgraft.rewrite(demo_model(), plugins="no_such_module", dims=DEMO_DIMS)


def rewrite_with(answer, node, folder):
    module = folder / "onnx.py"  # which must not hide the real one
    module.write_text(
        f"import onnx, trtgraft_plugins\nTRTGRAFT_REWRITES = {{'Elu': lambda node: {answer}}}"
    )
    return trtgraft.rewrite(parse(f"(float[2,4] x) => (y) {{ y = {node} }}"), plugins=module)


def function(body, opset=17):
    text = f'<opset_import: ["" : {opset}]> f <alpha> (x) => (y) {{ y = {body} }}'
    return f"onnx.parser.parse_function({text!r})"


@pytest.mark.builds
def test_a_plugin_that_computes_something_else_is_refused(tmp_path):
    with pytest.raises(trtgraft.Error, match="for Elu 'Elu_y' gives other values"):
        rewrite_with("trtgraft_plugins.LeakyRelu(0.5)", "Elu(x)", tmp_path)


@pytest.mark.builds
def test_a_function_takes_the_nodes_attributes(tmp_path):
    answer = function("Elu<alpha: float = @alpha>(x)")
    assert rewrite_with(answer, "Elu<alpha = 3.0>(x)", tmp_path).report.passed


@pytest.mark.builds
def test_a_function_of_another_opset_is_refused(tmp_path):
    with pytest.raises(trtgraft.Error, match="Write it for opset 17"):
        rewrite_with(function("Softmax(x)", 11), "Elu(x)", tmp_path)
