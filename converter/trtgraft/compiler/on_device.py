"""Judge an engine on the device: in each of its profiles, and with each kind of its kernels."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

import numpy as np

from trtgraft.compiler.build import Artifact
from trtgraft.compiler.device import PROFILE_WISH
from trtgraft.compiler.judge import judge_engine
from trtgraft.compiler.on_cpu import Runner
from trtgraft.compiler.workload import Workload
from trtgraft.core.profile import extents_of
from trtgraft.core.profile_sets import serves
from trtgraft.core.report import FAILED, INCONCLUSIVE, PASSED, Comparison, verdict_of
from trtgraft.core.shapes import Profile
from trtgraft.core.target import Kernels
from trtgraft.validate.cases import Case
from trtgraft.validate.validator import Judgement

# Loads the engine or, given tensors, a witness that shows them.
Loader = Callable[[Kernels, tuple[str, ...] | None], Runner]


def judge_on_device(
    workload: Workload,
    artifact: Artifact,
    precision: str,
    load: Loader,
    specialises: bool,
    stops_at_failure: bool,
) -> Judgement:
    """Judge the kernels that first run on each shape, and then those that later replace them."""
    profiles = dict(enumerate(artifact.profiles or [workload.profile or {}]))

    def judged_with(kernels: Kernels, chosen: dict[int, Profile]) -> Judgement:
        loaded, whole = cache(partial(load, kernels)), Judgement()

        def runner(index: int, tensors: tuple[str, ...] | None) -> Runner:
            run, wish = loaded(tensors), {PROFILE_WISH: np.array(index)}
            return (lambda feeds: run(feeds | wish)) if len(profiles) > 1 else run

        for index, profile in chosen.items():
            only = partial(_is_in, profile if len(profiles) > 1 else {})
            given = (runner(index, None), artifact, precision, partial(runner, index))
            part = judge_engine(workload, *given, stops_at_failure, only)
            checks = (*whole.checks, *(replace(check, profile=index) for check in part.checks))
            unrun = [f"No input was checked in profile {index}."] * (
                not part.checks and len(profiles) > 1
            )
            whole = Judgement(
                checks, (*whole.warnings, *part.warnings, *unrun), whole.hints or part.hints
            )
            if stops_at_failure and verdict_of(checks) == FAILED:
                break
        return whole

    first = judged_with("first", profiles)
    dynamic = {i: p for i, p in profiles.items() if any(s.min != s.max for s in p.values())}
    if not (specialises and dynamic) or verdict_of(first.checks) == FAILED:
        return first
    return worse_of(first, judged_with("specialised", dynamic))


def _is_in(profile: Profile, case: Case) -> bool:
    return not profile or serves(profile, extents_of(case.feeds, profile))


def worse_of(first: Judgement, specialised: Judgement) -> Judgement:
    """Join the judgements of an engine's two kinds of kernels, by each output's worse result."""

    def badness(result: Comparison) -> tuple[int, float]:
        return (PASSED, INCONCLUSIVE, FAILED).index(result.verdict), result.relative_error or 0.0

    def worse(early: Comparison, late: Comparison) -> Comparison:
        note = "; ".join(filter(None, (late.note, "only with the specialised kernels")))
        late = replace(late, note=note) if badness(late)[0] > badness(early)[0] else late
        return max(early, late, key=badness)

    later, checks = {(c.case, repr(c.shapes), c.profile): c for c in specialised.checks}, []
    for check in first.checks:
        if other := later.get((check.case, repr(check.shapes), check.profile)):
            outputs = tuple(map(worse, check.outputs, other.outputs))
            is_excused = check.through_decisions or other.through_decisions
            check = replace(check, outputs=outputs, through_decisions=is_excused)
        checks.append(replace(check, kernels=("first", "specialised")[: 1 + bool(other)]))
    return Judgement(
        tuple(checks), first.warnings + specialised.warnings, first.hints or specialised.hints
    )
