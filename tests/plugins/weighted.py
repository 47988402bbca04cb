"""A module for `--plugins`, whose plugin takes any number of inputs and shows their order."""

from ctypes import c_int, c_int64, c_void_p
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from trtgraft_plugins import Kernel, Plugin, PluginError, add


@add
@dataclass(frozen=True)
class Weighted(Plugin):
    """The first input, plus twice the second, and so on, in FP32."""

    op_type = "WeightedSum"
    namespace = "tests"

    longest: int = 1000

    def output_dtypes(self, dtypes):
        return [np.dtype(np.float32)]

    def output_shapes(self, shapes, shape_values=()):
        return [shapes[-1]]

    def kernels(self, dtypes):
        source = Path(__file__).with_suffix(".cu")
        return [Kernel(source, "add_weighted", ELEMENT=dtype) for dtype in dtypes]

    def enqueue(self, inputs, outputs, workspace, stream):
        (y,) = outputs
        if y.size > self.longest:
            raise PluginError(f"{y.size} values are too many.")
        for weight, x in enumerate(inputs, 1):
            arguments = c_void_p(x.address), c_void_p(y.address), c_int64(y.size), c_int(weight)
            self.kernels([x.dtype])[0].launch((y.size + 255) // 256, 256, stream, *arguments)

    def reference(self, *arrays):
        return [sum(weight * x.astype(np.float32) for weight, x in enumerate(arrays, 1))]


TRTGRAFT_REWRITES = {"my.Weighted": lambda node: Weighted()}
