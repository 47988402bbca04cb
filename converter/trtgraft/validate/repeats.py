"""Run an engine several times on one input, since a race between its threads spoils only some."""

import time
from collections.abc import Callable

from trtgraft.core.arrays import Feeds

_MOST_RUNS = 6
_SECONDS = 0.1  # No run starts after the repeats have taken this long.


def odd_run(run: Callable[[], Feeds]) -> Feeds:
    """Return the outputs that the fewest runs agree on, to be judged in the place of all."""
    first, start = run(), time.monotonic()
    kinds, counts = [first], [1]
    while sum(counts) < _MOST_RUNS and time.monotonic() - start < _SECONDS:
        outputs = run()
        like = next((i for i, kind in enumerate(kinds) if _are_alike(kind, outputs)), None)
        if like is None:
            kinds, counts = [*kinds, outputs], [*counts, 1]
        else:
            counts[like] += 1
    return kinds[counts.index(min(counts))]


def _are_alike(one: Feeds, other: Feeds) -> bool:
    return all(y.tobytes() == other[name].tobytes() for name, y in one.items())
