"""What `tune` measured, and where an engine's time goes."""

import statistics
from dataclasses import dataclass

_LEAST_NOISE = 0.01
_FAR = 1.1


@dataclass(frozen=True)
class LoadTimes:
    """One engine's milliseconds for each time that it was loaded. Two loads are never alike."""

    loads: tuple[float, ...]

    @property
    def median(self) -> float:
        return statistics.median(self.loads)

    @property
    def noise(self) -> float:
        """The spread between the loads, as a share of the median."""
        return max((max(self.loads) - min(self.loads)) / self.median, _LEAST_NOISE)

    def beats(self, other: "LoadTimes") -> bool:
        """Is this engine faster by more than the noise of either?"""
        return self.median * (1 + max(self.noise, other.noise)) < other.median

    def is_far_from(self, other: "LoadTimes") -> bool:
        """Is the gap so wide, over two loads or more, that one more would change nothing?"""
        quicker, slower = sorted((self.loads, other.loads), key=max)
        return len(quicker) > 1 and max(quicker) * _FAR < min(slower)


@dataclass(frozen=True)
class Contender:
    """One way to build the model that `tune` tried."""

    change: str  # From the fastest one before it.
    outcome: str
    ms: float | None = None
    noise: float | None = None
    error: float | None = None  # On the timed inputs, as a share of the worst channel's scale.
    chosen: bool = False


@dataclass(frozen=True)
class Layer:
    """One kernel of an engine, and the nodes of the model that were fused into it."""

    name: str
    kind: str = ""
    nodes: tuple[str, ...] = ()
    ms: float | None = None
