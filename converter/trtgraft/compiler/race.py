"""Time engines against each other on the GPU, so that drift and a lucky load decide nothing."""

import statistics
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING

from trtgraft.core.progress import announce
from trtgraft.validate.cases import Case

if TYPE_CHECKING:
    from trtgraft.runtime.loaded_engine import Engine

_ROUNDS, _RUNS_PER_ROUND, _WARM_UP_RUNS = 5, 7, 3


def mean_times(engines: Sequence["Engine"], shares: Mapping[Case, float]) -> list[float]:
    """Return each engine's milliseconds for the mix of cases, as a CUDA graph where it can be."""
    from trtgraft.runtime.stopwatch import CaptureError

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
                watches[-1].times(_WARM_UP_RUNS)
            rounds = [[watch.times(_RUNS_PER_ROUND) for watch in watches] for _ in range(_ROUNDS)]
        for index, times in enumerate(zip(*rounds, strict=True)):
            totals[index] += share * statistics.median(ms for some in times for ms in some)
    return totals
