import numpy as np
import pytest

import trtgraft
from tests import noise_oracle
from tests.support import parse, prove

pytestmark = pytest.mark.gpu

DOUBLE = "(float[n,2] x, float[n,2] z) => (float[n,2] y) { y = Add(x, z) }"
NOISE = "() => (float[64] y) {{ y = RandomUniform<shape = [64]{}>() }}"


def load(text, folder, **options):
    trtgraft.convert(parse(text), folder / "m.engine", validate=False, **options)
    return trtgraft.load(folder / "m.engine")


def test_each_run_draws_afresh_and_any_run_replays(tmp_path):
    engine = load(NOISE.format(""), tmp_path)
    first, state = engine.run({})["y"], engine.last_rng
    assert not np.array_equal(engine.run({})["y"], first)
    np.testing.assert_array_equal(engine.run({}, rng=state)["y"], first)
    np.testing.assert_array_equal(first, noise_oracle.uniform((64,), state))
    assert not np.array_equal(trtgraft.load(tmp_path / "m.engine").run({})["y"], first)


def test_a_seeded_model_starts_alike_on_every_load(tmp_path):
    engine = load(NOISE.format(", seed = 7.0"), tmp_path)
    for offset in range(2):
        expected = noise_oracle.uniform((64,), (0, offset), node_seed=7.0)
        np.testing.assert_array_equal(engine.run({})["y"], expected)


def test_gpu_tensors_in_and_out(tmp_path):
    torch = pytest.importorskip("torch")
    engine = prove(DOUBLE, tmp_path, "engine", dims={"n": "1:2:8"}).engine
    x = torch.arange(12.0, device="cuda").reshape(6, 2)
    first = torch.from_dlpack(engine.run({"x": x, "z": np.ones((6, 2))})["y"])
    unaligned = torch.from_dlpack(engine.run({"x": x[1:], "z": x[1:].cpu()})["y"])
    assert first.is_cuda and torch.equal(first, x + 1) and torch.equal(unaligned, x[1:] * 2)
    for bad, message in ((x[::2], "contiguous"), (x[:3].double(), "must be float32")):
        with pytest.raises(trtgraft.Error, match=message):
            engine.run({"x": bad, "z": x[:3]})


def test_bad_feeds_are_named_and_the_engine_survives(tmp_path):
    engine = prove(DOUBLE, tmp_path, "engine", dims={"n": "1:2:8"}).engine
    for feeds, message in (
        ({"x": np.ones((9, 2)), "z": np.ones((9, 2))}, "outside the engine's range"),
        ({"x": np.ones((3, 2)), "z": np.ones((4, 2))}, "suit each other"),
        ({"x": np.ones((3, 2))}, "No data for 'z'"),
    ):
        with pytest.raises(trtgraft.Error, match=message):
            engine.run(feeds)
    assert engine.run({"x": [[1, 2]], "z": [[3, 4]]})["y"].tolist() == [[4, 6]]


def test_inputs_that_are_outputs_or_unused_and_outputs_that_are_shapes(tmp_path):
    text = """(float[n] x, float[n] idle, double[2] d) => (float[n] x, int64[1] size, double[2] e) {
        size = Shape(x)
        e = Neg(d) }"""
    engine = prove(text, tmp_path, "engine", dims={"n": "1:2:3"}).engine
    outputs = engine.run({"x": [5, 6], "idle": [0, 0], "d": [1, 2]})
    assert [array.tolist() for array in outputs.values()] == [[5, 6], [2], [-1, -2]]
    assert outputs["e"].dtype == np.float64


def test_an_output_whose_size_is_known_only_after_the_run(tmp_path):
    text = """(float[1] x) => (int64[n] y) <int64 zero = {0}, int64 one = {1}, int64 most = {50}> {
        count = Cast<to = 7>(x)
        total = CumSum(count, zero)
        scalar = Squeeze(total)
        bounded = Min(scalar, most)
        y = Range(zero, bounded, one) }"""
    engine = prove(text, tmp_path, "engine", inputs=[{"x": [3]}, {"x": [40]}]).engine
    assert engine.run({"x": [5]})["y"].tolist() == [0, 1, 2, 3, 4]
