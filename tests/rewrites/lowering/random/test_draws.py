import numpy as np
import pytest
from scipy import stats

from tests import noise_oracle
from tests.support import convert, parse, prove

RNG = (2**62 + 12345, 9)
N = 200_000


def draw(proof, rng=RNG, **feeds):
    return proof.run({**feeds, "trtgraft_rng": np.array(rng)})


def test_the_noise_of_a_seed_never_changes():
    assert noise_oracle.bits((3,), (0, 0)).tolist() == [2525244388, 602623824, 3004966931]
    assert noise_oracle.bits((2,), (-5, 7), 1, 3.0, (2, 1)).tolist() == [2095280232, 24897188]


@pytest.mark.parametrize("rng", [(0, 0), (-1, -1), RNG])
def test_uniform_bits_equal_numpys(rng, level, tmp_path):
    text = """() => (float[50,40] a, float[7] b) {
        a = RandomUniform<shape = [50, 40]>()
        b = RandomUniform<shape = [7], seed = 3.0>() }"""
    outputs = draw(prove(text, tmp_path, level), rng)
    np.testing.assert_array_equal(outputs["a"], noise_oracle.uniform((50, 40), rng))
    np.testing.assert_array_equal(outputs["b"], noise_oracle.uniform((7,), rng, 1, 3.0))


def test_uniform_distribution(level, tmp_path):
    text = f"() => (float[{N}] y) {{ y = RandomUniform<shape = [{N}], low = -2.0, high = 6.0>() }}"
    y = draw(prove(text, tmp_path, level))["y"].astype(float)
    assert -2 <= y.min() < -1.999 and 5.999 < y.max() < 6
    assert (y.mean(), y.var()) == pytest.approx((2, 64 / 12), abs=0.04)
    assert stats.kstest(y, stats.uniform(-2, 8).cdf).pvalue > 0.01


def test_a_range_wider_than_the_largest_float(tmp_path):
    text = "() => (float[64] y) { y = RandomUniform<shape = [64], low = -3e38, high = 3e38>() }"
    expected = (noise_oracle.uniform((64,), RNG).astype(float) * 2 - 1) * 3e38
    np.testing.assert_allclose(draw(prove(text, tmp_path))["y"], expected, atol=1e32)


def test_normal_distribution(level, tmp_path):
    text = f"() => (float[{N}] y) {{ y = RandomNormal<shape = [{N}], mean = 1.0, scale = 2.0>() }}"
    z = (draw(prove(text, tmp_path, level))["y"].astype(float) - 1) / 2
    np.testing.assert_allclose(z, noise_oracle.normal((N,), RNG), atol=6e-6)
    moments = (z.mean(), z.var(), stats.skew(z), stats.kurtosis(z))
    assert moments == pytest.approx((0, 1, 0, 0), abs=0.03)
    assert stats.kstest(z, "norm").pvalue > 0.01


@pytest.mark.parametrize(("kind", "code"), [("float16", 10), ("bfloat16", 16), ("double", 11)])
def test_rounding_never_reaches_the_open_end(kind, code, level, tmp_path):
    text = f"() => ({kind}[{N}] y) {{ y = RandomUniform<shape = [{N}], dtype = {code}>() }}"
    y = draw(prove(parse(text, 22), tmp_path, level))["y"].astype(float)
    assert y.min() >= 0 and 0.99 < y.max() < 1


def test_nodes_runs_and_neighbours_are_independent_and_a_run_replays(level, tmp_path):
    text = f"""(float[{N}] x) => (float[{N}] a, float[{N}] b) {{
        a = RandomNormalLike<seed = 1.0>(x)
        b = RandomNormalLike<seed = 1.0>(x) }}"""
    proof, x = prove(text, tmp_path, level), np.zeros(N)
    first, later, reseeded = (draw(proof, rng, x=x) for rng in ((0, 0), (0, 1), (1, 0)))
    series = [first["a"], first["b"], later["a"], reseeded["a"], np.roll(first["a"], 1)]
    assert np.abs(np.corrcoef(series) - np.eye(5)).max() < 4 / np.sqrt(N)
    np.testing.assert_array_equal(draw(proof, (0, 0), x=x)["a"], first["a"])


@pytest.mark.parametrize("opset", [9, 13, 17, 22])
def test_like_forms_on_dynamic_empty_and_scalar_shapes(opset, level, tmp_path):
    text = """(float[2,n] x, float s) => (float[2,n] a, float b) {
        a = RandomUniformLike(x)
        b = RandomNormalLike(s) }"""
    proof = prove(parse(text, opset), tmp_path, level, dims={"n": "0:5:300"})
    a = draw(proof, x=np.zeros((2, 7)), s=np.float32(0))["a"]
    np.testing.assert_array_equal(a, noise_oracle.uniform((2, 7), RNG))


def test_noise_shaped_like_a_constant_is_not_frozen(level, tmp_path):
    text = """() => (float[2,3] y) <int64[2] s = {2, 3}> {
        like = ConstantOfShape(s)
        a = RandomNormalLike(like)
        b = RandomNormalLike(like)
        y = Sub(a, b) }"""
    proof = prove(text, tmp_path, level)
    first, second = (draw(proof, (0, offset))["y"] for offset in (0, 1))
    assert np.all(first != second) and np.all(first != 0)


