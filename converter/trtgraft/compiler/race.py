"""Time engines against each other on the GPU, so that drift and a lucky load decide nothing."""

import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import chain
from typing import TYPE_CHECKING

from trtgraft.core.progress import announce
from trtgraft.trt.kernel_caches import users_folder
from trtgraft.validate.cases import Case

if TYPE_CHECKING:
    from trtgraft.runtime.loaded_engine import Engine

_ROUNDS, _RUNS_PER_ROUND, _WARM_UP_RUNS = 5, 7, 3
_SLOW_MS = 30
_LONGEST_WAIT = 30  # In seconds. A process that is stopped in its turn must not stop the rest.


@contextmanager
def gpu_turn() -> Iterator[None]:
    """Wait until no other process of this user is timing. Without a lock, go on regardless."""
    with ExitStack() as stack:
        with suppress(sqlite3.Error, OSError):
            if folder := users_folder():
                folder.mkdir(0o700, parents=True, exist_ok=True)
                # SQLite's lock works on every system, and ends with its process.
                lock = sqlite3.connect(folder / "timing.lock", _LONGEST_WAIT)
                stack.enter_context(closing(lock)).execute("BEGIN EXCLUSIVE")
        yield


def mean_times(engines: Sequence["Engine"], shares: Mapping[Case, float]) -> list[float]:
    """Return each engine's milliseconds for the mix of cases, as a CUDA graph where it can be.

    A case counts with its quickest run, since other work on the machine can only add time.
    """
    from trtgraft.runtime.cuda_graph import CaptureError

    announce("timing the candidates")
    totals = [0.0] * len(engines)
    for case, share in shares.items():
        with ExitStack() as stack:
            watches = []
            for engine in engines:
                feeds = {spec.name: case.feeds[spec.name] for spec in engine.inputs}
                try:
                    watches.append(stack.enter_context(engine._stopwatch(feeds, as_graph=True)))
                except CaptureError:
                    watches.append(stack.enter_context(engine._stopwatch(feeds)))
            is_slow = max(min(each.times(_WARM_UP_RUNS)) for each in watches) > _SLOW_MS
            runs = 1 if is_slow else _RUNS_PER_ROUND
            with gpu_turn():
                rounds = [[each.times(runs) for each in watches] for _ in range(_ROUNDS)]
        for index, times in enumerate(zip(*rounds, strict=True)):
            totals[index] += share * min(chain(*times))
    return totals
