"""Measure how far honest rounding moves the reference. Nothing runs until a comparison asks."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from trtgraft.core.arrays import Array, Feeds, is_float
from trtgraft.core.progress import announce
from trtgraft.core.spool import Spooled
from trtgraft.validate.cases import Case
from trtgraft.validate.channels import FEW_VALUES, deviations
from trtgraft.validate.compare import signal_of
from trtgraft.validate.jitter import Jitter
from trtgraft.validate.oracle import OracleError
from trtgraft.validate.reference import Reference

# A value that a ReLU holds at zero shows its noise only once it crosses, so some runs are coarser.
_COARSE_GAIN = 8.0
_GAINS = (1.0, 1.0, _COARSE_GAIN, 1.0, 1.0) * 4
# Rounding may flip a decision, which changes a size or moves an output by a large share of its
# scale. Finer rounding is then tried, and its effect scaled up.
_RETREATS = (1.0, 2.0**-4, 2.0**-8)
_FLIP_SHARE = 0.1


class Noise:
    """The measurements of rounding for each case. They are kept in the work folder."""

    def __init__(self, reference: Reference) -> None:
        self._reference = reference
        self._kept: dict[object, Spooled] = {}
        self._jitter: Jitter | None = None
        self._is_unmeasurable = False

    def own_run(self, case: Case, output: str) -> Array | None:
        """Return the output from which the other runs deviate, if the model runs."""
        with suppress(OracleError):
            return self._reference.run(case)[output]
        return None

    def other_runs(self, case: Case, output: str) -> dict[str, Array]:
        """Return the output of each equally valid run, by method."""

        def measure() -> dict[str, Feeds]:
            return self._reference.probe.other_runs(case.feeds)

        return {method: run[output] for method, run in self._once(measure, case, "other").items()}

    def tf32_run(self, case: Case, output: str) -> Array | None:
        def measure() -> Feeds:
            return self._reference.probe.tf32_run(case.feeds) or {}

        return self._once(measure, case, "tf32").get(output)

    def by_channel(self, case: Case, output: str, precision: str) -> Iterator[Array]:
        """Yield how far each channel moves in one more run with this precision's rounding."""
        for seed in range(len(_GAINS)):
            moves = self._once(partial(self._moves, case, precision, seed), case, precision, seed)
            if output in moves:
                yield moves[output]

    def _once(
        self, measure: Callable[[], dict[str, Any]], case: Case, *key: object
    ) -> dict[str, Any]:
        if (case, key) in self._kept:
            return self._kept[case, key]()
        announce("measuring rounding error", case.name)
        result = {}
        with suppress(OracleError):
            result = measure()
        self._kept[case, key] = Spooled(result, self._reference.folder)
        return result

    def _moves(self, case: Case, precision: str, seed: int) -> Feeds:
        own, jitter = self._reference.run(case), self._jitter_for(case)
        pending = {name for name, array in own.items() if is_float(array.dtype) and array.size}
        moves: Feeds = {}
        for retreat in _RETREATS:
            if not pending:
                break
            try:
                run = jitter.run(case.feeds, precision, seed, gain := _GAINS[seed] * retreat)
            except OracleError:
                continue
            for name in [name for name in pending if run[name].shape == own[name].shape]:
                counted = _is_rounding(run[name], own[name], only_zeros=_GAINS[seed] > 1)
                moved = deviations(run[name], own[name], counted)
                most = _FLIP_SHARE * _GAINS[seed] * signal_of(own[name])
                if moved.max() <= most or own[name].size < FEW_VALUES:
                    moves[name] = moved / gain
                    pending.remove(name)
                else:
                    moves.setdefault(name, moved / gain)
        return moves

    def _jitter_for(self, case: Case) -> Jitter:
        if self._jitter is None and not self._is_unmeasurable:
            self._is_unmeasurable = True  # It stays so if the next line raises.
            self._jitter = Jitter(self._reference.graph, self._reference.folder, case.feeds)
        if self._jitter is None:
            raise OracleError("the model cannot be run with other rounding")
        return self._jitter


def _is_rounding(moved: Array, own: Array, only_zeros: bool) -> Array:
    """A label or an index that becomes another shows a flipped decision, which is not noise."""
    ours, theirs = moved.astype(np.float64), own.astype(np.float64)
    is_whole = (ours == np.floor(ours)) & (theirs == np.floor(theirs))
    return np.asarray(~is_whole & (theirs == 0) if only_zeros else ~is_whole)
