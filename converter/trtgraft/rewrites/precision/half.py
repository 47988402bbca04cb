"""The passes that write FP16 or BF16 into a lowered graph."""

from contextlib import suppress
from dataclasses import replace
from functools import lru_cache

import numpy as np

from trtgraft.core.errors import ConversionError, InputError
from trtgraft.core.precision import HALF_TYPES, Choice
from trtgraft.graph.opsets.upgrade import upgraded
from trtgraft.graph.protos import all_nodes, opset_of
from trtgraft.graph.surgery import Surgery
from trtgraft.rewrites.precision.cast import Caster
from trtgraft.rewrites.precision.view import View
from trtgraft.rewrites.precision.widen_overflows import repair
from trtgraft.rewrites.program import Program, Settings

_BFLOAT16_OPSET = 22


def raise_opset_for_bfloat16(program: Program, settings: Settings) -> Program | None:
    """Raises the opset to 22, the first in which convolutions and pools take BF16."""
    return at_opset(program, _BFLOAT16_OPSET)


def at_opset(program: Program, opset: int) -> Program | None:
    """Raise the opset if that is needed and possible. If not, fewer nodes have a half form."""
    if opset_of(program.model) < opset:
        with suppress(ConversionError):
            return replace(program, model=upgraded(program.model, program.source.folder, opset))
    return None


def cast_to_half(program: Program, settings: Settings) -> Program | None:
    """Casts to FP16 or BF16 every node that the recipe does not keep in FP32."""
    precision, choice = settings.recipe.precision, settings.recipe.choice
    if precision not in HALF_TYPES or choice is None:
        return None
    caster = caster_for(program, precision)
    if choice.structure != caster.view.structure:
        raise InputError(
            "The manifest's choice of precision is for another graph. The model's nodes, the "
            "options, or the release of trtgraft or TensorRT differ.",
            "Convert without --replay to choose again.",
        )
    if not has_half_nodes(caster.view, choice):
        return None
    if choice.only_repairs:
        return replace(program, model=repair(program.model, program.source.folder, choice))
    model, retyped = caster.cast(choice)
    changes = {(c.tensor, c.kind): c for c in (*program.interface_changes, *retyped)}
    return replace(program, model=model, interface_changes=tuple(changes.values()))


@lru_cache(maxsize=1)  # A search casts one graph in many ways.
def caster_for(program: Program, precision: str) -> Caster:
    nodes = {node.name: node for node in all_nodes(program.source.proto.graph)}
    # A user's formula counts as part of the model, and not as steps that may need FP32.
    steps = ((new, old) for new, old in program.origins.items() if new not in program.inlined)
    origins = {new: nodes[old] for new, old in steps if old in nodes}
    surgery = Surgery(program.model, program.source.folder)
    return Caster(program.model, View(surgery, np.dtype(HALF_TYPES[precision]), origins))


def has_half_nodes(view: View, choice: Choice) -> bool:
    return choice.only_repairs or len(choice.kept) < len(view.nodes)
