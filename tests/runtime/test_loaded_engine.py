from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from cuda.bindings import driver

import trtgraft
from tests import noise_oracle
from tests.support import parse, prove
from trtgraft.runtime.cuda_graph import CudaGraph
from trtgraft.runtime.memory import Memory
from trtgraft.trt.gpu import call

pytestmark = pytest.mark.gpu

DOUBLE = "(float[n,2] x, float[n,2] z) => (float[n,2] y) { y = Add(x, z) }"
NOISE = "() => (float[64] y) {{ y = RandomUniform<shape = [64]{}>() }}"
SHORT_FLOATS = {
    "bfloat16": "(bfloat16[16] x) => (bfloat16[16] y) { y = Neg(x) }",
    "float8_e4m3fn": """(float8e4m3fn[16] x) => (float8e4m3fn[16] y)
        <float one = {1}, float8e4m3fn zero = {0}> {
        wide = DequantizeLinear(x, one) minus = Neg(wide) y = QuantizeLinear(minus, one, zero) }""",
}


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


def test_repeated_runs_on_gpu_tensors_keep_every_output(tmp_path):
    torch = pytest.importorskip("torch")
    engine = load(DOUBLE, tmp_path, dims={"n": "1:2:8"})
    rows = torch.arange(200.0, device="cuda").reshape(100, 2)
    usual = [rows[start : start + 6].clone() for start in range(5)]
    odd = [rows[1:7], rows[:3], rows[:6].cpu().pin_memory(), rows[:6].cpu().numpy()]
    given = [x for other in odd for x in (*usual, other)]
    results = [engine.run({"x": x, "z": x})["y"] for x in given]
    assert [isinstance(y, np.ndarray) for y in results[5::6]] == [False, False, True, True]
    for x, y in zip(given, results, strict=True):
        assert torch.from_dlpack(y).tolist() == (x * 2).tolist()


def test_repeated_runs_still_name_bad_feeds(tmp_path):
    torch = pytest.importorskip("torch")
    engine, x = load(DOUBLE, tmp_path, dims={"n": "1:2:8"}), torch.ones(2, 2, device="cuda")
    for feeds, message in (
        ({"x": x, "z": x.T}, "contiguous"),
        ({"x": x, "z": x.int()}, "must be float32"),
        ({"x": x, "w": x}, "no input 'w'"),
    ):
        for _ in range(2):
            assert torch.from_dlpack(engine.run({"x": x, "z": x})["y"]).tolist() == [[2, 2]] * 2
        with pytest.raises(trtgraft.Error, match=message):
            engine.run(feeds)


@pytest.mark.parametrize("stream", ["Stream", "default_stream"])
def test_repeated_runs_wait_for_the_producer_and_draw_afresh(stream, tmp_path):
    torch = pytest.importorskip("torch")
    text = "(float[64] x) => (float[64] y) { u = RandomUniformLike(x) y = Add(u, x) }"
    engine, x = load(text, tmp_path), torch.zeros(64, device="cuda")
    for step in range(4):
        with torch.cuda.stream(getattr(torch.cuda, stream)()):
            torch.cuda._sleep(10**7)
            y = engine.run({"x": x.fill_(step)})["y"]
        expected = noise_oracle.uniform((64,), engine.last_rng) + np.float32(step)
        np.testing.assert_array_equal(torch.from_dlpack(y).cpu(), expected)
        assert engine.last_rng[1] == step


def test_noise_that_was_sent_ahead_gives_way_to_any_other(tmp_path):
    torch = pytest.importorskip("torch")
    text = "(float[64] x) => (float[64] y) { u = RandomUniformLike(x) y = Add(u, x) }"
    engine, x, stream = load(text, tmp_path), torch.zeros(64, device="cuda"), torch.cuda.Stream()
    ways = {"own": {}, "given": {"rng": (5, 7)}, "queued": {"stream": stream}}
    ways["both"] = ways["given"] | ways["queued"]
    for way in np.random.default_rng(0).choice([*ways], 60, p=[0.55, 0.15, 0.15, 0.15]):
        y = engine.run({"x": x}, **ways[way])["y"]
        stream.synchronize()
        expected = noise_oracle.uniform((64,), engine.last_rng)
        np.testing.assert_array_equal(torch.from_dlpack(y).cpu(), expected)


