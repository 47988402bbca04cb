"""Where a session's tensors stay between its steps."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from trtgraft.core.arrays import Array, Feeds, as_array, conform
from trtgraft.core.interface import TensorSpec
from trtgraft.core.shapes import Shape
from trtgraft.core.state import State


class Carrier(Protocol):
    """Holds every input of a model. A run moves the state's outputs into their inputs."""

    def put(self, spec: TensorSpec, tensor: Any) -> None: ...

    def put_zeros(self, spec: TensorSpec, shape: Shape) -> None: ...

    def get(self, spec: TensorSpec) -> Array: ...

    def on_host(self, name: str, tensor: Any) -> Array:
        """Return a caller's tensor as an array."""

    def run(self) -> dict[str, Any]:
        """Return the outputs that are not state. An empty output leaves its input as it was."""


class HostCarrier:
    """A carrier for a model that runs on the CPU."""

    def __init__(self, state: State, run: Callable[[Feeds], Feeds]) -> None:
        self._state, self._run = state, run
        self._inputs: Feeds = {}

    def put(self, spec: TensorSpec, tensor: Any) -> None:
        self._inputs[spec.name] = conform(tensor, spec)

    def put_zeros(self, spec: TensorSpec, shape: Shape) -> None:
        self._inputs[spec.name] = np.zeros(shape, spec.dtype)

    def get(self, spec: TensorSpec) -> Array:
        return self._inputs[spec.name]

    def on_host(self, name: str, tensor: Any) -> Array:
        return as_array(tensor, name)

    def run(self) -> dict[str, Any]:
        outputs = self._run(dict(self._inputs))
        for pair in self._state.pairs:
            if (new := outputs.pop(pair.output)).size:
                self._inputs[pair.input] = new
        return outputs
