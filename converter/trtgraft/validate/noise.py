"""Measure how far honest rounding moves the reference. Nothing runs until a comparison asks."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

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


class _Moves(NamedTuple):
    """How far one output moved in one run, scaled to the engine's own rounding."""

    by_channel: Array
    is_flip: bool


class Noise:
    """The measurements of rounding for each case. They are kept in the work folder."""

    def __init__(self, reference: Reference) -> None:
        self._reference = reference
        self._jitter: Jitter | None = None
        self._is_unmeasurable = False

    def own_run(self, case: Case, output: str) -> Array | None:
        """Return the output from which the other runs deviate, if the model runs."""
        with suppress(OracleError):
            own: Array = self._reference.kept_run(case).get(output)
            return own
        return None

    def other_runs(self, case: Case, output: str) -> dict[str, Array]:
        """Return the output of each equally valid run, by method."""

        def measure() -> dict[str, Feeds]:
            by_output: dict[str, Feeds] = {}
            for method, run in self._reference.probe.other_runs(case.feeds).items():
                for name, array in run.items():
                    by_output.setdefault(name, {})[method] = array
            return by_output

        return self._once(measure, case, "other").get(output) or {}

    def tf32_run(self, case: Case, output: str) -> Array | None:
        def measure() -> Feeds:
            return self._reference.probe.tf32_run(case.feeds) or {}

        rounded: Array | None = self._once(measure, case, "tf32").get(output)
        return rounded

    def by_channel(self, case: Case, output: str, precision: str) -> Iterator[Array]:
        """Yield how far each channel moves in one more run with this precision's rounding."""
        for seed in range(len(_GAINS)):
            flipped = []  # If every run flips a decision, the coarsest one counts.
            for retreat in _RETREATS:
                run = (case, precision, seed, retreat)
                if moves := self._once(partial(self._moves, *run), *run).get(output):
                    if not moves.is_flip:
                        yield moves.by_channel
                        break
                    flipped.append(moves.by_channel)
            else:
                yield from flipped[:1]

    def _once(self, measure: Callable[[], dict[str, Any]], case: Case, *key: object) -> Spooled:
        def attempt() -> dict[str, Any]:
            announce("measuring rounding error", case.name)
            with suppress(OracleError):
                return measure()
            return {}

        return self._reference.once(attempt, case, *key)

    def _moves(self, case: Case, precision: str, seed: int, retreat: float) -> dict[str, _Moves]:
        kept, gain = self._reference.kept_run(case), _GAINS[seed] * retreat
        counted = partial(_is_rounding, only_zeros=_GAINS[seed] > 1)
        moves = {}
        for name, got in self._jitter_for(case).run(case.feeds, precision, seed, gain).items():
            own = kept.get(name)
            if is_float(own.dtype) and own.size and got.shape == own.shape:
                moved = deviations(got, own, counted)
                most = _FLIP_SHARE * _GAINS[seed] * signal_of(own)
                moves[name] = _Moves(moved / gain, moved.max() > most and own.size >= FEW_VALUES)
        return moves

    def _jitter_for(self, case: Case) -> Jitter:
        if self._jitter is None and not self._is_unmeasurable:
            self._is_unmeasurable = True  # It stays so if the next line raises.
            self._jitter = Jitter(self._reference.graph, self._reference.folder, case.feeds)
        if self._jitter is None:
            raise OracleError("the model cannot be run with other rounding")
        return self._jitter


def _is_rounding(ours: Array, theirs: Array, only_zeros: bool) -> Array:
    """A label or an index that becomes another shows a flipped decision, which is not noise."""
    is_whole = (ours == np.floor(ours)) & (theirs == np.floor(theirs))
    return np.asarray(~is_whole & (theirs == 0) if only_zeros else ~is_whole)
