"""The Cumulative plugin."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from trtgraft_plugins.cumulative import launch, tiling
from trtgraft_plugins.runtime.errors import FieldError
from trtgraft_plugins.runtime.kernel import Kernel
from trtgraft_plugins.runtime.plugin import Plugin
from trtgraft_plugins.runtime.registry import add
from trtgraft_plugins.runtime.tensor import FLOATS, INTEGERS, Array, DType, Shape, Tensor

_UFUNCS: dict[str, np.ufunc] = {
    "sum": np.add,
    "prod": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}


@add
@dataclass(frozen=True)
class Cumulative(Plugin):
    """A running sum, product, maximum or minimum along one axis."""

    op_type = "TrtgraftCumulative"

    axis: int = 0
    operation: Literal["sum", "prod", "max", "min"] = "sum"
    exclusive: bool = False
    reverse: bool = False

    def output_dtypes(self, dtypes: Sequence[DType]) -> list[DType]:
        self.check_dtypes(dtypes, FLOATS + INTEGERS)
        return [dtypes[0]]

    def output_shapes(
        self, shapes: Sequence[Shape], shape_values: Sequence[Shape] = ()
    ) -> list[Shape]:
        self._axis_of(shapes[0])
        return [shapes[0]]

    def workspace_size(self, shapes: Sequence[Shape], dtypes: Sequence[DType]) -> int:
        return tiling.workspace_bound(math.prod(shapes[0]), dtypes[0].itemsize)

    def kernels(self, dtypes: Sequence[DType]) -> list[Kernel]:
        return list(launch.kernels(dtypes[0], self.operation))

    def enqueue(
        self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], workspace: int, stream: int
    ) -> None:
        x, axis = inputs[0], self._axis_of(inputs[0].shape)
        mode = launch.Mode(self.operation, self.exclusive, self.reverse)
        launch.scan(x, outputs[0], axis, mode, workspace, stream)

    def reference(self, *arrays: Array) -> list[Array]:
        """Scan with NumPy, in float64 for floats, which is more accurate than any FP32 order."""
        (dtype,) = self.output_dtypes([array.dtype for array in arrays])
        axis, direction = self._axis_of(arrays[0].shape), -1 if self.reverse else 1
        wide = np.dtype(np.float64) if dtype in FLOATS else dtype
        x = np.moveaxis(arrays[0], axis, -1)[..., ::direction].astype(wide)
        with np.errstate(all="ignore"):
            y = _UFUNCS[self.operation].accumulate(x, axis=-1, dtype=wide)
            if self.exclusive:
                y = np.roll(y, 1, axis=-1)
                y[..., :1] = self._identity(dtype)
            return [np.moveaxis(y[..., ::direction], -1, axis).astype(dtype, order="C")]

    def _identity(self, dtype: DType) -> float:
        if dtype in FLOATS:
            least, most = -math.inf, math.inf
        else:
            least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
        return {"sum": 0, "prod": 1, "max": least, "min": most}[self.operation]

    def _axis_of(self, shape: Shape) -> int:
        if not -len(shape) <= self.axis < len(shape):
            raise FieldError(f"{self.op_type}: a rank {len(shape)} input has no axis {self.axis}.")
        return self.axis % len(shape)
