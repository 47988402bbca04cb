"""Make inputs of given shapes that the model accepts, trying one way after another."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from trtgraft.core.arrays import Feeds
from trtgraft.core.interface import RNG_INPUT
from trtgraft.core.shapes import CORNERS
from trtgraft.validate.cases import Case
from trtgraft.validate.inputs import variations
from trtgraft.validate.inputs.dimensions import Point, Space
from trtgraft.validate.inputs.generate import generate
from trtgraft.validate.inputs.resize import Resizer
from trtgraft.validate.inputs.roles import Role
from trtgraft.validate.inputs.trials import Trial, Trials
from trtgraft.validate.inputs.variations import Variation

_Way = Callable[[Point, np.random.Generator], Feeds]

_MOST_WAYS = 16


class Maker:
    """Makes trials: from the user's samples if there is a `resizer`, or else from nothing."""

    def __init__(
        self, roles: Sequence[Role], space: Space, trials: Trials, resizer: Resizer | None
    ) -> None:
        self.roles, self.space, self.trials = roles, space, trials
        resized: list[_Way] = [partial(resizer.at, wraps=w) for w in (False, True) if resizer]
        free = [role for role in roles if not space.gives_values(role.name)]
        self._ways: list[_Way] = [*resized, self._generated]
        self._ways += [partial(self._tamed, variation) for variation in variations.tamer(free)]
        del self._ways[_MOST_WAYS:]
        self._proven = resized or self._ways[:1]

    def insist(
        self, name: str, point: Point, seed: int, is_fresh: bool = False, **flags: Any
    ) -> Trial | None:
        """Try every way. Fresh inputs owe nothing to the samples, if that can be had."""
        ways = [self._generated, *self._ways] if is_fresh else self._ways
        first = None
        for way, feeds in _distinct(ways, point, seed):
            if trial := self.trials.attempt(self.trials.case_of(name, feeds, **flags), point):
                self._proven = list(dict.fromkeys([*self._proven, *([] if is_fresh else [way])]))
                return trial
            first = first or self.trials.rejection
        self.trials.rejection = first
        return None

    def essential(self, name: str, corner: str) -> Case:
        """Return an untried case at a corner, whose rejection is to stop the conversion."""
        random = np.random.default_rng(CORNERS.index(corner))
        feeds = self._generated(self.space.corner(corner), random)
        return self.trials.case_of(name, feeds, essential=True)

    def extra(self, point: Point, seed: int, variation: Variation | None = None) -> Trial | None:
        """Try only the ways that have worked, since here it is the shape that is in doubt."""
        name = ", ".join(f"{dim}={size}" for dim, size in self.space.sizes(point).items())
        for _, feeds in _distinct(self._proven, point, seed):
            feeds = variation.apply(feeds, np.random.default_rng(seed)) if variation else feeds
            if trial := self.trials.attempt(self.trials.case_of(name, feeds, extra=True), point):
                return trial
        return None

    def varied(self, base: Trial, variation: Variation) -> Trial | None:
        """Return `base` itself if the variation changes nothing."""
        before = {name: array for name, array in base.case.feeds.items() if name != RNG_INPUT}
        feeds = variation.apply(before, np.random.default_rng(len(self.trials.kept)))
        if _same(feeds, before):
            return base
        is_taken = any(trial.case.name == variation.name for trial in self.trials.kept)
        name = f"{variation.name} on {base.case.name}" if is_taken else variation.name
        return self.trials.attempt(self.trials.case_of(name, feeds), base.point, is_wild=True)

    def _generated(self, point: Point, random: np.random.Generator) -> Feeds:
        return generate(self.roles, self.space.profile, self.space.extents(point), random)

    def _tamed(self, variation: Variation, point: Point, random: np.random.Generator) -> Feeds:
        return variation.apply(self._ways[0](point, random), random)


def _distinct(ways: Sequence[_Way], point: Point, seed: int) -> Iterator[tuple[_Way, Feeds]]:
    last = None
    for way in ways:
        feeds = way(point, np.random.default_rng(seed))
        if last is None or not _same(feeds, last):
            yield way, feeds
        last = feeds


def _same(one: Feeds, other: Feeds) -> bool:
    return all(one[name] is other[name] or np.array_equal(one[name], other[name]) for name in one)
