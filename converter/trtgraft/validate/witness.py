"""Judge through decisions: pass an output that differs only because a near-tie went another way.

A witness is a form of the runner that also outputs the operands of the model's decisions. The
reference runs again, and takes each decision on the witness's operands. A case passes if

- each of those operands is within its limit of the reference's own value at that point, and
- the outputs of the runner itself, not the witness's, match that run of the reference.

So the witness only proposes. What is shown is that the outputs that ship are the model's own, for
operands that differ by no more than rounding may.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import numpy as np
import onnx

from trtgraft.core.arrays import Feeds
from trtgraft.core.errors import Error, first_line
from trtgraft.core.output_limits import Tolerances
from trtgraft.core.precision import QUANTISED
from trtgraft.core.progress import announce
from trtgraft.core.report import PASSED, Comparison
from trtgraft.core.spool import Spooled
from trtgraft.graph.analysis.foreign_types import with_foreign_types
from trtgraft.graph.io.load import Model
from trtgraft.graph.parts.wiring import Wiring
from trtgraft.validate.cases import Case
from trtgraft.validate.decisions import deciding_on_fed, decision_operands
from trtgraft.validate.oracle import Oracle, OracleError
from trtgraft.validate.reference_graph import repaired
from trtgraft.validate.validator import Validator

# Starts a runner that outputs as many of these tensors as it can.
Witness = Callable[[tuple[str, ...]], Callable[[Feeds], Feeds]]

_MOST_TRIES = 3


def through_decisions(
    validator: Validator, witness: Witness, precision: str, doubts: Mapping[Case, Spooled]
) -> dict[Case, list[Comparison]]:
    """Return the results of each doubted case that passes, given the witness's decisions."""
    model = validator.model
    if all(upstream.approximates for upstream in validator.comparer.upstream.values()):
        precision = QUANTISED  # The retrial sees only the float reference, so it cannot tell.
    typed = with_foreign_types(model.proto, partial(_run_once, model, doubts))
    operands = decision_operands(wiring := Wiring(typed or model.proto))
    if not operands:
        return {}
    announce("judging through the model's decisions")
    try:
        graph, inputs = deciding_on_fed(wiring, operands, model.folder)
        retrial = _Retrial(replace(model, proto=graph), inputs, precision)
        passed = retrial.run(doubts, witness(tuple(inputs)), validator)
    except (Error, OracleError) as problem:
        validator.warnings.append(
            f"The model's decisions were not examined: {first_line(problem)}."
        )
        return {}
    note = f"given the same decisions at {_listed([wiring.nodes[index] for index in operands])}"
    return {
        case: [replace(result, note=result.note or note) for result in results]
        for case, results in passed.items()
    }


def _run_once(model: Model, cases: Iterable[Case], part: onnx.ModelProto) -> list[Feeds]:
    with suppress(OracleError):
        oracle = Oracle(repaired(part, model.folder), model.folder)
        return [oracle.run(case.feeds) for case in islice(cases, 1)]
    return []


@dataclass(frozen=True)
class _Retrial:
    model: Model  # The reference, whose decisions read `inputs`.
    inputs: dict[str, str]  # by operand
    precision: str

    def run(
        self, doubts: Mapping[Case, Spooled], witness: Callable[[Feeds], Feeds], first: Validator
    ) -> dict[Case, list[Comparison]]:
        shown = {case: self._testimony(witness, case) for case in doubts}
        pending = dict.fromkeys(doubts, frozenset[str]())
        passed: dict[Case, list[Comparison]] = {}
        for _ in range(_MOST_TRIES):
            fed = {c: self._fed(c, shown[c], left_out) for c, left_out in pending.items()}
            validator = Validator(self.model, [*fed.values()], Tolerances())
            for case, again in fed.items():
                left_out, own = pending.pop(case), validator.expected(again)
                expected = first.expected(case)
                if all(np.array_equal(own[name], want) for name, want in expected.items()):
                    continue  # No decision went another way, so the first verdict stands.
                judge = partial(validator.comparer.compare, again, precision=self.precision)
                operands = {n: value for n, value in shown[case]().items() if n not in left_out}
                judged = (result for n in operands for result in judge(operands, {n: own[n]}))
                if stray := next((each for each in judged if each.verdict != PASSED), None):
                    announce(f"excusing no flip at {stray.output!r}: {_shortfall(stray)}")
                    # A rewrite may have given the name another meaning. To feed less is sound.
                    pending[case] = left_out | {stray.output}
                    continue
                # All outputs must match this one run. Some from it and some from another would
                # prove nothing.
                results = judge(doubts[case](), {n: own[n] for n in expected})
                passed |= {case: results} if _all_pass(results) else {}
            if not pending:
                break
        return passed

    def _testimony(self, witness: Callable[[Feeds], Feeds], case: Case) -> Spooled:
        values = witness(case.feeds)
        return Spooled({n: values[n] for n in self.inputs if n in values}, self.model.folder)

    def _fed(self, case: Case, shown: Spooled, left_out: frozenset[str]) -> Case:
        def feeds() -> Feeds:
            values = {name: value for name, value in shown().items() if name not in left_out}
            return case.feeds | {new: np.ravel(values.get(n, ())) for n, new in self.inputs.items()}

        return Case(case.name, feeds, generated=True)


def _all_pass(results: Sequence[Comparison]) -> bool:
    return all(result.verdict == PASSED for result in results)


def _shortfall(result: Comparison) -> str:
    if result.max_error is None or result.limit is None:
        return result.note
    return f"its error is {result.max_error:.1e}, and its limit {result.limit:.1e}"


def _listed(nodes: Sequence[onnx.NodeProto]) -> str:
    first, more = nodes[0], len(nodes) - 1
    return f"{first.op_type} {first.name!r}" + f" and {more} more nodes" * bool(more)
