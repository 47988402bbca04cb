"""Run an engine several times on one input, since a race between its threads spoils only some."""

import time
from collections.abc import Callable, Sequence

from trtgraft.core.arrays import Array, Feeds

_MOST_RUNS = 6
_SECONDS = 0.1  # No run starts after the repeats have taken this long.


class Unsteady(dict[str, Array]):
    """The outputs of one run, together with the `others` that the same inputs gave."""

    others: Sequence[Feeds] = ()


def repeated(run: Callable[[], Feeds]) -> Feeds:
    """Return the first run's outputs. They are `Unsteady` if a later run's differ."""
    kinds, start = [run()], time.monotonic()
    for _ in range(_MOST_RUNS - 1):
        if time.monotonic() - start >= _SECONDS:
            break
        outputs = run()
        if not any(_are_alike(kind, outputs) for kind in kinds):
            kinds.append(outputs)
    if len(kinds) == 1:
        return kinds[0]
    unsteady = Unsteady(kinds[0])
    unsteady.others = kinds[1:]
    return unsteady


def _are_alike(one: Feeds, other: Feeds) -> bool:
    return all(y.tobytes() == other[name].tobytes() for name, y in one.items())
