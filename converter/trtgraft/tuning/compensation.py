"""Choose the products to compensate, where TF32's rounding is all that fails an engine.

The choice is made by emulation on the CPU, which costs no build.
"""

import math
from bisect import bisect_left
from collections.abc import Collection, Iterator
from functools import partial

from trtgraft.compiler.evaluate import Evaluation
from trtgraft.compiler.on_cpu import cpu_runner
from trtgraft.compiler.workload import Workload
from trtgraft.core.arrays import Feeds, is_float
from trtgraft.core.errors import BoundError
from trtgraft.core.progress import announce
from trtgraft.core.report import FAILED
from trtgraft.graph.protos import all_nodes
from trtgraft.rewrites.precision.compensate import BILINEAR
from trtgraft.rewrites.program import Program
from trtgraft.validate.cases import Case
from trtgraft.validate.compare import DEFAULT_RTOL, distance, signal_of
from trtgraft.validate.oracle import OracleError

_GROUPS = 12
_MARGIN = 0.5  # The share of the limit that the emulation may use, since the GPU rounds otherwise.
# Two roundings of one model differ by chance. A miscompiled kernel is off by far more.
_BY_CHANCE = 8


def is_rounding(workload: Workload, failed: Evaluation) -> bool:
    """Does an emulation of TF32 err about as much as the engine does on its worst case?"""
    assert failed.program
    case, error, _ = _worst_case(workload, failed)
    emulated = _error(failed.program, True, case, workload.validator.expected(case))
    return emulated * _BY_CHANCE >= error


def products_to_compensate(workload: Workload, failed: Evaluation) -> Iterator[tuple[str, ...]]:
    """Yield ever more products: the fewest that do in emulation, half of the rest, and then all."""
    program, (case, _, limit) = failed.lowered, _worst_case(workload, failed)
    assert program
    products = [n.name for n in all_nodes(program.model.graph) if n.op_type in BILINEAR]
    error_of = partial(_error, program, case=case, exact=cpu_runner(program)(case.feeds))
    size = math.ceil(len(products) / _GROUPS) or 1
    groups = [products[start : start + size] for start in range(0, len(products), size)]
    errors = {tuple(group): error_of(group) for group in groups}
    ranked = sorted(errors, key=errors.__getitem__, reverse=True)

    def is_enough(count: int) -> bool:
        # One run of the rest together says less, since their errors may cancel by chance.
        return math.hypot(*(errors[group] for group in ranked[count:])) <= limit * _MARGIN

    fewest = bisect_left(range(len(groups)), True, lo=1, key=is_enough)
    done = {node for repair in failed.recipe.repairs for node in repair.nodes}
    for count in sorted({fewest, (fewest + len(groups) + 1) // 2, len(groups)}):
        if not done.issuperset(chosen := tuple(node for group in ranked[:count] for node in group)):
            yield chosen


def _worst_case(workload: Workload, failed: Evaluation) -> tuple[Case, float, float]:
    """Return the case, with its error and its limit as shares of the signal. A flip counts as 1."""
    failures = [(c.case, o) for c in failed.at("engine") for o in c.outputs if o.verdict == FAILED]
    name, worst = max(failures, key=lambda failure: failure[1].relative_error or 1.0)
    # The result's own limit may be widened for the rounding that a repair is to remove.
    tolerance = workload.validator.comparer.tolerance(worst.output, "tf32")
    limit = tolerance.limit(worst.signal) / worst.signal if worst.signal else DEFAULT_RTOL["tf32"]
    # A step of a conversation is not one of the cases.
    case = next((case for case in workload.cases if case.name == name), workload.plan.usual)
    return case, min((worst.max_error or math.inf) / (worst.signal or 1.0), 1.0), limit


def _error(program: Program, tf32: bool | Collection[str], case: Case, exact: Feeds) -> float:
    """Return the worst error over the signal, with these products in TF32. A flip counts as 1."""
    announce("measuring each product's share of the error")
    try:
        outputs = cpu_runner(program, tf32=tf32)(case.feeds)
    except (OracleError, BoundError):
        return 1.0
    errors = [0.0]
    for name, want in exact.items():
        if outputs[name].shape != want.shape or not is_float(want.dtype):
            errors.append(float(outputs[name].shape != want.shape or (outputs[name] != want).any()))
        else:
            errors.append(distance(outputs[name], want) / (signal_of(want) or 1.0))
    return max(errors)
