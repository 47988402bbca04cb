"""Find the nodes whose narrow type costs most accuracy. It emulates, so it needs no build."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

import numpy as np

from trtgraft.compiler.evaluate import Evaluation
from trtgraft.compiler.on_cpu import cpu_runner
from trtgraft.core.arrays import Array, Feeds, is_float
from trtgraft.core.errors import BoundError
from trtgraft.core.precision import Kept, Quantisation
from trtgraft.core.progress import announce
from trtgraft.graph.surgery import op_of
from trtgraft.rewrites.passes import CAST_TO_HALF, QUANTISE
from trtgraft.rewrites.precision.half import cast_to_half, caster_for
from trtgraft.rewrites.precision.operators import FOLLOWERS
from trtgraft.rewrites.precision.quantise import quantise_layers, raise_opset_for_half_scales
from trtgraft.rewrites.program import Settings
from trtgraft.tuning.bisection import Group, rank
from trtgraft.validate.channels import relative_noise
from trtgraft.validate.oracle import OracleError
from trtgraft.validate.quantised import quantisation_noise

_Measure = Callable[[Array, Array], float]


def most_sensitive_first(half: Evaluation, feeds: Feeds) -> list[Group]:
    """Rank the half-precision nodes of `half` by the error that they give on these inputs."""
    lowered, choice = half.lowered, half.recipe.choice
    if lowered is None or choice is None or choice.only_repairs:
        return []
    nodes = caster_for(lowered, half.recipe.precision).view.nodes

    def outputs_with(chosen: set[str]) -> Feeds:
        kept = tuple(Kept(node.name, "", "") for node in nodes if node.name not in chosen)
        recipe = replace(half.recipe, choice=replace(choice, kept=kept, half_io=False))
        program = cast_to_half(lowered, Settings(recipe, lowered.target)) or lowered
        return cpu_runner(replace(program, passes=(CAST_TO_HALF,)))(feeds)

    kept = {each.node for each in choice.kept}
    names = [n.name for n in nodes if n.name not in kept and op_of(n) not in FOLLOWERS]
    return _ranked(names, outputs_with, relative_noise)


def most_sensitive_steps_first(
    quantised: Evaluation,
    steps: Sequence[str],
    taking: Callable[[Collection[str]], Quantisation],
    runs: Sequence[Feeds],
) -> list[Group]:
    """Rank steps of quantisation by their error. `taking` gives the plan that has only some."""
    lowered, recipe = quantised.lowered, quantised.recipe
    assert lowered
    cast = cast_to_half(lowered, Settings(recipe, lowered.target)) or lowered
    # The opset is raised once, and not again for each group.
    cast = raise_opset_for_half_scales(cast, Settings(recipe, lowered.target)) or cast

    def outputs_with(chosen: set[str]) -> Feeds:
        settings = Settings(replace(recipe, quantisation=taking(chosen)), cast.target)
        run = cpu_runner(replace(quantise_layers(cast, settings) or cast, passes=(QUANTISE,)))
        return {f"{i} {name}": y for i, feeds in enumerate(runs) for name, y in run(feeds).items()}

    return _ranked(steps, outputs_with, quantisation_noise) or [Group(tuple(steps), math.inf)]


def _ranked(
    nodes: Sequence[str], outputs_with: Callable[[set[str]], Feeds], measure: _Measure
) -> list[Group]:
    def error_of(chosen: Sequence[str]) -> float:
        announce("measuring each node's share of the error", f"{len(chosen)} nodes")
        try:
            return _worst_noise(outputs_with(set(chosen)), exact, measure)
        except (OracleError, BoundError):
            return math.inf

    try:
        exact = outputs_with(set())
    except (OracleError, BoundError):
        return []
    return rank(nodes, error_of)


def _worst_noise(outputs: Feeds, exact: Feeds, measure: _Measure) -> float:
    """Return the worst output's noise by this measure, or for integers the share that differ."""
    worst = 0.0
    for name, want in exact.items():
        if (got := outputs[name]).shape != want.shape:
            return math.inf
        if is_float(want.dtype):
            noise = measure(got, want) if want.size else 0.0
        else:
            noise = np.count_nonzero(got != want) / max(want.size, 1)
        worst = max(worst, float(noise) if np.isfinite(noise) else math.inf)
    return worst