def test_noise_is_not_frozen_into_a_callers_graph(tmp_path):
    torch = pytest.importorskip("torch")
    engine, stream = load(NOISE.format(""), tmp_path), torch.cuda.Stream()
    y = torch.zeros(64, device="cuda")
    with torch.cuda.graph(torch.cuda.CUDAGraph(), stream=stream):
        y += 1
        with pytest.raises(trtgraft.Error, match="outside the capture"):
            engine.run({}, out={"y": y}, stream=stream)


def test_repeated_runs_wait_for_every_input(tmp_path):
    torch = pytest.importorskip("torch")
    engine = load(DOUBLE, tmp_path, dims={"n": "2"})
    x, z = torch.zeros(2, 2, device="cuda"), torch.zeros(2, 2, device="cuda")
    results = []
    for step in range(9):
        with torch.cuda.stream(torch.cuda.Stream()):
            x.fill_(step)
            torch.cuda._sleep(10**7)
            results = [
                *results[-(step % 3) - 1 :],
                (step, engine.run({"x": x, "z": z.fill_(step)})),
            ]
        assert all((torch.from_dlpack(outputs["y"]) == 2 * n).all() for n, outputs in results)


def test_repeated_runs_see_a_tensor_change_in_place(tmp_path):
    torch = pytest.importorskip("torch")
    engine, x = load(DOUBLE, tmp_path, dims={"n": "1:2:8"}), torch.ones(4, 2, device="cuda")
    for change in (x.mul_, lambda n: x.resize_(n, 2), lambda n: x.set_(x + n)):
        for _ in range(3):
            engine.run({"x": x, "z": x})
        change(2)
        assert torch.from_dlpack(engine.run({"x": x, "z": x})["y"]).tolist() == (x * 2).tolist()
    with pytest.raises(trtgraft.Error, match="contiguous"):
        engine.run({"x": x.t_(), "z": x})


def test_a_run_that_starts_again_for_a_resized_tensor_draws_only_once(tmp_path):
    torch = pytest.importorskip("torch")
    text = "(float[n] x) => (float[n] y) { u = RandomUniformLike(x) y = Add(u, x) }"
    engine, x = load(text, tmp_path, dims={"n": "1:8:64"}), torch.zeros(64, device="cuda")
    for step, size in enumerate((64, 64, 64, 8, 8)):
        y = torch.from_dlpack(engine.run({"x": x.resize_(size)})["y"])
        np.testing.assert_array_equal(y.cpu(), noise_oracle.uniform((size,), engine.last_rng))
        assert engine.last_rng[1] == step


def test_a_cuda_graph_does_the_engines_work(tmp_path):
    engine, x = load(DOUBLE, tmp_path, dims={"n": "1:2:8"}), np.ones((3, 2), np.float32)
    executor = engine._executor
    with engine._stopwatch({"x": x, "z": x}, as_graph=True) as stopwatch:
        stopwatch.memory.upload("z", later := x * 5)
        stopwatch.times(1)
    np.testing.assert_array_equal(executor.collect(on_gpu=False)["y"], x + later)


def test_garbage_that_owns_gpu_memory_does_not_end_a_capture():
    memory, sent = Memory(), np.arange(4, dtype=np.int32)
    source, copy = memory.upload("source", sent), memory.reserve("copy", sent.nbytes)
    cycles = [[Memory().allocate("garbage", 256)]]
    cycles[0].append(cycles[0])

    def work():
        cycles.clear()
        cycles.extend([] for _ in range(10**6))  # enough to start a full collection
        call(driver.cuMemcpyDtoDAsync(copy, source, sent.nbytes, memory.handle))

    CudaGraph(memory.handle, work).launch()
    np.testing.assert_array_equal(memory.download(copy, (4,), sent.dtype), sent)


