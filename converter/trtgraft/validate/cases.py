"""The sets of inputs to check: the user's, and generated ones for the corners that those miss."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from trtgraft.core.arrays import Feeds
from trtgraft.core.interface import RNG_INPUT, TensorSpec
from trtgraft.core.shapes import CORNERS, Profile
from trtgraft.graph.surgery import Surgery
from trtgraft.validate.generate import generate_inputs, switch_settings

# Any seed would do. This one is past 32 bits, so that an engine which drops the rest is caught.
_NOISE_SEED = 2**40 + 7


@dataclass(frozen=True, eq=False)
class Case:
    """One named set of inputs, on which a graph or an engine is compared with the reference."""

    name: str
    feeds: Feeds  # with the noise state, which a model that draws nothing ignores
    generated: bool
    essential: bool = True  # if not, the model may reject it
    held_out: bool = False  # if so, a search must not choose by it
    expected: Feeds | None = None
    expected_is_explicit: bool = False


def make_cases(
    surgery: Surgery,
    inputs: tuple[TensorSpec, ...],
    profile: Profile,
    samples: Sequence[tuple[str, Feeds]],
) -> list[Case]:
    cases = [Case(name, feeds, generated=False) for name, feeds in samples]
    for seed, corner in enumerate(CORNERS):
        if not any(is_at(case.feeds, profile, corner) for case in cases):
            name = corner if any(span.min != span.max for span in profile.values()) else "generated"
            feeds = generate_inputs(surgery, inputs, profile, corner, seed)
            cases.append(Case(name, feeds, generated=True, essential=not samples))
    usual = next(case.feeds for case in cases if is_at(case.feeds, profile, "opt"))
    for spec in inputs:
        for setting in switch_settings(surgery, spec) if spec.name not in profile else ():
            if all(case.feeds[spec.name] != setting for case in cases):
                feeds = {**usual, spec.name: np.full_like(usual[spec.name], setting)}
                cases.append(Case(f"{spec.name}={setting}", feeds, generated=True, essential=False))
    return [
        replace(case, feeds={**case.feeds, RNG_INPUT: np.array([_NOISE_SEED, run], np.int64)})
        for run, case in enumerate(cases, start=1)
    ]


def is_at(feeds: Feeds, profile: Profile, corner: str) -> bool:
    return all(
        span.at(corner) == (tuple(feeds[name].flat) if span.of_values else feeds[name].shape)
        for name, span in profile.items()
    )
