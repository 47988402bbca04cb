"""What the checked inputs covered, and where evidence is missing."""

from dataclasses import dataclass
from itertools import groupby


@dataclass(frozen=True)
class CoveredDimension:
    """One dynamic dimension: its range, and the sizes at which it was checked."""

    name: str
    min: int
    max: int
    sizes: tuple[int, ...]

    def __str__(self) -> str:
        if len(self.sizes) == self.max - self.min + 1:
            return f"{self.name}: every size from {self.min} to {self.max}"
        runs = groupby(enumerate(self.sizes), lambda pair: pair[1] - pair[0])
        spans = ([size for _, size in run] for _, run in runs)
        words = (f"{s[0]} to {s[-1]}" if len(s) > 2 else ", ".join(map(str, s)) for s in spans)
        return f"{self.name}: {', '.join(words)}"


@dataclass(frozen=True)
class Coverage:
    """The shapes and branches that the cases exercised. With any `gaps`, nothing can pass."""

    dimensions: tuple[CoveredDimension, ...] = ()
    constraints: tuple[
        str, ...
    ] = ()  # Between sizes, as learnt from the shapes that the model took.
    branches_run: int = 0
    branches_unreached: tuple[
        str, ...
    ] = ()  # Only sizes or switches decide these, so it is no gap.
    gaps: tuple[str, ...] = ()
    conversation: str = ""  # The steps through which a decoder carried its own cache.

    @property
    def lines(self) -> list[str]:
        """What was covered, for people."""
        lines = [*map(str, self.dimensions)]
        lines += [f"only shapes where {constraint}" for constraint in self.constraints]
        if self.branches_run:
            lines.append(f"{self.branches_run} of the model's branches and loop bodies")
        lines += filter(None, [self.conversation])
        return lines + [
            f"not {branch}, which runs at no shape tried" for branch in self.branches_unreached
        ]
