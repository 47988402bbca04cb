"""`--precision int8` and `fp8`: as many quantised layers as the limits allow.

The scales and the order of the layers come from inputs that are not held out. Every candidate is
judged on all of the cases.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from trtgraft.compiler.evaluate import Bench
from trtgraft.compiler.workload import Workload
from trtgraft.core.precision import CALIBRATORS, Kept, Quantisation, Trial
from trtgraft.core.recipe import Recipe
from trtgraft.core.report import FAILED, PASSED, least_cosine, verdict_of
from trtgraft.graph.protos import all_nodes
from trtgraft.tuning.bisection import Candidate, Group, fewest_moved
from trtgraft.tuning.outcome import Outcome
from trtgraft.tuning.sensitivity import most_sensitive_layers_first
from trtgraft.tuning.trials import Trials

_RETURNED = "it is among the most sensitive, and the limit needs it in FP16"


def search_quantised(workload: Workload, recipe: Recipe, bench: Bench) -> Outcome:
    """Search on the device, or with none on an emulation, of which only the winner is built."""
    return _Search(Trials(workload, recipe, bench), recipe.precision).run()


class _Search:
    def __init__(self, trials: Trials, precision: str) -> None:
        self._trials, self._precision = trials, precision

    def run(self) -> Outcome:
        trials = self._trials
        first = trials.evaluate(Candidate(self._precision))
        if first.level is None or verdict_of(first.at("graph")) == FAILED:
            return Outcome(first)  # No precision mends a graph that is refused or wrong.
        if first.failure and first.recipe.quantisation is None:
            return Outcome(first)  # Nothing could be calibrated.
        best = Candidate(self._precision, first.recipe.choice)
        trials.results[best] = first
        if not self._passes(best) and first.recipe.precision == self._precision:
            best = self._best_calibrated(best)
            best = best if self._passes(best) else self._with_layers_returned(best)
        return Outcome(trials.built(best), tuple(map(self._trial, trials.results)))

    def _passes(self, candidate: Candidate) -> bool:
        return verdict_of(self._trials.checks(candidate)) == PASSED

    def _best_calibrated(self, best: Candidate) -> Candidate:
        """Clip ever more while that helps. It makes INT8's steps finer, but not those of FP8."""
        for calibrator in [*CALIBRATORS][1:] if self._precision == "int8" else ():
            clipped = replace(best, quantisation=Quantisation(calibrator))
            if self._passes(clipped):
                return clipped
            if self._least_snr(clipped) <= self._least_snr(best):
                break
            best = clipped
        return best

    def _least_snr(self, candidate: Candidate) -> float:
        checks = self._trials.checks(candidate, held_out=False)
        figures = (result.snr for check in checks for result in check.outputs)
        return min((snr for snr in figures if snr is not None), default=-math.inf)

    def _with_layers_returned(self, start: Candidate) -> Candidate:
        whole = self._trials.result(start)
        plan, lowered = whole.recipe.quantisation, whole.lowered
        assert plan and lowered
        ops = {node.name: node.op_type for node in all_nodes(lowered.model.graph)}

        def returning(groups: Sequence[Group]) -> Candidate:
            names = [name for group in groups for name in group.nodes]
            scales = tuple(each for each in plan.scales or () if each[0] not in names)
            kept = (*(Kept(name, ops[name], _RETURNED) for name in names), *plan.kept)
            fewer = replace(plan, scales=scales, kept=kept)
            return replace(start, quantisation=fewer, moved=len(names))

        groups = most_sensitive_layers_first(whole, self._trials.worst_case(start).feeds)
        return next(iter(fewest_moved(groups, self._passes, returning)), returning(groups))

    def _trial(self, candidate: Candidate) -> Trial:
        row = self._trials.row(candidate, self._passes(candidate))
        recipe = self._trials.result(candidate).recipe
        if recipe.quantisation and recipe.quantisation.scales:
            row = replace(row, outcome=f"{row.outcome}, by {recipe.quantisation.calibrator}")
        return replace(row, cosine=least_cosine(self._trials.checks(candidate)))
