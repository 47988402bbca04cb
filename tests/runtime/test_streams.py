"""`run` with the caller's outputs and stream, and what repeated runs and loads keep."""

import numpy as np
import pytest

import trtgraft
from tests.runtime.test_loaded_engine import DOUBLE, load
from trtgraft.core.errors import InputError
from trtgraft.runtime.memory import handle_of

SHIFT = """(float[n,4096] x) => (float[n,4096] y, float[n,4096] z) <int64[1] from = {-1},
    int64[1] to = {-9999}, int64[1] axis = {1}> { y = Slice(x, from, to, axis, from) z = Neg(x) }"""
BRANCH = """(float[4] x, bool up) => (float[4] y) { y = If(up) <
    then_branch = a () => (float[4] p) { p = Exp(x) },
    else_branch = b () => (float[4] q) { q = Neg(x) }> }"""
COUNTED = """(float[4] x, int64 n) => (float[4] y) <bool go = {1}> { y = Loop(n, go, x) <
    body = step (int64 i, bool c, float[4] v) => (bool d, float[4] w) {
        d = Identity(c)  w = Add(v, x) }> }"""
FILLED = "(int64[1] n) => (float[?] y) { y = ConstantOfShape<value = float[1] {2}>(n) }"


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.mark.parametrize("stream", ["default", -1, 1.0, object()], ids=type)
def test_what_is_no_stream_is_refused(stream):
    with pytest.raises(InputError, match="must be a CUDA stream"):
        handle_of(stream)


@pytest.mark.gpu
def test_outputs_go_into_the_callers_tensors(torch, tmp_path):
    engine = load(SHIFT, tmp_path, dims="n=1:2:8")
    buffers = [torch.zeros(4 * 4096 + 1, device="cuda") for _ in range(2)]
    for turn in range(12):  # The last ones are not aligned.
        x, y = torch.randn(4, 4096, device="cuda"), buffers[turn % 2][turn // 9 :][: 4 * 4096]
        results = engine.run({"x": x}, out={"y": (y := y.view(4, 4096))})
        assert results["y"] is y and torch.equal(y, x.flip(1))
        assert torch.equal(torch.from_dlpack(results["z"]), -x)
    for feeds in ({"x": x}, {"x": x.cpu().numpy()}):
        out = {"y": np.zeros((4, 4096), np.float32), "z": torch.zeros_like(x)}
        engine.run(feeds, out=out)
        assert np.array_equal(out["y"], x.flip(1).cpu()) and torch.equal(out["z"], -x)


@pytest.mark.gpu
def test_an_output_may_take_the_place_of_an_input(torch, tmp_path):
    engine, x = load(SHIFT, tmp_path, dims="n=1:2:64"), torch.randn(64, 4096, device="cuda")
    for _ in range(5):
        before = x.clone()
        results = engine.run({"x": x}, out={"y": x})
        assert torch.equal(x, before.flip(1))
        assert torch.equal(torch.from_dlpack(results["z"]), -before)


@pytest.mark.gpu
def test_a_bad_out_is_named_and_left_alone(torch, tmp_path):
    engine, x = load(DOUBLE, tmp_path, dims="n=1:2:8"), torch.ones(2, 2, device="cuda")
    for name, y, message in (
        ("y", torch.zeros(3, 2, device="cuda"), "must be float32 2x2"),
        ("y", torch.zeros_like(x).double(), "is float64"),
        ("y", torch.zeros_like(x).T, "not contiguous"),
        ("y", torch.zeros(2, 2), "GPU tensor or a writable NumPy array"),
        ("why", torch.zeros_like(x), "no output 'why'"),
    ):
        engine.run({"x": x, "z": x}, out={"y": torch.zeros_like(x)})
        with pytest.raises(trtgraft.Error, match=message):
            engine.run({"x": x, "z": x}, out={name: y})
        assert not y.any()


@pytest.mark.gpu
def test_a_run_on_a_stream_keeps_its_order_and_is_not_waited_for(torch, tmp_path):
    engine, stream = load(DOUBLE, tmp_path, dims="n=1:2:8"), torch.cuda.Stream()
    x, y, total = (torch.zeros(2, 2, device="cuda") for _ in range(3))
    for _ in range(4):
        engine.run({"x": x.add_(0), "z": x}, out={"y": y})
        total += y
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(4 * 10**9)
        for _ in range(5):
            x += 1
            engine.run({"x": x, "z": x}, out={"y": y}, stream=stream)
            total += y
        assert not stream.query()
        total += torch.from_dlpack(engine.run({"x": x, "z": x}, stream=stream.cuda_stream)["y"])
    stream.synchronize()
    assert total.tolist() == [[40, 40], [40, 40]]


@pytest.mark.gpu
def test_repeated_runs_follow_values_that_steer_the_engine(tmp_path):
    x = np.arange(4, dtype=np.float32)
    branch, counted = load(BRANCH, tmp_path), load(COUNTED, tmp_path)
    filled = load(FILLED, tmp_path, min_shapes="n:1", max_shapes="n:9")
    for n in (2, 2, 2, 2, 3, 3, 3, 2, 5):
        want = np.exp(x) if n > 2 else -x
        np.testing.assert_allclose(branch.run({"x": x, "up": n > 2})["y"], want, 1e-5)
        np.testing.assert_array_equal(counted.run({"x": x, "n": n})["y"], x * (n + 1))
        assert filled.run({"n": [n]})["y"].tolist() == [2] * n


@pytest.mark.gpu
def test_compiled_kernels_stay_between_loads_and_damage_is_passed_over(tmp_path, monkeypatch):
    monkeypatch.setenv("TRTGRAFT_KERNEL_CACHE", str(tmp_path / "kernels"))
    load(DOUBLE, tmp_path, dims="n=1:2:8")
    [kept] = (tmp_path / "kernels/runtime").iterdir()
    kept.write_bytes(kept.read_bytes()[:-9])
    engine = trtgraft.load(tmp_path / "m.engine")
    assert engine.run({"x": [[1, 2]], "z": [[3, 4]]})["y"].tolist() == [[4, 6]]


@pytest.mark.gpu
def test_an_output_that_one_stream_still_reads_does_not_serve_another(torch, tmp_path):
    engine, slow, quick = (
        load(DOUBLE, tmp_path, dims="n=1:2:8"),
        *(torch.cuda.Stream() for _ in "ab"),
    )
    ones, nines, seen = (torch.full((2, 2), n, device="cuda") for n in (1.0, 9.0, 0.0))
    for stream in (None, None, slow, quick, None):
        engine.run({"x": ones, "z": ones}, stream=stream)
    torch.cuda.synchronize()
    with torch.cuda.stream(slow):
        y = torch.from_dlpack(engine.run({"x": ones, "z": ones}, stream=slow)["y"])
        torch.cuda._sleep(10**9)
        seen.copy_(y)
    del y
    for _ in range(4):
        engine.run({"x": nines, "z": nines}, stream=quick)
    torch.cuda.synchronize()
    assert seen.tolist() == [[2, 2], [2, 2]]
