"""What each dimension of a decoder's inputs counts."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from trtgraft.core.dimension_names import PLACEHOLDER
from trtgraft.core.interface import TensorSpec
from trtgraft.core.state import State
from trtgraft.graph.analysis.facts import Dim, Fact

_ANY_SIZE = 2


@dataclass(frozen=True)
class Dimensions:
    """A decoder's inputs, with one name for the batch and one for the new tokens."""

    state: State
    inputs: Mapping[str, TensorSpec]

    @property
    def batch(self) -> int | str:
        return self._of_tokens(0, "batch")

    @property
    def tokens(self) -> int | str:
        return self._of_tokens(1, "tokens")

    def _of_tokens(self, axis: int, default: str) -> int | str:
        dim = (self.inputs[self.state.tokens or ""].shape or ())[axis]
        return (
            default
            if dim is None or (PLACEHOLDER.fullmatch(str(dim)) and isinstance(dim, str))
            else dim
        )

    def shape_of(self, name: str, past: int, total: int) -> list[Dim]:
        """Return an input's shape, given the lengths of the caches and of the mask."""
        state, shape = self.state, list(self.inputs[name].shape or ())
        if name in (state.tokens, state.mask, state.positions, *state.caches) and len(shape) > 1:
            shape[0] = self.batch
        if name in (state.tokens, state.positions):
            shape[min(len(shape) - 1, 1)] = self.tokens
        elif name == state.mask:
            shape[1] = total
        elif name in state.caches:
            shape[state.caches[name]] = past
        return shape

    def example(self, past: int, new: int) -> dict[str, Fact]:
        """Describe the inputs of a step that adds `new` tokens to `past` cached ones."""

        def size(dim: Dim) -> int:
            return dim if isinstance(dim, int) else new if dim == self.tokens else _ANY_SIZE

        return {
            name: Fact(np.dtype(s.dtype), tuple(map(size, self.shape_of(name, past, past + new))))
            for name, s in self.inputs.items()
        }
