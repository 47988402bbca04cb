"""A model's state: the outputs that become its inputs on the next step."""

from dataclasses import dataclass, replace

from trtgraft.core.interface import CACHE_LENGTH_INPUT, TensorSpec


@dataclass(frozen=True)
class StatePair:
    """An input, and the output that takes its place. A cache has an `axis` along which it grows."""

    input: str
    output: str
    axis: int | None = None


@dataclass(frozen=True)
class State:
    """The pairs of a model and, for a decoder, the inputs that must keep in step with its cache."""

    pairs: tuple[StatePair, ...]
    tokens: str | None = None  # The new tokens, with the batch first and the positions second.
    mask: str | None = None  # Marks the real tokens, both the cached and the new ones.
    positions: str | None = None
    switch: str | None = None  # Tells a merged decoder that its cache is filled.
    capacity: int | None = None  # With --kv-cache, each cache is a buffer of so many positions.

    @property
    def caches(self) -> dict[str, int]:
        """The axis along which each cache grows, by the name of its input."""
        return {pair.input: pair.axis for pair in self.pairs if pair.axis is not None}

    @property
    def kept_by_session(self) -> set[str]:
        """The inputs that a caller need not give."""
        named = (self.mask, self.positions, self.switch, CACHE_LENGTH_INPUT)
        return {*(pair.input for pair in self.pairs), *filter(None, named)}

    @property
    def growing(self) -> "State":
        """The state of the model as it was given, with no buffers."""
        return replace(self, capacity=None)

    def has_batch_first(self, cache: TensorSpec, tokens: TensorSpec) -> bool:
        """Go by the dimension's name or, as not every exporter shares it, by the usual layout."""
        shape, axis = cache.shape or (), self.caches[cache.name]
        return axis > 0 and (shape[:1] == (tokens.shape or ())[:1] or (len(shape), axis) == (4, 2))

    def __str__(self) -> str:
        text = f"{self.pairs[0].output} feeds {self.pairs[0].input}"
        text += f", and {len(self.pairs) - 1} more pairs" * (len(self.pairs) > 1)
        return text + f", in buffers of {self.capacity} positions" * bool(self.capacity)
