"""What is known about a tensor before the model runs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import onnx
from onnx.external_data_helper import uses_external_data

from trtgraft.core.arrays import Array
from trtgraft.core.dimension_names import PLACEHOLDER
from trtgraft.graph.protos import numpy_type, onnx_type, spec_of

# Enough for shapes, axes and pads. Anything larger is cheaper as a node than as a weight.
LARGEST_VALUE = 1024
_LONGEST_SHAPE_VECTOR = 64

# A dimension is a number, a symbol that stands for one size throughout a run, or None if unknown.
Dim = int | str | None
Entry = Dim | float


@dataclass(frozen=True, eq=False)
class Fact:
    """A tensor's type, shape and, if it is a small constant, value. None means unknown.

    `dims` adds symbols for the sizes that `shape` lacks, and `entries` holds what is known of a
    vector that is only partly constant, such as the Shape of a dynamic tensor.
    """

    dtype: np.dtype[Any] | None = None
    shape: tuple[int | None, ...] | None = None
    value: Array | None = None
    symbols: tuple[Dim, ...] = ()  # one for each axis, or none at all
    known_entries: tuple[Entry, ...] = ()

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
        names = (d if isinstance(d, str) else "" for d in shape or ())
        symbols = tuple(None if PLACEHOLDER.fullmatch(name) else name for name in names)
        return cls(numpy_type(info.type.tensor_type.elem_type), sizes, None, symbols)

    @cached_property
    def key(self) -> tuple[Any, ...]:
        """A hashable form of the type, the shape and the value."""
        if self.value is None:
            return self.dtype, self.shape
        is_text = self.value.dtype == object
        return self.dtype, self.shape, tuple(self.value.flat) if is_text else self.value.tobytes()

    @cached_property
    def dims(self) -> tuple[Dim, ...]:
        """Each axis's size or else its symbol. Two that are equal, and not None, are one size."""
        pairs = zip(self.shape or (), self.symbols or self.shape or (), strict=True)
        return tuple(symbol if size is None else size for size, symbol in pairs)

    @property
    def entries(self) -> tuple[Entry, ...]:
        """Each element of a short vector or a scalar; empty for any other tensor."""
        if not self.is_short_vector:
            return ()
        if self.value is not None:
            return tuple(self.value.ravel().tolist())
        return self.known_entries or (None,) * math.prod(self.static_shape or ())

    @property
    def is_short_vector(self) -> bool:
        shape = self.static_shape
        return shape is not None and len(shape) <= 1 and sum(shape) <= _LONGEST_SHAPE_VECTOR

    @cached_property
    def static_shape(self) -> tuple[int, ...] | None:
        sizes = tuple(size for size in self.shape or () if size is not None)
        return sizes if sizes == self.shape else None

    @property
    def is_small(self) -> bool:
        shape = self.static_shape
        return shape is not None and math.prod(shape) <= LARGEST_VALUE

    @property
    def is_plain(self) -> bool:
        """Whether the type is one of NumPy's own numeric types, which ONNX Runtime accepts."""
        return self.dtype is not None and self.dtype.kind in "biuf" and self.dtype.isbuiltin != 2

    def named(self, tensor: str) -> "Fact":
        """Give each unknown dimension a new symbol. No name in a model holds a NUL."""
        if None not in self.dims:
            return self
        symbols = (f"{tensor}\0{a}" if dim is None else dim for a, dim in enumerate(self.dims))
        return Fact(self.dtype, self.shape, None, tuple(symbols))

    def renamed(self, symbols: Mapping[Dim, Dim]) -> "Fact":
        """Replace the symbols, and forget those that are not listed."""
        return Fact(self.dtype, self.shape, self.value, tuple(map(symbols.get, self.symbols)))

    def refined_by(self, other: "Fact") -> "Fact | None":
        """Merge two facts about one tensor. Return None if `other` adds no type or number."""
        if other.value is not None:
            return other if self.value is None else None
        dtype, shape = other.dtype if self.dtype is None else self.dtype, self.shape
        if shape is None:
            shape = other.shape
        elif other.shape is not None and len(shape) == len(other.shape):
            shape = tuple(b if a is None else a for a, b in zip(shape, other.shape, strict=True))
        same = shape == self.shape and (dtype is None) == (self.dtype is None)
        if same and (self.value is not None or _numbers(other) <= _numbers(self)):
            return None
        symbols = other.symbols if self.shape is None else self.symbols
        return Fact(dtype, shape, None, symbols, other.known_entries or self.known_entries)

    def stacked(self) -> "Fact":
        """Describe any number of such tensors, stacked along a new first axis."""
        return Fact(self.dtype, None if self.shape is None else (None, *self.shape))

    def rank_only(self) -> "Fact":
        return Fact(self.dtype, None if self.shape is None else (None,) * len(self.shape))

    def type_proto(self, symbolic: bool = False) -> onnx.TypeProto:
        shape = self.dims if symbolic and self.shape else self.shape
        return onnx.helper.make_tensor_type_proto(onnx_type(self.dtype), shape)


def _numbers(fact: Fact) -> int:
    return sum(isinstance(entry, int | float) for entry in fact.known_entries)
