"""The LeakyRelu plugin."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trtgraft_plugins.leaky_relu import launch
from trtgraft_plugins.runtime.kernel import Kernel
from trtgraft_plugins.runtime.plugin import Plugin
from trtgraft_plugins.runtime.registry import add
from trtgraft_plugins.runtime.tensor import FLOATS, Array, DType, Shape, Tensor


@add
@dataclass(frozen=True)
class LeakyRelu(Plugin):
    """Computes y = x where x >= 0, and alpha * x elsewhere."""

    op_type = "TrtgraftLeakyRelu"

    alpha: float = 0.01

    def output_dtypes(self, dtypes: Sequence[DType]) -> list[DType]:
        self.check_dtypes(dtypes, FLOATS)
        return [dtypes[0]]

    def output_shapes(
        self, shapes: Sequence[Shape], shape_values: Sequence[Shape] = ()
    ) -> list[Shape]:
        return [shapes[0]]

    def kernels(self, dtypes: Sequence[DType]) -> list[Kernel]:
        return [launch.kernel(dtypes[0])]

    def enqueue(
        self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], workspace: int, stream: int
    ) -> None:
        launch.leaky_relu(inputs[0], outputs[0], self.alpha, stream)

    def reference(self, *arrays: Array) -> list[Array]:
        (dtype,) = self.output_dtypes([array.dtype for array in arrays])
        x = arrays[0].astype(np.float32)
        with np.errstate(all="ignore"):
            return [np.where(x < 0, x * np.float32(self.alpha), x).astype(dtype)]
