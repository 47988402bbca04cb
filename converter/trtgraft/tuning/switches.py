"""Switch one pass for speed on or off in a recipe that is complete."""

from dataclasses import replace
from typing import Any

from trtgraft.compiler.evaluate import Bench, Evaluation, evaluate
from trtgraft.compiler.workload import Workload
from trtgraft.core.precision import Choice
from trtgraft.core.recipe import Recipe
from trtgraft.rewrites.manager import Pass
from trtgraft.rewrites.precision.half import caster_for
from trtgraft.rewrites.precision.policy import keeping_more
from trtgraft.rewrites.program import Program


def with_pass_switched(
    workload: Workload, leader: Evaluation, step: Pass[Any], bench: Bench
) -> Recipe | None:
    """Return the leader's recipe with the pass the other way, or None if the graph is the same."""
    assert leader.lowered and leader.program
    recipe, bench = leader.recipe, replace(bench, builds=False)
    others = tuple(name for name in recipe.enabled if name != step.name)
    recipe = replace(recipe, enabled=(*others, *[step.name] * (others == recipe.enabled)))
    cheap = replace(recipe, precision="tf32") if step.phase == "lower" else recipe
    trial = evaluate(workload, cheap, bench)
    programs = filter(None, (leader.program, trial.program))
    if not (trial.lowered and any(step.name in program.passes for program in programs)):
        return None
    if step.phase != "lower":
        return recipe
    # Layers that went back to FP16 stay there, but the scales fit only one lowered graph.
    plan = recipe.quantisation and replace(recipe.quantisation, scales=None)
    return replace(recipe, choice=_inherited(leader, trial.lowered), quantisation=plan)


def _inherited(leader: Evaluation, lowered: Program) -> Choice | None:
    """Carry the nodes' types over, which saves measuring every tensor again on the CPU.

    That is possible where the pass replaced only half nodes, and no constant that is clamped.
    """
    assert leader.lowered
    if (choice := leader.recipe.choice) is None or choice.only_repairs:
        return None
    view = caster_for(lowered, leader.recipe.precision).view
    old, new = ({t.name for t in p.model.graph.initializer} for p in (leader.lowered, lowered))
    lost = {kept.node for kept in choice.kept} - {node.name for node in view.nodes}
    if lost or (old - new).intersection(choice.masks):
        return None
    return keeping_more(view, choice, {})
