"""Plan the checks of every profile, and join them into one plan."""

from collections.abc import Sequence
from dataclasses import replace

from trtgraft.core.coverage import Coverage
from trtgraft.core.profile_sets import union
from trtgraft.core.shapes import Profile
from trtgraft.graph.io.load import Model
from trtgraft.validate import held_out
from trtgraft.validate.cases import Case
from trtgraft.validate.inputs.plan import Plan, Planner, Runnable


def plan_profiles(
    model: Model,
    profiles: Sequence[Profile],
    samples: Sequence[Case],
    reference: Runnable | None,
    holds_out: bool,
) -> Plan:
    samples, whole = held_out.marked(samples) if holds_out else samples, union(profiles)
    plans = [Planner(model, p, samples, reference, whole=whole).plan(holds_out) for p in profiles]
    return _joined(plans) if len(plans) > 1 else plans[0]


def _joined(plans: Sequence[Plan]) -> Plan:
    cases, points, coverage = dict[str, Case](), dict[str, dict[int, int]](), Coverage()
    for index, plan in enumerate(plans):
        label, first = f"profile {index}", len(coverage.dimensions)
        for case in plan.cases:
            name = f"{case.name} of {label}" if case.generated and index else case.name
            cases.setdefault(name, case if name == case.name else replace(case, name=name))
            sizes = plan.points.get(case.name, {}).items()
            points.setdefault(name, {}).update((first + number, size) for number, size in sizes)
        own = plan.coverage
        dimensions = (replace(each, name=f"{each.name} in {label}") for each in own.dimensions)
        coverage = Coverage(
            (*coverage.dimensions, *dimensions),
            tuple(dict.fromkeys((*coverage.constraints, *own.constraints))),
            max(coverage.branches_run, own.branches_run),
            tuple(
                b for b in own.branches_unreached if not index or b in coverage.branches_unreached
            ),
            (*coverage.gaps, *(f"in {label}, {gap}" for gap in own.gaps)),
        )
    return Plan([*cases.values()], plans[0].usual, coverage, points)
