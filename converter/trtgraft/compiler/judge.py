"""Judge a program on the CPU, or its engine on the device, against the workload's reference."""

from dataclasses import replace

from trtgraft.compiler.build import Artifact
from trtgraft.compiler.on_cpu import Runner, cpu_runner
from trtgraft.compiler.workload import Workload
from trtgraft.core.arrays import Feeds
from trtgraft.core.errors import ConversionError
from trtgraft.core.interface import OVERFLOW_OUTPUT
from trtgraft.core.precision import judged_as
from trtgraft.graph.parts.ancestors import computing
from trtgraft.rewrites.program import Program
from trtgraft.validate.oracle import ORT, OracleError, RejectedInputsError
from trtgraft.validate.reference import OTHER_MODEL
from trtgraft.validate.validator import Judgement


def reference_warnings(workload: Workload) -> tuple[bool, list[str]]:
    """Say whether the reference runs, and what the user should know about it."""
    try:
        name = workload.validator.reference
    except OracleError as problem:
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
        return workload.validator.check("graph", run, "fp32")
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
    try:
        run = cpu_runner(program, tf32=precision != "fp32")
        return replace(workload.validator.check("emulation", run, judged_as(precision)), hints=())
    except OracleError as problem:
        return Judgement(warnings=(f"The error of {precision} could not be estimated: {problem}.",))


def judge_engine(workload: Workload, run: Runner, artifact: Artifact, precision: str) -> Judgement:
    """Check level `engine`. Nothing says where the noise of another tool's plan comes from."""
    noise = "seeded" if artifact.takes_rng else "unknown"
    noise = artifact.manifest.random or "seeded" if artifact.manifest else noise
    return workload.validator.check("engine", run, judged_as(precision), noise)
