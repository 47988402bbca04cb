"""A run that is replayed as a CUDA graph must give what a plain run gives."""

import time

import numpy as np
import pytest

import trtgraft
from tests.rewrites.precision.halves import with_weights
from tests.runtime.test_loaded_engine import load
from trtgraft.validate.oracle import Oracle

pytestmark = pytest.mark.gpu

FILL = """(float[n,3] x) => (float[n,3] y) {
    s = Shape(x) y = ConstantOfShape<value = float[1] {7}>(s) }"""
SELECTION = "(float[6] x, bool[6] keep) => (float[k] y) { kept = Compress(x, keep) y = Neg(kept) }"
TOTAL = """(float[1] x) => (float[1] y) <bool go = {1}, int64 many = {40}, float nine = {9}> {
    y = Loop(many, go, x) <body = b (int64 i, bool c, float[1] v) => (bool more, float[1] w) {
        w = Add(v, x) top = ReduceMax<keepdims = 0>(w) more = Less(top, nine) }> }"""
INNER_SIZES = {
    "a selection": "kept = Compress(x, keep) y = ReduceMean(kept)",
    "a slice": """ones = Cast<to = 7>(keep) count = ReduceSum(ones)
        kept = Slice(x, start, count) y = ReduceMean(kept)""",
}
LAYERS = """(float[n,64,32,32] x) => (float[n,256,1024] y) <int64[3] rows = {0, 0, -1}> {
    a = Conv<pads = [1, 1, 1, 1]>(x, w) b = Relu(a) c = Reshape(b, rows) y = MatMul(c, v) }"""


def graphs_of(engine):
    return [graph for graph in engine._executor._plain.replayer._graphs.values() if graph]


def test_each_shape_gets_its_own_result(tmp_path):
    engine = load(FILL, tmp_path, dims={"n": "0:2:5"})
    for rows in np.repeat([0, 2, 5, 1, 4, 2], 3):
        y = engine.run({"x": np.ones((rows, 3), np.float32)})["y"]
        np.testing.assert_array_equal(y, np.full((rows, 3), 7))
    assert len(graphs_of(engine)) == 1


def test_a_size_from_data_follows_the_data(tmp_path):
    engine, x = load(SELECTION, tmp_path), np.arange(1, 7, dtype=np.float32)
    for count in np.repeat([2, 6, 3], 3):
        y = engine.run({"x": x, "keep": np.arange(6) < count})["y"]
        np.testing.assert_array_equal(y, -x[:count])


@pytest.mark.parametrize("body", INNER_SIZES.values(), ids=INNER_SIZES)
def test_an_engine_that_reads_its_data_half_way_is_not_replayed(body, tmp_path):
    text = f"(float[6] x, bool[6] keep) => (float[1] y) <int64[1] start = {{0}}> {{ {body} }}"
    engine, x = load(text, tmp_path, bound=6), np.arange(1, 7, dtype=np.float32)
    for count in np.repeat([2, 6, 3], 4):
        y = engine.run({"x": x, "keep": np.arange(6) < count})["y"]
        np.testing.assert_allclose(y, [x[:count].mean()], rtol=1e-6)


def test_graphs_stay_right_while_specialised_kernels_arrive(tmp_path):
    model = with_weights("(float[n,64] x) => (float[n,64] y) { y = MatMul(x, w) }", w=(64, 64))
    trtgraft.convert(model, plan := tmp_path / "m.engine", dims="n=1:8:512", validate=False)
    engine, oracle, random = trtgraft.load(plan), Oracle(model, tmp_path), np.random.default_rng(0)
    for _ in range(40):
        feeds = {"x": random.standard_normal((300, 64), np.float32)}
        np.testing.assert_allclose(engine.run(feeds)["y"], oracle.run(feeds)["y"], atol=0.02)
        time.sleep(0.1)


def test_graphs_can_be_turned_off(tmp_path, monkeypatch):
    monkeypatch.setenv("TRTGRAFT_CUDA_GRAPHS", "0")
    engine = load(FILL, tmp_path, dims={"n": "2"})
    for _ in range(3):
        assert (engine.run({"x": np.ones((2, 3), np.float32)})["y"] == 7).all()
    assert not graphs_of(engine)


def test_a_loop_runs_as_often_as_its_data_say(tmp_path):
    engine = load(TOTAL, tmp_path)
    for x, total in np.repeat([(5, 10), (1, 9), (4, 12)], 3, axis=0):
        assert engine.run({"x": np.float32([x])})["y"] == total


@pytest.mark.parametrize("precision", ["tf32", "fp16"])
def test_graphs_for_several_addresses_take_turns(precision, tmp_path):
    torch = pytest.importorskip("torch")
    model = with_weights(LAYERS, w=(256, 64, 3, 3), v=(1024, 1024))
    trtgraft.convert(
        model, plan := tmp_path / "m.engine", dims="n=8", precision=precision, validate=False
    )
    engine, oracle = trtgraft.load(plan), Oracle(model, tmp_path)
    xs = [torch.empty(8, 64, 32, 32, device="cuda") for _ in range(3)]
    ys = [torch.empty(8, 256, 1024, device="cuda") for _ in range(3)]
    for turn in (0, 0, 1, 1, 0, 2, 1, 2, 0):
        engine.run({"x": xs[turn].normal_()}, out={"y": ys[turn]})
        want = oracle.run({"x": xs[turn].cpu().numpy()})["y"]
        np.testing.assert_allclose(ys[turn].cpu(), want, atol=0.02)
    assert len(graphs_of(engine)) >= 2
