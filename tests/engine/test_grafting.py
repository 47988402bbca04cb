"""Plugins inside an engine. On TensorRT-RTX 1.6 they are grafted, and elsewhere imported."""

import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import trtgraft
from tests import noise_oracle
from tests.support import parse, prove, save
from trtgraft.core.target import RTX
from trtgraft.runtime.executor import Executor
from trtgraft.trt.archive import CpuModel, PluginCall, read_archive
from trtgraft.trt.flavour import import_tensorrt

ALL_PLUGINS = ("TrtgraftCumulative", "TrtgraftFill", "TrtgraftLeakyRelu")
WEIGHTED = Path(__file__).parents[1] / "plugins/weighted.py"
FOREIGN = '<ir_version: 8, opset_import: ["" : 17, "my" : 1, "ai.onnx.ml" : 3]> g '
# Every value is a small multiple of a half, so each type holds the results exactly.
ALL_THREE = """({0}[n,m] x) => ({0}[n,m] y, float[n,m] noise) <int64 axis = {{0}}> {{
    flipped = Neg(x)
    bent = LeakyRelu<alpha = 0.5>(flipped)
    sums = CumSum(bent, axis)
    shape = Shape(x)
    twos = ConstantOfShape<value = {0}[1] {{{1}}}>(shape)
    y = Mul(sums, twos)
    noise = RandomUniformLike<dtype = 1>(x) }}"""
TWO = {"float": 2, "float16": 0x4000, "bfloat16": 0x4000}  # ONNX text gives half types as bits.
DIMS = {"n": "0:5:3000", "m": "1:4:40"}


def sample(seed, shape):
    return np.random.default_rng(seed).integers(-3, 4, shape).astype(np.float32)


def assert_right(outputs, x, rng):
    np.testing.assert_array_equal(outputs["y"], 2 * np.where(x > 0, -x / 2, -x).cumsum(0))
    np.testing.assert_array_equal(outputs["noise"], noise_oracle.uniform(x.shape, rng))


def assert_one_engine(proof):
    assert not proof.manifest.staged and not zipfile.is_zipfile(proof.plan)
    assert proof.manifest.plugins
    assert all(name.encode() in proof.plan.read_bytes() for name in proof.manifest.plugins)


