"""Inputs that are kept from a search, so that they can judge its result."""

from dataclasses import replace

from trtgraft.core.interface import RNG_INPUT
from trtgraft.graph.surgery import Surgery
from trtgraft.pipeline.subject import Subject
from trtgraft.validate.cases import Case
from trtgraft.validate.generate import generate_inputs

_MARK = " (unseen)"
_FRESH_SEEDS = {"opt": 101, "max": 102}


def is_unseen(case: str) -> bool:
    return case.endswith(_MARK)


def hold_out(subject: Subject) -> None:
    """Every third of the user's sets from the second on; failing that, new made-up ones."""
    cases, model = subject.cases, subject.model
    own = [index for index, case in enumerate(cases) if not case.generated]
    for index in own[1::3]:
        cases[index] = replace(cases[index], name=cases[index].name + _MARK)
    if len(own) > 1:
        return
    surgery = Surgery(model.proto, model.folder)
    for corner, seed in _FRESH_SEEDS.items():
        feeds = generate_inputs(surgery, model.inputs, subject.report.profile, corner, seed)
        feeds[RNG_INPUT] = cases[0].feeds[RNG_INPUT] + seed
        cases.append(Case(corner + _MARK, feeds, generated=True, essential=False))