def test_bernoulli_follows_the_specification(level, tmp_path):
    text = f"(float[3,{N}] p) => (int32[3,{N}] y) {{ y = Bernoulli<dtype = 6>(p) }}"
    p = np.repeat([[0], [0.9], [1]], N, axis=1)
    never, mostly, always = draw(prove(text, tmp_path, level), p=p)["y"].mean(axis=1)
    assert (never, mostly, always) == (0, pytest.approx(0.9, abs=0.003), 1)


def test_multinomial_follows_unnormalised_logits(level, tmp_path):
    text = "(float[n,4] x) => (int32[n,20000] y) { y = Multinomial<sample_size = 20000>(x) }"
    x = np.array([[*np.log([0.1, 0.3, 0.6]) + 50, -np.inf]])
    y = draw(prove(text, tmp_path, level, dims={"n": "1:2:3"}), x=x)["y"]
    counts = np.bincount(y[0], minlength=4)
    assert counts[3] == 0
    assert stats.chisquare(counts[:3], [2000, 6000, 12000]).pvalue > 0.01


def test_dropout_with_a_run_time_mode(level, tmp_path):
    text = f"""(float[{N}] x, bool training) => (float[{N}] y, bool[{N}] mask)
        <float r = {{0.25}}> {{
        y, mask = Dropout(x, r, training) }}"""
    x = np.full(N, 3.0)
    proof = prove(text, tmp_path, level, inputs=[{"x": x, "training": t} for t in (True, False)])
    on, off = (draw(proof, x=x, training=np.bool_(t)) for t in (True, False))
    np.testing.assert_allclose(on["y"], on["mask"] * 4.0, rtol=1e-6)
    assert on["mask"].mean() == pytest.approx(0.75, abs=0.004)
    assert np.all(off["y"] == 3) and off["mask"].all()


def test_inference_dropout_draws_nothing_and_keeps_nan(level, tmp_path):
    text = """(float[2] x) => (float[2] y, bool[2] mask) <bool training = {0}> {
        y, mask = Dropout(x, , training) }"""
    proof = prove(text, tmp_path, level, inputs={"x": [np.nan, 1]})
    assert proof.report.interface_changes == []


def test_each_iteration_of_nested_loops_draws_afresh(level, tmp_path):
    text = """(float[4] x) => (float[2,3,4] y) <int64 two = {2}, int64 three = {3}, bool go = {1}> {
        y = Loop(two, go) <body = outer (int64 i, bool c) => (bool d, float[3,4] rows) {
            d = Identity(c)
            rows = Loop(three, go) <body = inner (int64 j, bool e) => (bool f, float[4] row) {
                f = Identity(e)
                row = RandomUniformLike(x) }> }> }"""
    y = draw(prove(text, tmp_path, level), x=np.zeros(4))["y"]
    for i, j in np.ndindex(2, 3):
        np.testing.assert_array_equal(y[i, j], noise_oracle.uniform((4,), RNG, iterations=(i, j)))


def test_each_step_of_a_scan_draws_afresh(level, tmp_path):
    text = """(float[3,4] x) => (float[3,4] y, float[3,4] z) {
        y, z = Scan<num_scan_inputs = 1, body = step (float[4] row) => (float[4] a, float[4] b) {
            u = RandomUniformLike(row)
            a = Add(u, row)
            b = RandomUniformLike(row) }>(x) }"""
    outputs = draw(prove(text, tmp_path, level), x=np.zeros((3, 4)))
    for place, name in enumerate("yz"):
        expected = [noise_oracle.uniform((4,), RNG, place, iterations=(i,)) for i in range(3)]
        np.testing.assert_array_equal(outputs[name], expected)


def test_each_call_of_a_function_has_its_own_stream(level, tmp_path):
    text = """<ir_version: 8, opset_import: ["" : 17, "local" : 1]>
    model (float[64] x) => (float[64] a, float[64] b) { a = local.Noise(x) b = local.Noise(x) }
    <domain: "local", opset_import: ["" : 17]>
    Noise (v) => (w) { w = RandomUniformLike<seed = 5.0>(v) }"""
    outputs = draw(prove(text, tmp_path, level), x=np.zeros(64))
    assert np.all(outputs["a"] != outputs["b"])


def test_a_rewritten_model_converts_again_unchanged(level, tmp_path):
    once = prove("() => (float[2000] y) { y = RandomUniform<shape = [2000]>() }", tmp_path)
    assert prove(once.model, tmp_path, level).ops == once.ops


def test_stock_keeps_the_fill_layer_and_the_interface(level, tmp_path):
    text = """(float[n,8] x) => (float[n,8] a, float[n,8] b, float c, float[n,8] plain) {
        a = RandomNormalLike(x)
        b = Bernoulli(x)
        top = ReduceMax<keepdims = 0>(x)
        c = RandomUniformLike(top)
        plain = Neg(x) }"""
    proof = convert(text, tmp_path, level, random="stock", dims={"n": "4:5:6"})
    assert {"RandomNormalLike", "RandomUniformLike", "RandomUniform"} <= set(proof.ops)
    assert [info.name for info in proof.model.graph.input] == ["x"]
    assert "same noise on every run" in proof.report.warnings[0]
    verdicts = [output.verdict for output in proof.report.checks[-1].outputs]
    assert verdicts == ["inconclusive" if level == "engine" else "passed"] * 3 + ["passed"]
