"""Judge a program on the CPU, or its engine on the device, against the workload's reference."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import onnx

from trtgraft.compiler.build import Artifact
from trtgraft.compiler.on_cpu import Runner, cpu_runner
from trtgraft.compiler.workload import Workload
from trtgraft.core.arrays import Feeds
from trtgraft.core.carrier import HostCarrier
from trtgraft.core.errors import ConversionError, InputError
from trtgraft.core.interface import OVERFLOW_OUTPUT
from trtgraft.core.precision import judged_as
from trtgraft.core.report import FAILED, OTHER_MODEL, verdict_of
from trtgraft.core.session import Session
from trtgraft.graph.parts.ancestors import computing
from trtgraft.graph.parts.wiring import Wiring
from trtgraft.rewrites.program import Program
from trtgraft.validate.cases import Case
from trtgraft.validate.conversation import Script, play
from trtgraft.validate.oracle import ORT, OracleError, RejectedInputsError
from trtgraft.validate.validator import Judgement
from trtgraft.validate.witness import Witness, through_decisions

_UNFIT = "the model uses its cache's length in a way that --kv-cache does not know; drop that flag"


def reference_warnings(workload: Workload) -> tuple[bool, list[str]]:
    """Say whether the reference runs, and what the user should know about it."""
    try:
        name = workload.validator.reference
    except OracleError as problem:
        if workload.subject:
            cause = f"The model that --reference names cannot be run: {problem}."
            raise InputError(cause, "Name one that ONNX Runtime runs, or use --expected.") from None
        return False, [f"There is no reference for this model: {problem}."]
    if name in (ORT, OTHER_MODEL):
        return True, []
    names = workload.validator.sources
    return True, [f"{ORT} alone cannot run this model, so {' and '.join(names)} stood in."]


def judge_graph(workload: Workload, program: Program) -> Judgement:
    """Check level `graph`: the program, before any cast, at the limits of strict FP32."""

    def run(feeds: Feeds) -> Feeds:
        try:
            return whole(feeds)
        except RejectedInputsError:
            if program.bounds:  # A size that was cut short at its bound may have broken a node.
                cpu_runner(program, computing(program.model, [OVERFLOW_OUTPUT]))(feeds)
            raise

    try:
        whole = cpu_runner(program)
        return _check(workload, "graph", run, "fp32", _cpu_witness(program, tf32=False))
    except RejectedInputsError as problem:
        raise ConversionError(
            f"The rewritten graph rejects inputs that the model takes ({problem}).",
            " ".join(program.input_limits)
            or "This is a fault in trtgraft: please report it with the model.",
        ) from None
    except OracleError as problem:
        return Judgement(warnings=(f"The rewritten graph was not checked: {problem}.",))


def judge_emulation(workload: Workload, program: Program, precision: str) -> Judgement:
    """Estimate an engine's error, by rounding on the CPU as the engine would."""
    tf32 = precision != "fp32"
    try:
        run, witness = cpu_runner(program, tf32=tf32), _cpu_witness(program, tf32)
        return replace(_check(workload, "emulation", run, judged_as(precision), witness), hints=())
    except OracleError as problem:
        return Judgement(warnings=(f"The error of {precision} could not be estimated: {problem}.",))


def judge_engine(
    workload: Workload,
    run: Runner,
    artifact: Artifact,
    precision: str,
    witness: Witness,
    stops_at_failure: bool = False,
    only: Callable[[Case], bool] = lambda case: True,
) -> Judgement:
    """Check level `engine`. Nothing says where the noise of another tool's plan comes from."""
    noise = "seeded" if artifact.takes_rng else "unknown"
    noise = artifact.manifest.random or "seeded" if artifact.manifest else noise
    validator, limit = workload.validator, judged_as(precision)
    retrial = partial(through_decisions, validator, witness, limit)
    return validator.check("engine", run, limit, noise, retrial, stops_at_failure, only)


def showing(program: Program, tensors: Sequence[str]) -> onnx.ModelProto:
    """Return the program's graph with those of the tensors that it has as outputs too."""
    wiring = Wiring(program.model)
    return wiring.showing(sorted({*wiring.data_tensors()}.intersection(tensors)))


def _cpu_witness(program: Program, tf32: bool) -> Witness:
    return lambda tensors: cpu_runner(program, showing(program, tensors), tf32)


def _check(workload: Workload, level: str, run: Runner, limit: str, witness: Witness) -> Judgement:
    retrial = partial(through_decisions, workload.validator, witness, limit)
    judgement = workload.validator.check(level, run, limit, retrial=retrial)

    def play_on_cpu(script: Script) -> list[Feeds]:
        model, carrier = workload.model, HostCarrier(script.state, run)
        interface = (model.inputs, model.outputs, workload.profiles)
        return play(script, Session(script.state, *interface, carrier))

    return with_conversation(workload, judgement, level, play_on_cpu, limit)


def with_conversation(
    workload: Workload,
    judgement: Judgement,
    level: str,
    played: Callable[[Script], Sequence[Feeds]],
    limit: str,
) -> Judgement:
    """Add the checks of a whole conversation, if there is one and no single step has failed."""
    if verdict_of(judgement.checks) == FAILED or not (conversation := workload.conversation):
        return judgement
    outputs, comparer = played(conversation.script), workload.validator.comparer
    checks = tuple(conversation.judge(level, outputs, comparer, limit))
    hints = [_UNFIT] * (level == "graph" and verdict_of(checks) == FAILED)
    return Judgement((*judgement.checks, *checks), judgement.warnings, (*judgement.hints, *hints))
