"""The tensors of one run."""

import math
from typing import Any

import numpy as np

from trtgraft.core.arrays import Array
from trtgraft.core.shapes import Shape
from trtgraft.runtime.memory import Memory


class Tensors:
    """A run's tensors by name. Each is copied between the host and the GPU only on demand."""

    def __init__(self, memory: Memory, are_ours: bool = False) -> None:
        self.memory = memory
        self._are_ours = are_ours  # The inputs are not a caller's, so a run may write over them.
        self.shapes: dict[str, Shape] = {}
        self.dtypes: dict[str, np.dtype[Any]] = {}
        self.objects: dict[str, Any] = {}  # strings and sequences, between stages on the CPU
        self._arrays: dict[str, Array] = {}
        self._views: dict[str, Any] = {}  # of the caller's GPU tensors
        self._addresses: dict[str, int] = {}

    def feed(self, name: str, tensor: Any) -> None:
        """Add a contiguous array, or a view from `Memory.borrow`."""
        self.shapes[name], self.dtypes[name] = tuple(tensor.shape), tensor.dtype
        self._addresses.pop(name, None)
        (self._arrays if isinstance(tensor, np.ndarray) else self._views)[name] = tensor

    def allocate(self, name: str, shape: Shape, dtype: Any, on_host: bool = False) -> int:
        if on_host:
            self.feed(name, np.empty(shape, dtype))
        else:
            self.shapes[name], self.dtypes[name] = shape, np.dtype(dtype)
            self._arrays.pop(name, None)
            size = math.prod(shape) * self.dtypes[name].itemsize
            self._addresses[name] = self.memory.reserve(name, size)
        return self.address(name, on_host)

    def overwritable(self, source: str, output: str) -> int:
        """Return one address for an input and the output that is written over it."""
        address, shape, dtype = self.address(source), self.shapes[source], self.dtypes[source]
        if self._are_ours:
            self.feed(output, self._views[source])
            return address
        copy = self.allocate(output, shape, dtype)
        self.memory.copy_bytes(copy, address, math.prod(shape) * dtype.itemsize)
        return copy

    def address(self, name: str, on_host: bool = False) -> int:
        if on_host:
            return int(self.array(name).ctypes.data)
        if name not in self._addresses:
            if name in self._views:
                self._addresses[name] = self.memory.aligned(name, self._views[name])
            else:
                self._addresses[name] = self.memory.upload(name, self._arrays[name])
        return self._addresses[name]

    def array(self, name: str) -> Array:
        if name not in self._arrays:
            shape, dtype = self.shapes[name], self.dtypes[name]
            self._arrays[name] = self.memory.download(self.address(name), shape, dtype)
        return self._arrays[name]

    def on_host(self, name: str) -> Any:
        """Return a fresh host copy, since a stage may have run again since the last one."""
        if name in self.objects:
            return self.objects[name]
        if name in self._addresses:
            return self.memory.download(self._addresses[name], self.shapes[name], self.dtypes[name])
        return self.array(name)

    def take(self, name: str, on_gpu: bool) -> Any:
        if not on_gpu or name in self._arrays:
            return self.array(name)
        if name in self._views:
            return self._views[name]
        return self.memory.give_away(name, self.shapes[name], self.dtypes[name])
