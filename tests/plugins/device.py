"""Run a plugin on NumPy arrays, in GPU memory that shows stray and missing writes."""

import math
from contextlib import ExitStack

import numpy as np
from cuda.bindings import driver

from trtgraft_plugins import Tensor
from trtgraft_plugins.runtime.device import call, context_id

POISON = 0xA5


class Gpu(ExitStack):
    """A stream, and memory that is freed on leaving."""

    def __init__(self, guard=256):
        super().__init__()
        context_id()
        self.guard = guard
        self.stream = int(call(driver.cuStreamCreate(driver.CUstream_flags.CU_STREAM_NON_BLOCKING)))
        self.callback(driver.cuStreamDestroy, self.stream)

    def empty(self, shape, dtype, skew=0):
        """Poisoned memory between two guards, `skew` elements off alignment."""
        dtype = np.dtype(dtype)
        before = self.guard + skew * dtype.itemsize
        size = max(1, before + math.prod(shape) * dtype.itemsize + self.guard)
        base = int(call(driver.cuMemAlloc(size)))
        self.callback(driver.cuMemFree, base)
        call(driver.cuMemsetD8Async(base, POISON, size, self.stream))
        return Tensor(base + before, tuple(shape), dtype)

    def upload(self, array, skew=0):
        tensor = self.empty(array.shape, array.dtype, skew)
        self.write(tensor, array)
        return tensor

    def write(self, tensor, array):
        array = np.ascontiguousarray(array)
        call(driver.cuMemcpyHtoDAsync(tensor.address, array.ctypes.data, array.nbytes, self.stream))
        self.wait()

    def read(self, tensor, first=0, count=None):
        """The tensor or, flat, `count` of its elements."""
        array = np.empty(tensor.shape if count is None else count, tensor.dtype)
        address = tensor.address + first * array.itemsize
        call(driver.cuMemcpyDtoHAsync(array.ctypes.data, address, array.nbytes, self.stream))
        self.wait()
        return array

    def wait(self):
        call(driver.cuStreamSynchronize(self.stream))

    def check_guards(self, tensor):
        as_bytes = tensor._replace(dtype=np.dtype(np.uint8))
        for first in (-self.guard, tensor.size * tensor.dtype.itemsize):
            assert (self.read(as_bytes, first, self.guard) == POISON).all()

    def bind(self, plugin, inputs, shape_values=(), skew=0):
        """Prepare the plugin. Gives its output, its workspace, and a function that enqueues it."""
        shapes, dtypes = [x.shape for x in inputs], [x.dtype for x in inputs]
        plugin.prepare(dtypes)
        (shape,), (dtype,) = (
            plugin.output_shapes(shapes, shape_values),
            plugin.output_dtypes(dtypes),
        )
        y = self.empty(shape, dtype, skew)
        workspace = self.empty([plugin.workspace_size(shapes, dtypes)], np.uint8)
        return y, workspace, lambda: plugin.enqueue(inputs, [y], workspace.address, self.stream)


def run(plugin, *arrays, skews=(0, 0), guard=256):
    """The plugin's one output. `skews` misalign the inputs and the output."""
    with Gpu(guard) as gpu:
        values = [tuple(arrays[place].tolist()) for place in plugin.shape_inputs]
        on_device = [x for place, x in enumerate(arrays) if place not in plugin.shape_inputs]
        inputs = [gpu.upload(array, skews[0]) for array in on_device]
        y, workspace, enqueue = gpu.bind(plugin, inputs, values, skews[1])
        enqueue()
        gpu.check_guards(y)
        gpu.check_guards(workspace)
        return gpu.read(y)


def assert_same(actual, expected):
    """Equal values, with NaN in the same places."""
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if actual.dtype.itemsize == 2:
        actual, expected = actual.astype(np.float32), expected.astype(np.float32)
    if not np.array_equal(actual, expected):
        np.testing.assert_array_equal(actual, expected)


def assert_matches(plugin, *arrays, **options):
    assert_same(run(plugin, *arrays, **options), plugin.reference(*arrays)[0])
