"""Repair an engine that is wrong, or a graph that TensorRT's builder fails on.

The search finds the place as `diagnose` does, and tries equivalent forms there. If only TF32's
rounding is at fault, it compensates the products that matter. Each try is a recipe, built in a
process of its own.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace

import onnx

from trtgraft.compiler.evaluate import Bench, Evaluation, evaluate
from trtgraft.compiler.workload import Workload
from trtgraft.core.errors import ConversionError, Error
from trtgraft.core.progress import Listener, announce, current_listener, listening
from trtgraft.core.recipe import Recipe, Repair
from trtgraft.core.report import FAILED, PASSED
from trtgraft.diagnose.budget import Budget
from trtgraft.diagnose.inquiry import locate_fault, shrink_unbuildable
from trtgraft.graph.parts.wiring import Wiring
from trtgraft.rewrites.passes import MULTIPLY_OUT
from trtgraft.rewrites.program import Settings
from trtgraft.rewrites.repairs import COMPENSATED, FORMS, apply_repairs
from trtgraft.tuning.compensation import is_rounding, products_to_compensate
from trtgraft.validate.oracle import OracleError

_Proposal = tuple[str, Recipe]  # with its title

_MOST_BUILDS = 80
_MOST_NODES = 12  # A place that is larger than this says too little to try forms there.


def needs_repair(result: Evaluation) -> bool:
    """Is TensorRT at fault? No form mends a refused node, or a graph that is wrong on the CPU."""
    if result.program is None or result.program.blockers:
        return False
    if result.failure:  # A builder that was given too little memory is not at fault.
        is_free = not result.recipe.builder.limits_memory
        return isinstance(result.failure, ConversionError) and result.in_tensorrt and is_free
    return result.level == "engine" and result.verdict == FAILED


def repair(
    workload: Workload, failed: Evaluation, bench: Bench, may_compensate: bool, seconds: float
) -> Evaluation:
    """Return the first evaluation that no longer fails, or else `failed`, with what was tried."""
    with closing(Budget(workload.model.folder, _MOST_BUILDS, seconds)) as budget:
        search = _Search(workload, replace(bench, process=budget, estimates=True), budget)
        best: Evaluation | None = failed
        with suppress(_OutOfTimeError), listening(_until(budget.deadline, current_listener())):
            while best and needs_repair(best):
                best = search.improve(best, may_compensate)
    if best and not needs_repair(best):
        return best
    tried = ", ".join(dict.fromkeys(search.tried)) or "nothing, as no place was found"
    cut_short = "; the search ran out of time or builds" * (not budget.remains())
    # The hints are about precision, which does not help an engine that is miscompiled.
    failed = replace(failed, hints=()) if search.rounding_is_ruled_out else failed
    return failed.warned(f"The engine could not be repaired (tried: {tried}{cut_short}).")


class _OutOfTimeError(Exception):
    """Ends the search between two steps, so that the first failure is still reported."""


def _until(deadline: float, listener: Listener) -> Listener:
    def listen(step: str, detail: str) -> None:
        if time.monotonic() > deadline:
            raise _OutOfTimeError
        listener(step, detail)

    return listen


class _Search:
    def __init__(self, workload: Workload, bench: Bench, budget: Budget) -> None:
        self._workload, self._bench, self._budget = workload, bench, budget
        self.tried: list[str] = []
        self.rounding_is_ruled_out = False

    def improve(self, current: Evaluation, may_compensate: bool) -> Evaluation | None:
        """Return the first try that fails less. There may be several faults, for several rounds."""
        assert current.program
        with suppress(Error, OracleError):  # Looking for the place failed too.
            for title, recipe in self._proposals(current, may_compensate):
                if not self._budget.remains():
                    break
                self.tried.append(title)
                announce(f"trying a repair: {title}")
                result = evaluate(self._workload, recipe, self._bench)
                if _shortfall(result) < _shortfall(current):
                    return result
        return None

    def _proposals(self, current: Evaluation, may_compensate: bool) -> Iterator[_Proposal]:
        workload, program, recipe = self._workload, current.program, current.recipe
        assert program
        if may_compensate and not current.failure and is_rounding(workload, current):
            for products in products_to_compensate(workload, current):
                yield _with_repair(recipe, Repair(COMPENSATED, products))
            return
        self.rounding_is_ruled_out = may_compensate
        if MULTIPLY_OUT in program.passes:  # No repair can name the nodes that it made.
            yield f"no {MULTIPLY_OUT}", replace(recipe, disabled=(*recipe.disabled, MULTIPLY_OUT))
        nodes = self._place(current)
        for form in (form for form in FORMS if may_compensate or form != COMPENSATED):
            mend = Repair(form, tuple(nodes))
            alone = Settings(replace(recipe, repairs=(mend,)), program.target)
            if nodes and apply_repairs(program, alone):  # The form is one for such nodes.
                yield _with_repair(recipe, mend)

    def _place(self, current: Evaluation) -> list[str]:
        """Name the nodes at fault, and all that are like them: one bad kernel serves them all."""
        assert current.program and current.lowered
        given = (self._workload, current, self._bench)
        wiring, suspects = Wiring(current.program.model), set[str]()
        if current.failure and current.artifact is None:
            pieces, kept, _ = shrink_unbuildable(
                *given, current.failure.cause, self._budget.remains
            )
            suspects = {name for index in kept for name in pieces.wiring.nodes[index].output}
        elif not current.failure and (found := locate_fault(*given, self._budget.remains)):
            _, location, source = found
            suspects = {n for index in location.finding.nodes for n in source.nodes[index].output}
        data = {*wiring.data_tensors(), *wiring.outputs}
        nodes = [node for node in wiring.nodes if (suspects & data).intersection(node.output)]
        kinds = {_kind(node, wiring) for node in nodes} if len(nodes) <= _MOST_NODES else set()
        original = {node.name for node in current.lowered.model.graph.node}
        return [n.name for n in wiring.nodes if n.name in original and _kind(n, wiring) in kinds]


def _with_repair(recipe: Recipe, mend: Repair) -> _Proposal:
    earlier = (
        replace(r, nodes=tuple(n for n in r.nodes if n not in mend.nodes)) for r in recipe.repairs
    )
    repairs = (*(r for r in earlier if r.nodes), mend)
    return f"{mend.form} at {_listed(mend.nodes)}", replace(recipe, repairs=repairs)


def _kind(node: onnx.NodeProto, wiring: Wiring) -> object:
    """Products with weights of one shape are alike. Any other node is one of a kind."""
    weights = [name for name in node.input if name and name not in wiring.producer]
    shapes = tuple(wiring.facts[name].shape for name in weights if name in wiring.facts)
    return (
        (node.op_type, shapes)
        if node.op_type in ("MatMul", "Gemm", "Conv") and shapes
        else node.name
    )


def _shortfall(result: Evaluation) -> tuple[bool, bool, int]:
    passed = [o for check in result.checks for o in check.outputs if o.verdict == PASSED]
    return result.failure is not None, result.level not in ("build", "engine"), -len(passed)


def _listed(nodes: Sequence[str]) -> str:
    return repr(nodes[0]) + f" and {len(nodes) - 1} more nodes" * (len(nodes) > 1)
