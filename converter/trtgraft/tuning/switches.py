"""Switch passes for speed on or off in a recipe that is complete."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from trtgraft.compiler.evaluate import Bench, Evaluation, evaluate
from trtgraft.compiler.workload import Workload
from trtgraft.core.precision import Choice
from trtgraft.core.recipe import Recipe
from trtgraft.rewrites.manager import Pass
from trtgraft.rewrites.precision.half import caster_for
from trtgraft.rewrites.precision.policy import NEIGHBOURS, keeping_more
from trtgraft.rewrites.program import Program


def with_passes_switched(
    workload: Workload, leader: Evaluation, steps: Sequence[Pass[Any]], bench: Bench
) -> Recipe:
    """Return the leader's recipe with each pass the other way, where that changes the graph."""
    assert leader.program
    recipe, bench, before = leader.recipe, replace(bench, builds=False), {*leader.program.passes}

    def lowering(recipe: Recipe) -> Evaluation:  # TF32 has no types to choose, so it is quick.
        return evaluate(workload, replace(recipe, precision="tf32"), bench)

    def changing(names: set[str], trial: Evaluation) -> set[str]:
        return names & (before ^ {*trial.program.passes}) if trial.program else set()

    early = {step.name for step in steps if step.phase == "lower"}
    if early and (early := changing(early, lowering(_switched(recipe, early)))):
        recipe = _switched(recipe, early)
        # Layers that went back to FP16 stay there, but the scales fit only one lowered graph.
        plan = recipe.quantisation and replace(recipe.quantisation, scales=None)
        choice = _inherited(leader, lowering(recipe).lowered)
        recipe = replace(recipe, choice=choice, quantisation=plan)
    if late := {step.name for step in steps if step.phase != "lower"}:
        trial = evaluate(workload, _switched(recipe, late), bench)
        recipe = _switched(replace(recipe, choice=trial.recipe.choice), changing(late, trial))
    return recipe


def _switched(recipe: Recipe, names: set[str]) -> Recipe:
    kept = (name for name in recipe.enabled if name not in names)
    return replace(recipe, enabled=(*kept, *sorted(names.difference(recipe.enabled))))


def _inherited(leader: Evaluation, lowered: Program | None) -> Choice | None:
    """Carry the nodes' types over, which saves measuring every tensor again on the CPU.

    That is possible where no node that needs FP32 was replaced, and no constant that is clamped.
    """
    assert leader.lowered
    if (choice := leader.recipe.choice) is None or choice.only_repairs or not lowered:
        return None
    view = caster_for(lowered, leader.recipe.precision).view
    old, new = ({t.name for t in p.model.graph.initializer} for p in (leader.lowered, lowered))
    needy = {kept.node for kept in choice.kept if kept.why != NEIGHBOURS}
    if needy - {node.name for node in view.nodes} or (old - new).intersection(choice.masks):
        return None
    return keeping_more(view, choice, {})
