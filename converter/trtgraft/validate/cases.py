"""The sets of inputs to check: the user's, and made-up ones for the corners that those miss."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trtgraft.core.arrays import Feeds
from trtgraft.core.interface import RNG_INPUT, TensorSpec
from trtgraft.core.shapes import CORNERS, Profile
from trtgraft.graph.surgery import Surgery
from trtgraft.validate.generate import generate_inputs

# Any seed would do. This one is past 32 bits, so that an engine which drops the rest is caught.
_NOISE_SEED = 2**40 + 7


@dataclass(frozen=True)
class Case:
    name: str
    feeds: Feeds  # with the noise state, which a model that draws nothing ignores
    generated: bool


def make_cases(
    surgery: Surgery,
    inputs: tuple[TensorSpec, ...],
    profile: Profile,
    samples: Sequence[tuple[str, Feeds]],
) -> list[Case]:
    cases = [(name, feeds, False) for name, feeds in samples]
    for seed, corner in enumerate(CORNERS):
        if not any(_is_at(feeds, profile, corner) for _, feeds, _ in cases):
            name = corner if any(span.min != span.max for span in profile.values()) else "generated"
            cases.append((name, generate_inputs(surgery, inputs, profile, corner, seed), True))
    return [
        Case(name, {**feeds, RNG_INPUT: np.array([_NOISE_SEED, run], np.int64)}, generated)
        for run, (name, feeds, generated) in enumerate(cases, start=1)
    ]


def _is_at(feeds: Feeds, profile: Profile, corner: str) -> bool:
    return all(
        span.at(corner) == (tuple(feeds[name].flat) if span.of_values else feeds[name].shape)
        for name, span in profile.items()
    )
