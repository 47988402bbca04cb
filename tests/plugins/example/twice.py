from ctypes import c_float, c_int64, c_void_p
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from trtgraft_plugins import Kernel, Plugin, add


@add
@dataclass(frozen=True)
class Twice(Plugin):
    """Scale by `gain`, and repeat each value along the last axis."""

    op_type = "Twice"
    namespace = "example"

    gain: float = 1.0

    def output_dtypes(self, dtypes):
        self.check_dtypes(dtypes, ["float32", "float16"])
        return [dtypes[0]]

    def output_shapes(self, shapes, shape_values=()):
        *leading, last = shapes[0]
        return [(*leading, 2 * last)]

    def kernels(self, dtypes):
        return [Kernel(Path(__file__).with_name("twice.cu"), "twice", ELEMENT=dtypes[0])]

    def enqueue(self, inputs, outputs, workspace, stream):
        (x,), (y,) = inputs, outputs
        (kernel,) = self.kernels([x.dtype])
        arguments = c_void_p(x.address), c_void_p(y.address), c_int64(x.size), c_float(self.gain)
        kernel.launch((x.size + 255) // 256, 256, stream, *arguments)

    def reference(self, x):
        return [(x.astype(np.float32) * self.gain).astype(x.dtype).repeat(2, axis=-1)]
