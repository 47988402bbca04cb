"""What every plugin promises of `enqueue`."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from cuda.bindings import driver

from tests.plugins import samples
from tests.plugins.device import Gpu, assert_matches, assert_same
from trtgraft_plugins import Cumulative, Fill, LeakyRelu, PluginError
from trtgraft_plugins.fill import values
from trtgraft_plugins.runtime.device import call

pytestmark = pytest.mark.gpu

PLUGINS = [LeakyRelu(0.5), Cumulative(0), Cumulative(1), Fill("uniform", dims=(999,))]


def input_for(plugin, seed):
    if isinstance(plugin, Fill):
        return np.array([seed, 1], np.int64)
    return samples.exact_scan_input((40, 30_001), "float32", "sum", seed)


@pytest.mark.parametrize("plugin", PLUGINS, ids=repr)
def test_a_captured_graph_replays_on_new_data(plugin):
    with Gpu() as gpu:
        x = gpu.upload(input_for(plugin, 0))
        y, _, enqueue = gpu.bind(plugin, [x])
        # In this mode, to allocate or to synchronise is an error.
        mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL
        call(driver.cuStreamBeginCapture(gpu.stream, mode))
        enqueue()
        graph = call(driver.cuGraphInstantiate(call(driver.cuStreamEndCapture(gpu.stream)), 0))
        for seed in (1, 2):
            gpu.write(x, input_for(plugin, seed))
            call(driver.cuGraphLaunch(graph, gpu.stream))
            assert_same(gpu.read(y), plugin.reference(input_for(plugin, seed))[0])


@pytest.mark.parametrize("plugin", PLUGINS, ids=repr)
def test_threads_share_an_instance(plugin):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda seed: assert_matches(plugin, input_for(plugin, seed)), range(8)))


def test_each_cuda_context_must_prepare():
    plugin, x = LeakyRelu(), np.arange(-5, 5, dtype=np.float32)
    assert_matches(plugin, x)
    context = call(driver.cuCtxCreate(None, 0, call(driver.cuCtxGetDevice())))
    try:
        with Gpu() as gpu, pytest.raises(PluginError, match="prepare"):
            plugin.enqueue([gpu.upload(x)], [gpu.upload(x)], 0, gpu.stream)
        assert_matches(plugin, x)
    finally:
        call(driver.cuCtxDestroy(context))


def test_a_scan_refuses_to_run_without_its_workspace():
    with Gpu() as gpu:
        x = gpu.empty([100_000], np.float32)
        y, _, _ = gpu.bind(Cumulative(), [x])
        with pytest.raises(PluginError, match="workspace_size"):
            Cumulative().enqueue([x], [y], 0, gpu.stream)


def test_more_than_two_to_the_31_elements():
    rows, columns, tail = 2**19 + 1, 2**12, 5000
    count = rows * columns
    last = np.arange(count - tail, count)

    def end_of(plugin, *inputs):
        with Gpu() as gpu:
            y, _, enqueue = gpu.bind(plugin, inputs)
            enqueue()
            gpu.check_guards(y)
            return gpu.read(y, count - tail, tail)

    def filled(gpu, plugin):
        x, _, enqueue = gpu.bind(plugin, [])
        enqueue()
        gpu.wait()
        return x

    with Gpu() as gpu:
        if call(driver.cuMemGetInfo()) < 20 * 2**30:
            pytest.skip("needs 20 GiB of free GPU memory")
        x = filled(gpu, Fill("constant", "int32", (count,), 1))
        for shape, axis, expected in [
            ((count,), 0, last + 1),
            ((rows, columns), 0, last // columns + 1),
            ((rows, columns), 1, last % columns + 1),
            ((2, count // 2), 0, np.full(tail, 2)),
        ]:
            assert_same(
                end_of(Cumulative(axis), x._replace(shape=shape)), expected.astype(np.int32)
            )
    ramp = Fill("linspace", "int32", (rows, columns), 0, (columns, 1))
    assert_same(end_of(ramp), last.astype(np.int32))
    with Gpu() as gpu:
        x = filled(gpu, Fill("constant", "float16", (count,), -4))
        assert_same(end_of(LeakyRelu(0.5), x), np.full(tail, -2, np.float16))
        # The offset whose counters begin where those of the tail do.
        offset = np.uint64((count - tail) * pow(values.STRIDE, -1, 2**64) % 2**64).astype(np.int64)
        (expected,) = Fill("uniform", "float16", (tail,)).reference(np.array([7, offset]))
        state = gpu.upload(np.array([7, 0]))
        assert_same(end_of(Fill("uniform", "float16", (count,)), state), expected)