def test_an_outputs_memory_serves_again_only_once_nothing_reads_it(tmp_path):
    torch = pytest.importorskip("torch")
    engine, x = load(DOUBLE, tmp_path, dims={"n": "1:2:8"}), torch.ones(2, 2, device="cuda")

    def double(value):
        return engine.run({"x": x * value, "z": x * value})["y"]

    assert len({double(0).ptr for _ in range(9)}) <= 3
    tensors = [torch.from_dlpack(double(value))[1] for value in range(4)]
    capsules = [double(value).__dlpack__() for value in range(4, 8)]
    double(99), double(99)
    tensors += [torch.from_dlpack(capsule)[1] for capsule in capsules]
    assert [tensor.tolist() for tensor in tensors] == [[2 * value] * 2 for value in range(8)]


def test_gpu_tensors_that_require_grad_or_have_only_the_cuda_array_interface(tmp_path):
    torch = pytest.importorskip("torch")
    engine, x = load(DOUBLE, tmp_path, dims={"n": "1:2:8"}), torch.ones(3, 2, device="cuda")

    def bare(tensor, **more):
        return SimpleNamespace(__cuda_array_interface__=tensor.__cuda_array_interface__ | more)

    for given in (x.clone().requires_grad_(), bare(x), bare(x, version=3, stream=1)):
        for _ in range(2):  # The second run tries the fast path.
            assert torch.from_dlpack(engine.run({"x": given, "z": x})["y"]).tolist() == [[2, 2]] * 3
    for given, message in (
        (x.bfloat16(), "must be float32"),
        (x.to(torch.float8_e4m3fn), "must be float32"),
        (bare(x, mask=x), "cannot be used on the GPU"),
    ):
        engine.run({"x": x, "z": x})
        with pytest.raises(trtgraft.Error, match=message):
            engine.run({"x": given, "z": x})


@pytest.mark.parametrize("name", SHORT_FLOATS)
def test_short_float_tensors_in_and_out(name, tmp_path):
    torch = pytest.importorskip("torch")
    trtgraft.convert(parse(SHORT_FLOATS[name], 19), tmp_path / "m.engine", validate=False)
    engine = trtgraft.load(tmp_path / "m.engine")
    x = torch.tensor([0.5, -2, 3, 0] * 4).to(getattr(torch, name))
    expected = (-x.float()).tolist()
    assert engine.run({"x": x})["y"].astype(float).tolist() == expected
    given = [(x.float() * scale).to(x.dtype).cuda() for scale in (1, 2, 4, 8)]
    results = [torch.from_dlpack(engine.run({"x": each})["y"]) for each in given]
    assert [y.float().tolist() for y in results] == [(-each.float()).tolist() for each in given]


def test_each_thread_has_its_own_last_rng(tmp_path):
    engine = load(NOISE.format(""), tmp_path)
    engine.run({}, rng=(1, 2))

    def in_another_thread():
        before = engine.last_rng
        engine.run({}, rng=(3, 4))
        return before, engine.last_rng

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(in_another_thread).result() == (None, (3, 4))
    assert engine.last_rng == (1, 2)


def test_a_run_leaves_the_thread_in_its_own_cuda_context(tmp_path):
    """A second context stands for a second GPU: the current context decides the current GPU."""
    engine = load(DOUBLE, tmp_path, dims={"n": "1:2:8"})
    other = call(driver.cuCtxCreate(None, 0, call(driver.cuDeviceGet(0))))
    try:
        assert engine.run({"x": [[1, 2]], "z": [[3, 4]]})["y"].tolist() == [[4, 6]]
        assert int(call(driver.cuCtxGetCurrent())) == int(other)
        with pytest.raises(trtgraft.Error, match="No data"):
            engine.run({})
        assert int(call(driver.cuCtxGetCurrent())) == int(other)
    finally:
        call(driver.cuCtxDestroy(other))
        engine._memory.device.set_current()
