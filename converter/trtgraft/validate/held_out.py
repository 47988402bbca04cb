"""Cases that are kept from a search, so that they can judge its result."""

from collections.abc import Sequence
from dataclasses import replace

from trtgraft.validate.cases import Case
from trtgraft.validate.inputs.maker import Maker

_MARK = " (unseen)"  # Baselines know a case by its name.
_FRESH_SEEDS = {"opt": 101, "max": 102}


def marked(samples: Sequence[Case]) -> list[Case]:
    """Hold out every third of the user's samples, from the second on."""
    return [
        replace(sample, name=sample.name + _MARK, held_out=True) if index % 3 == 1 else sample
        for index, sample in enumerate(samples)
    ]


def fresh(maker: Maker, sample_count: int) -> list[Case]:
    """Return new cases to hold out, where there are too few samples to spare one."""
    trials = (
        maker.insist(corner + _MARK, maker.space.corner(corner), seed, is_fresh=True, held_out=True)
        for corner, seed in (_FRESH_SEEDS.items() if sample_count < 2 else ())
    )
    return [trial.case for trial in trials if trial]
