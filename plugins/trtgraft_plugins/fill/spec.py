"""The Fill plugin."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from trtgraft_plugins.fill import launch, values
from trtgraft_plugins.runtime.errors import FieldError, PluginError
from trtgraft_plugins.runtime.kernel import Kernel
from trtgraft_plugins.runtime.plugin import Plugin
from trtgraft_plugins.runtime.registry import add
from trtgraft_plugins.runtime.tensor import FLOATS, INTEGERS, Array, DType, Shape, Tensor

_FP32_MAX = float(np.finfo(np.float32).max)


@add
@dataclass(frozen=True)
class Fill(Plugin):
    """Fills a new tensor with a constant, evenly spaced values or noise.

    The node's inputs are those of the operation and then, if `dims` is None, the dimensions.

    operation  alpha  beta                  inputs
    constant   value
    linspace   start  a step for each axis  start and steps, if `parameter_inputs`
    uniform    low    high                  int64[2]: seed, offset
    normal     mean   standard deviation    int64[2]: seed, offset
    """

    op_type = "TrtgraftFill"

    operation: Literal["constant", "linspace", "uniform", "normal"] = "constant"
    dtype: Literal["bool", "int32", "int64", "float32", "float16", "bfloat16"] = "float32"
    dims: tuple[int, ...] | None = None
    alpha: int | float = 0
    beta: tuple[int | float, ...] = (1,)
    parameter_inputs: bool = False
    stream: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if problem := self._problem():
            raise FieldError(f"{self.op_type}: {problem}.")

    @property
    def shape_inputs(self) -> tuple[int, ...]:
        return (len(self._input_types()),) if self.dims is None else ()

    def output_dtypes(self, dtypes: Sequence[DType]) -> list[DType]:
        self.check_dtypes(dtypes, *self._input_types())
        return [np.dtype(self.dtype)]

    def output_shapes(
        self, shapes: Sequence[Shape], shape_values: Sequence[Shape] = ()
    ) -> list[Shape]:
        if len(shape_values) != len(self.shape_inputs):
            raise PluginError(f"{self.op_type} takes either the field dims or one shape input.")
        dims = tuple(shape_values[0]) if self.dims is None else self.dims
        if problem := self._dims_problem(dims):
            raise PluginError(f"{self.op_type}: {problem}.")
        sizes = [1, len(dims)] if self.parameter_inputs else [2]
        for place, (shape, size) in enumerate(zip(shapes, sizes, strict=False)):
            if isinstance(given := math.prod(shape), int) and given != size:
                raise PluginError(
                    f"{self.op_type}: input {place} must hold {size} value(s), not {given}."
                )
        return [dims]

    def kernels(self, dtypes: Sequence[DType]) -> list[Kernel]:
        return [launch.kernel(self.operation, np.dtype(self.dtype))]

    def enqueue(
        self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], workspace: int, stream: int
    ) -> None:
        (y,) = outputs
        if self.operation == "constant":
            launch.constant(y, self.alpha, stream)
        elif self.operation == "linspace":
            launch.linspace(y, self.alpha, self.beta, inputs, stream)
        else:
            launch.noise(y, self.operation, inputs[0], self.stream, self._scaling(), stream)

    def reference(self, *arrays: Array) -> list[Array]:
        count = len(self._input_types())
        inputs, dims = arrays[:count], [tuple(array.ravel().tolist()) for array in arrays[count:]]
        (dtype,) = self.output_dtypes([array.dtype for array in inputs])
        (shape,) = self.output_shapes([array.shape for array in inputs], dims)
        if self.operation == "constant":
            return [np.full(shape, values.rounded(self.alpha, dtype), dtype)]
        if self.parameter_inputs:
            return [values.linspace(shape, dtype, inputs[0].item(), inputs[1].ravel().tolist())]
        if self.operation == "linspace":
            return [values.linspace(shape, dtype, self.alpha, self.beta)]
        bits = values.random_bits(shape, inputs[0], self.stream)
        draws = values.uniform(bits) if self.operation == "uniform" else values.normal(bits)
        return [values.rounded(self._scaling().apply(draws), dtype).reshape(shape)]

    def _scaling(self) -> values.Scaling:
        if self.operation == "normal":
            return values.Scaling(self.beta[0], self.alpha)
        return values.uniform_scaling(self.alpha, self.beta[0], np.dtype(self.dtype))

    def _is_random(self) -> bool:
        return self.operation in ("uniform", "normal")

    def _input_types(self) -> list[list[DType]]:
        if self._is_random():
            return [[np.dtype(np.int64)]]
        return [[np.dtype(self.dtype)]] * 2 if self.parameter_inputs else []

    def _problem(self) -> str | None:
        dtype = np.dtype(self.dtype)
        if self.parameter_inputs and self.operation != "linspace":
            return f"parameter_inputs is for linspace, not {self.operation}"
        if self._is_random() and dtype not in FLOATS:
            return f"{self.operation} needs a floating-point dtype, not {dtype}"
        if self._is_random() and len(self.beta) != 1:
            return f"{self.operation} takes one beta, not {len(self.beta)}"
        if self._is_random() and not all(abs(n) <= _FP32_MAX for n in (self.alpha, *self.beta)):
            return f"{self.operation} needs an alpha and a beta that are finite in float32"
        if self.operation == "linspace" and dtype not in FLOATS + INTEGERS:
            return f"linspace needs a numeric dtype, not {dtype}"
        if dtype not in FLOATS:
            least, most = (
                (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype in INTEGERS else (0, 1)
            )
            for name, number in (("alpha", self.alpha), *(("beta", step) for step in self.beta)):
                if not least <= number <= most or number != int(number):
                    return f"{name} is {number}, which {dtype} cannot hold"
        return None if self.dims is None else self._dims_problem(self.dims)

    def _dims_problem(self, dims: Shape) -> str | None:
        if len(dims) > launch.MOST_AXES:
            return f"dims has {len(dims)} axes, and the most is {launch.MOST_AXES}"
        if any(isinstance(size, int) and size < 0 for size in dims):
            return f"dims cannot be negative, as in {list(dims)}"
        stepped = self.operation == "linspace" and not self.parameter_inputs
        if stepped and dims and len(self.beta) != len(dims):
            return f"beta needs a step for each of {len(dims)} axes, but has {len(self.beta)}"
        return None