@pytest.fixture(scope="module")
def plan(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugins")
    model = save(ALL_THREE.format("float", 2), folder)
    trtgraft.convert(model, folder / "m.engine", lower="plugin", dims=DIMS, validate=False)
    return folder / "m.engine"


@pytest.mark.parametrize("kind", TWO)
def test_all_three_with_dynamic_shapes(kind, level, tmp_path):
    text, shapes = ALL_THREE.format(kind, TWO[kind]), [(1, 1), (5, 4), (20, 33)]
    inputs = [{"x": sample(0, shape)} for shape in shapes]
    proof = prove(parse(text, 22), tmp_path, level, lower="plugin", inputs=inputs)
    assert_one_engine(proof)
    assert proof.manifest.plugins == ALL_PLUGINS


def test_several_profiles(level, tmp_path):
    text, profiles = ALL_THREE.format("float", 2), ["n=1:2:9,m=3", "n=500,m=40"]
    proof = prove(text, tmp_path, level, lower="plugin", profiles=profiles)
    assert_one_engine(proof)
    assert len(proof.manifest.profiles) == 2


@pytest.mark.gpu
def test_each_run_reads_its_own_shape_and_data(plan):
    engine = trtgraft.load(plan)
    # TensorRT-RTX turns runs of one shape into a CUDA graph of its own.
    for seed, shape in enumerate([(5, 4)] * 4 + [(3000, 40)] * 4 + [(0, 3), (1, 1), (5, 4)]):
        x = sample(seed, shape)
        assert_right(engine.run({"x": x}, rng=(seed, 1)), x, (seed, 1))


@pytest.mark.gpu
def test_threads_load_and_share_engines(plan):
    shared = trtgraft.load(plan)

    def work(number):
        engine = trtgraft.load(plan) if number % 2 else shared
        for seed in range(20 * number, 20 * number + 20):
            x = sample(seed, (2000 + seed % 2, 7))
            assert_right(engine.run({"x": x}, rng=(seed, 0)), x, (seed, 0))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


@pytest.mark.gpu
def test_a_captured_graph_replays_on_new_data(plan):
    trtgraft.load(plan)  # This registers the plugins.
    executor = Executor(import_tensorrt(RTX), plan, "timed")
    executor.bind({"x": sample(0, (3000, 40)), "trtgraft_rng": np.array([0, 0])})
    with executor.stopwatch(as_graph=True) as graph:
        for seed in (1, 2):
            x = sample(seed, (3000, 40))
            executor.bind({"x": x, "trtgraft_rng": np.array([seed, 3])})  # to the same addresses
            graph.times(1)
            assert_right(executor.collect(on_gpu=False), x, (seed, 3))


SERVER = """
import sys
import numpy as np
import tensorrt_rtx as trt
import trtgraft_plugins
from tests.plugins.device import Gpu

stock = trt.get_plugin_registry().get_creator("ROIAlign_TRT", "2", "")
trtgraft_plugins.register(trt)
runtime = trt.Runtime(trt.Logger())
with Gpu() as gpu:
    engine = runtime.deserialize_cuda_engine(open(sys.argv[1], "rb").read())
    context, x = engine.create_execution_context(), np.load(sys.argv[2])
    outputs = {name: gpu.empty(x.shape, x.dtype) for name in ("y", "noise")}
    tensors = {"x": gpu.upload(x), "trtgraft_rng": gpu.upload(np.array([7, 8])), **outputs}
    context.set_input_shape("x", x.shape)
    for name, tensor in tensors.items():
        context.set_tensor_address(name, tensor.address)
    assert context.execute_async_v3(gpu.stream)
    np.savez(sys.argv[3], **{name: gpu.read(y) for name, y in outputs.items()})
assert trt.get_plugin_registry().get_creator("ROIAlign_TRT", "2", "") is stock
assert "trtgraft" not in sys.modules
"""


@pytest.mark.gpu
def test_a_fresh_process_needs_only_the_plugins(plan, tmp_path):
    np.save(tmp_path / "x.npy", x := sample(0, (700, 9)))
    command = [sys.executable, "-c", SERVER, plan, tmp_path / "x.npy", tmp_path / "y.npz"]
    subprocess.run(command, check=True, cwd=Path(__file__).parents[2])
    assert_right(np.load(tmp_path / "y.npz"), x, (7, 8))


@pytest.mark.parametrize("disable", [(), ("lower_operators",)], ids=["lowered", "stock"])
def test_a_real_roi_align_stays_right(disable, level, tmp_path):
    if disable and level != "engine":
        pytest.skip("TensorRT makes its own RoiAlign only on a GPU")
    text = """(float[1,2,8,8] x) => (float[2,2,2,2] y)
        <float[2,4] boxes = {0, 1, 5, 6, 2, 2, 7, 4}, int64[2] images = {0, 0}> {
        bent = LeakyRelu(x)
        pooled = RoiAlign<output_height = 2, output_width = 2, sampling_ratio = 2>(
            bent, boxes, images)
        y = LeakyRelu<alpha = 0.5>(pooled) }"""
    registry = import_tensorrt(RTX).api.get_plugin_registry()
    stock = registry.get_creator("ROIAlign_TRT", "2", "")
    proof = prove(text, tmp_path, level, lower="plugin", disable=disable)
    assert_one_engine(proof)
    assert ("RoiAlign" in proof.ops) == bool(disable)
    assert registry.get_creator("ROIAlign_TRT", "2", "") is stock


def test_plugins_in_a_loop(level, tmp_path):
    text = """(float[n] x, int64 trips) => (float[n] y) <int64 axis = {0}> {
        y = Loop(trips, "", x) <body = b (int64 i, bool go, float[n] h) => (bool on, float[n] out) {
            on = Identity(go)
            bent = LeakyRelu<alpha = 0.5>(h)
            out = CumSum(bent, axis) }> }"""
    inputs = [{"x": sample(n, n), "trips": trips} for n, trips in ((3, 1), (9, 4))]
    proof = prove(text, tmp_path, level, lower="plugin", inputs=inputs)
    assert_one_engine(proof)
    assert proof.manifest.plugins == ("TrtgraftLeakyRelu",)
    assert any("cannot give one a workspace" in why for why in proof.why("plugin"))


def test_all_three_in_a_branch(level, tmp_path):
    text = """(float[n] x, bool flag) => (float[n] y) <int64 axis = {0}> {
        y = If(flag) <else_branch = e () => (float[n] other) { other = Neg(x) },
            then_branch = t () => (float[n] out) {
                bent = LeakyRelu<alpha = 0.5>(x)
                sums = CumSum(bent, axis)
                shape = Shape(x)
                twos = ConstantOfShape<value = float[1] {2}>(shape)
                out = Mul(sums, twos) }> }"""
    inputs = [{"x": sample(n, n), "flag": n > 3} for n in (3, 9, 20_000)]
    proof = prove(text, tmp_path, level, lower="plugin", inputs=inputs)
    assert_one_engine(proof)
    assert proof.manifest.plugins == ALL_PLUGINS


def test_a_branch_gives_a_plugin_tensors_from_outside(level, tmp_path):
    text = """(float[4] a, int32[4] b, float[4] c, bool flag) => (float[4] y) {
        y = If(flag) <
            then_branch = t () => (float[4] out) { out = my.Weighted(a, b, c) },
            else_branch = e () => (float[4] out) { out = Neg(a) }> }"""
    data = {name: sample(seed, 4) for seed, name in enumerate("abc")}
    inputs = [{**data, "b": [1, 2, 3, 4], "flag": flag} for flag in (True, False)]
    assert_one_engine(prove(FOREIGN + text, tmp_path, level, plugins=WEIGHTED, inputs=inputs))


@pytest.mark.parametrize("names", ["a", "b, a", "a, b, c", "c, c, a", "a, b, c, a"])
def test_a_plugin_of_the_users_own(names, level, tmp_path):
    text = f"""(float[n] a, int32[n] b, float16[n] c) => (float[n] y) {{
        sum = my.Weighted({names})
        y = Neg(sum) }}"""
    proof = prove(FOREIGN + text, tmp_path, level, plugins=WEIGHTED, dims="n=1:5:300")
    if names.count(",") < 3 or proof.report.target.imports_plugins:
        assert_one_engine(proof)
    else:
        assert [type(stage) for stage in read_archive(proof.plan).stages] == [PluginCall, bytes]


@pytest.mark.gpu
def test_a_plugin_that_fails_stops_the_run(tmp_path):
    text = FOREIGN + "(float[n] x) => (float[n] y) { y = my.Weighted(x) }"
    plan, options = tmp_path / "m.engine", {"dims": "n=1:5:2000", "validate": False}
    trtgraft.convert(save(text, tmp_path), plan, plugins=WEIGHTED, **options)
    engine = trtgraft.load(plan, plugins=[str(WEIGHTED)])
    with pytest.raises(trtgraft.Error, match="failed to run"):
        engine.run({"x": np.ones(2000, np.float32)})
    assert engine.run({"x": np.ones(2, np.float32)})["y"].tolist() == [1, 1]


def test_with_a_fallback_only_the_refused_node_is_a_stage(level, tmp_path):
    text = """(float[n] x) => (float[n] y) {
        bent = LeakyRelu(x)
        back = ai.onnx.ml.Scaler<offset = [1.0], scale = [2.0]>(bent)
        shape = Shape(x)
        ones = ConstantOfShape<value = float[1] {1}>(shape)
        y = Add(back, ones) }"""
    options = {"lower": "plugin", "fallback": "onnxruntime", "dims": "n=1:4:9"}
    proof = prove(FOREIGN + text, tmp_path, level, **options)
    assert {type(stage) for stage in read_archive(proof.plan).stages} == {bytes, CpuModel}
    assert proof.manifest.plugins == ("TrtgraftFill", "TrtgraftLeakyRelu")
