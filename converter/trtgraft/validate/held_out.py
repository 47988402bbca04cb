"""Cases that are kept from a search, so that they can judge its result."""

from dataclasses import replace

from trtgraft.core.interface import RNG_INPUT, TensorSpec
from trtgraft.core.shapes import Profile
from trtgraft.graph.surgery import Surgery
from trtgraft.validate.cases import Case
from trtgraft.validate.generate import generate_inputs

_MARK = " (unseen)"  # Baselines know a case by its name.
_FRESH_SEEDS = {"opt": 101, "max": 102}


def hold_out(
    cases: list[Case], surgery: Surgery, inputs: tuple[TensorSpec, ...], profile: Profile
) -> list[Case]:
    """Hold out every third of the user's samples from the second on, or else new generated ones."""
    cases, own = list(cases), [index for index, case in enumerate(cases) if not case.generated]
    for index in own[1::3]:
        cases[index] = replace(cases[index], name=cases[index].name + _MARK, held_out=True)
    for corner, seed in _FRESH_SEEDS.items() if len(own) < 2 else ():
        feeds = generate_inputs(surgery, inputs, profile, corner, seed)
        feeds[RNG_INPUT] = cases[0].feeds[RNG_INPUT] + seed
        cases.append(Case(corner + _MARK, feeds, generated=True, essential=False, held_out=True))
    return cases
