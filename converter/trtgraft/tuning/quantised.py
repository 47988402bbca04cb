"""`--precision int8` and `fp8`: as many quantised layers as the limits allow.

The scales and the order of the layers come from inputs that are not held out. Every candidate is
judged on all of the cases.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace

from trtgraft.compiler.evaluate import Bench, Evaluation
from trtgraft.compiler.workload import Workload
from trtgraft.core.precision import CALIBRATORS, Kept, Quantisation, Trial
from trtgraft.core.recipe import Recipe
from trtgraft.core.report import FAILED, PASSED, Check, least_cosine, verdict_of
from trtgraft.graph.protos import all_nodes
from trtgraft.tuning.bisection import Candidate, Group, fewest_moved
from trtgraft.tuning.candidates import Candidates
from trtgraft.tuning.outcome import Outcome
from trtgraft.tuning.sensitivity import most_sensitive_steps_first
from trtgraft.validate.cases import feeds_of

_CASES_TO_RANK_ON = 4
_RETURNED = "it is among the most sensitive, and the limit needs it in FP16"


def search_quantised(workload: Workload, recipe: Recipe, bench: Bench) -> Outcome:
    """Search on the device, or with none on an emulation, of which only the winner is built."""
    return _Search(Candidates(workload, recipe, bench), recipe.precision).run()


class _Search:
    def __init__(self, candidates: Candidates, precision: str) -> None:
        self._candidates, self._precision = candidates, precision

    def run(self) -> Outcome:
        candidates = self._candidates
        first = candidates.evaluate(Candidate(self._precision))
        if first.level is None or verdict_of(first.at("graph")) == FAILED:
            return Outcome(first)  # No precision mends a graph that is refused or wrong.
        if first.failure and first.recipe.quantisation is None:
            return Outcome(first)  # Nothing could be calibrated.
        best = Candidate(self._precision, first.recipe.choice)
        candidates.results[best] = first
        if not self._passes(best) and first.recipe.precision == self._precision:
            best = self._best_calibrated(best)
            best = best if self._passes(best) else self._with_layers_returned(best)
        # A completed recipe no longer tells what was asked for, so its build would not warn.
        program = candidates.result(best).program
        built = candidates.built(best).warned(*program.warnings if program else ())
        return Outcome(built, tuple(map(self._trial, candidates.results)))

    def _passes(self, candidate: Candidate) -> bool:
        return verdict_of(self._candidates.checks(candidate)) == PASSED

    def _best_calibrated(self, best: Candidate) -> Candidate:
        """Clip ever more while that helps. It makes INT8's steps finer, but not those of FP8."""
        for calibrator in [*CALIBRATORS][1:] if self._precision == "int8" else ():
            clipped = replace(best, quantisation=Quantisation(calibrator))
            if self._passes(clipped):
                return clipped
            if self._worst_noise(clipped) >= self._worst_noise(best):
                break
            best = clipped
        return best

    def _worst_noise(self, candidate: Candidate) -> float:
        return max(
            map(_noise_of, self._candidates.checks(candidate, held_out=False)), default=math.inf
        )

    def _with_layers_returned(self, start: Candidate) -> Candidate:
        whole = self._candidates.result(start)
        steps = _Steps(whole)

        def returning(groups: Sequence[Group]) -> Candidate:
            plan = steps.without([step for group in groups for step in group.nodes])
            moved = len({steps.layer_of[step] for group in groups for step in group.nodes})
            return replace(start, quantisation=plan, moved=moved)

        runs = feeds_of(self._candidates.worst_first(start, _noise_of)[:_CASES_TO_RANK_ON])
        groups = most_sensitive_steps_first(whole, [*steps.layer_of], steps.only, runs)
        return next(iter(fewest_moved(groups, self._passes, returning)), returning(groups))

    def _trial(self, candidate: Candidate) -> Trial:
        row = self._candidates.row(candidate, self._passes(candidate))
        recipe = self._candidates.result(candidate).recipe
        if recipe.quantisation and recipe.quantisation.layers:
            row = replace(row, outcome=f"{row.outcome}, by {recipe.quantisation.calibrator}")
        return replace(row, cosine=least_cosine(self._candidates.checks(candidate)))


def _noise_of(check: Check) -> float:
    """Return the worst output's noise over its signal, in dB."""
    return max((-result.snr for result in check.outputs if result.snr is not None), default=0.0)


class _Steps:
    """What a search may undo: each layer's quantisation and, apart from that, its weights'.

    Outliers are mostly in a layer's input. TensorRT multiplies FP16 by INT8 weights without
    widening them in the plan, so such a product can return to FP16 and stay small.
    """

    def __init__(self, whole: Evaluation) -> None:
        assert whole.lowered and whole.recipe.quantisation
        self._plan = whole.recipe.quantisation
        self._ops = {node.name: node.op_type for node in all_nodes(whole.lowered.model.graph)}
        self.scales = dict(self._plan.scales or ())
        is_int8 = whole.recipe.precision == "int8"
        products = [name for name in self.scales if is_int8 and self._ops[name] != "Conv"]
        self._weights = {n: f"weights of {n}" for n in (*products, *self._plan.weights_only)}
        self._wholes = {name: f"all of {name}" for name in self.scales}
        self.layer_of = {s: n for each in (self._wholes, self._weights) for n, s in each.items()}

    def only(self, steps: Collection[str]) -> Quantisation:
        scales = {name: s for name, s in self.scales.items() if self._wholes[name] in steps}
        stored = (name for name, step in self._weights.items() if step in steps)
        weights_only = tuple(name for name in stored if name not in scales)
        return replace(self._plan, scales=tuple(scales.items()), weights_only=weights_only)

    def without(self, steps: Sequence[str]) -> Quantisation:
        """A layer cannot stay quantised once its weights are not."""
        touched = dict.fromkeys(self.layer_of[step] for step in steps)
        plan = self.only(self.layer_of.keys() - {*steps, *map(self._wholes.get, touched)})
        returned = (Kept(n, self._ops[n], _RETURNED) for n in touched if n not in plan.weights_only)
        return replace(plan, kept=(*returned, *plan.kept))
