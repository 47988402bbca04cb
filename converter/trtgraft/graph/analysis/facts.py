"""What is known about a tensor before the model runs."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import onnx
from onnx.external_data_helper import uses_external_data

from trtgraft.core.arrays import Array
from trtgraft.graph.protos import numpy_type, onnx_type, spec_of

# Enough for shapes, axes and pads. Anything larger is cheaper as a node than as a weight.
LARGEST_VALUE = 1024


@dataclass(frozen=True, eq=False)
class Fact:
    """None, as a field or as a dimension, means unknown."""

    dtype: np.dtype[Any] | None = None
    shape: tuple[int | None, ...] | None = None
    value: Array | None = None

    @classmethod
    def of_array(cls, array: Array) -> "Fact":
        return cls(array.dtype, array.shape, array)

    @classmethod
    def of_tensor(cls, tensor: onnx.TensorProto) -> "Fact":
        fact = cls(numpy_type(tensor.data_type), tuple(tensor.dims))
        if fact.is_small and not uses_external_data(tensor):
            return cls.of_array(onnx.numpy_helper.to_array(tensor))
        return fact

    @classmethod
    def of_info(cls, info: onnx.ValueInfoProto) -> "Fact":
        if not info.type.tensor_type.elem_type:
            return cls()
        shape = spec_of(info).shape
        sizes = None if shape is None else tuple(d if isinstance(d, int) else None for d in shape)
        return cls(numpy_type(info.type.tensor_type.elem_type), sizes)

    @cached_property
    def key(self) -> tuple[Any, ...]:
        """Equal for facts that say the same."""
        if self.value is None:
            return self.dtype, self.shape
        is_text = self.value.dtype == object
        return self.dtype, self.shape, tuple(self.value.flat) if is_text else self.value.tobytes()

    @property
    def static_shape(self) -> tuple[int, ...] | None:
        sizes = tuple(size for size in self.shape or () if size is not None)
        return sizes if sizes == self.shape else None

    @property
    def is_small(self) -> bool:
        shape = self.static_shape
        return shape is not None and math.prod(shape) <= LARGEST_VALUE

    @property
    def is_plain(self) -> bool:
        """Of a numeric type that NumPy has by itself, and so ONNX Runtime can be handed."""
        return self.dtype is not None and self.dtype.kind in "biuf" and self.dtype.isbuiltin != 2

    def refined_by(self, other: "Fact") -> "Fact | None":
        """What both say of one tensor, or None if `other` adds nothing."""
        if other.value is not None:
            return other if self.value is None else None
        dtype, shape = other.dtype if self.dtype is None else self.dtype, self.shape
        if shape is None:
            shape = other.shape
        elif other.shape is not None and len(shape) == len(other.shape):
            shape = tuple(b if a is None else a for a, b in zip(shape, other.shape, strict=True))
        same = shape == self.shape and (dtype is None) == (self.dtype is None)
        return None if same else Fact(dtype, shape)

    def stacked(self) -> "Fact":
        """Of any number of such tensors, along a new first axis."""
        return Fact(self.dtype, None if self.shape is None else (None, *self.shape))

    def rank_only(self) -> "Fact":
        return Fact(self.dtype, None if self.shape is None else (None,) * len(self.shape))

    def type_proto(self) -> onnx.TypeProto:
        return onnx.helper.make_tensor_type_proto(onnx_type(self.dtype), self.shape)
