"""Give a decoder's generated inputs a cache that the model itself could have made.

Keys and values drawn at random are unlike any real ones, and magnify rounding many times over.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from trtgraft.core.arrays import Array, Feeds
from trtgraft.core.cache_layout import positions_of
from trtgraft.core.carrier import HostCarrier
from trtgraft.core.errors import InputError
from trtgraft.core.interface import CACHE_LENGTH_INPUT
from trtgraft.core.session import Session
from trtgraft.core.state import State
from trtgraft.graph.io.load import Model
from trtgraft.validate.oracle import OracleError

_DONATED_TOKENS = 16


@dataclass
class CacheFiller:
    """Fills caches from one short conversation. `run` runs `model`, whose own caches grow."""

    state: State
    model: Model
    run: Callable[[Feeds], Feeds]
    _donor: Feeds = field(default_factory=dict)

    def __call__(self, feeds: Feeds, random: np.random.Generator) -> Feeds:
        state = self.state
        assert state.tokens
        specs = {spec.name: spec for spec in self.model.inputs}
        if not all(state.has_batch_first(specs[n], specs[state.tokens]) for n in state.caches):
            return feeds
        name, axis = next(iter(state.caches.items()))
        (batch, new), length = feeds[state.tokens].shape[:2], feeds[name].shape[axis]
        feeds = dict(feeds)
        if state.capacity:
            room = state.capacity - new
            length = int(random.choice([0, room, *random.integers(0, room, 2, endpoint=True)]))
            feeds[CACHE_LENGTH_INPUT] = np.array([length], np.int64)
        mask = np.ones((batch, length + new), bool)
        if state.mask and state.capacity:
            mask[1:, : random.integers(0, length, endpoint=True)] = False
            feeds[state.mask] = np.zeros_like(feeds[state.mask])
            feeds[state.mask][:, : length + new] = mask
        elif state.mask and feeds[state.mask].shape == mask.shape:
            mask = feeds[state.mask] != 0
        numbers = positions_of(mask)
        if (given := feeds.get(state.positions or "")) is not None and given.shape[-1] == new:
            feeds[state.positions or ""] = np.resize(numbers[:, length:], given.shape).astype(
                given.dtype
            )
        if length and (donor := self._donated(feeds, random)):
            for name, axis in state.caches.items():
                feeds[name] = _filled(feeds[name], donor[name], numbers[:, :length], axis)
        return feeds

    def _donated(self, feeds: Feeds, random: np.random.Generator) -> Feeds:
        """The first row of the first inputs that the model takes starts the conversation."""
        state, model = self.state.growing, self.model
        if self._donor or not state.tokens:
            return self._donor
        batch, given = len(feeds[state.tokens]), {s.name for s in model.inputs}
        given -= state.kept_by_session - {p.input for p in state.pairs if p.axis is None}
        first = {n: feeds[n][:1] if feeds[n].shape[:1] == (batch,) else feeds[n] for n in given}
        session = Session(state, model.inputs, model.outputs, (), HostCarrier(state, self.run))
        tokens, declared = (
            first.pop(state.tokens),
            next(s for s in model.inputs if s.name == state.tokens),
        )
        step = size if isinstance(size := (declared.shape or ())[1], int) else 1
        with suppress(OracleError, InputError):
            for _ in range(0, _DONATED_TOKENS, step):
                session.run(first | {state.tokens: _like(tokens, step, random)})
                first = {}
            held = session.state()
            self._donor = held if all(held[name].size for name in state.caches) else {}
        return self._donor


def _like(tokens: Array, count: int, random: np.random.Generator) -> Array:
    """Draw ids up to the largest that is known to be valid, or shuffle the given embeddings."""
    shape = (1, count, *tokens.shape[2:])
    if tokens.dtype.kind in "iu":
        return random.integers(0, tokens.max(initial=0), shape, tokens.dtype.type, endpoint=True)
    return random.choice(tokens.ravel(), shape)


def _filled(cache: Array, donor: Array, numbers: Array, axis: int) -> Array:
    """The donor's first token, which draws much attention, stays each row's first real one."""
    rest = max(donor.shape[axis] - 1, 1)
    places = np.where(numbers > 0, (numbers - 1) % rest + 1, 0) % donor.shape[axis]
    rows = np.concatenate([donor.take(row, axis) for row in places])
    filled = np.zeros_like(cache)
    if filled[region := tuple(map(slice, rows.shape))].shape != rows.shape:
        return cache  # These shapes do not suit each other, as the model will say.
    filled[region] = rows
    return filled
