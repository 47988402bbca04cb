"""`evaluate`: compile, build, check and time one recipe. Every command and search uses it."""

import secrets
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import onnx

from trtgraft.compiler import build, compile, judge
from trtgraft.compiler.build import Artifact
from trtgraft.compiler.device import Device
from trtgraft.compiler.on_cpu import Runner, is_cast
from trtgraft.compiler.on_device import judge_on_device
from trtgraft.compiler.toolchain import Toolchain
from trtgraft.compiler.workload import Workload
from trtgraft.core.build_options import DEFAULT_BUILD
from trtgraft.core.coverage import Coverage
from trtgraft.core.errors import ConversionError, Error, MachineError
from trtgraft.core.precision import judged_as
from trtgraft.core.process import Process
from trtgraft.core.recipe import Recipe
from trtgraft.core.report import FAILED, PASSED, Check, Decision, Latency, verdict_of
from trtgraft.core.target import RTX, Kernels
from trtgraft.engine.parser import NO_SUCH_OPERATOR
from trtgraft.graph.io.digest import graph_digest
from trtgraft.rewrites.passes import PRECISION, REFINE
from trtgraft.rewrites.program import Program
from trtgraft.validate.validator import Judgement
from trtgraft.validate.validity import invalidity

_LATE_PASSES = {step.name for step in (*REFINE, *PRECISION)}


@dataclass(frozen=True)
class Bench:
    """Where recipes are evaluated, and how far. Copies share what has already been worked out."""

    toolchain: Toolchain
    device: Device | None = None  # With none, engines are built but not run.
    process: Process = field(default_factory=Process)  # Where TensorRT parses, builds and runs.
    parses: bool = True
    builds: bool = True
    validates: bool = True
    estimates: bool = False  # With no device, emulate even a graph that has no half precision.
    times: bool = False
    keeps_going: bool = False  # Build even a graph that failed its check.
    stops_at_failure: bool = (
        False  # Check an engine only until a case fails, to try another sooner.
    )
    on_program: Callable[[Program], None] = lambda program: None  # Called before a parse.
    memo: dict[Any, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Evaluation:
    """What came of one recipe. If there is a `failure`, the rest is what was reached before it."""

    recipe: Recipe  # Completed with what was measured.
    lowered: Program | None = None  # The program before the phase `precision`.
    program: Program | None = None
    artifact: Artifact | None = None
    level: str | None = None  # The furthest level that was checked.
    checks: tuple[Check, ...] = ()
    latency: Latency | None = None
    warnings: tuple[str, ...] = ()
    hints: tuple[str, ...] = ()
    failure: Error | None = None
    in_tensorrt: bool = False  # The program was complete, and had been handed to TensorRT.
    coverage: Coverage | None = None

    def at(self, level: str) -> list[Check]:
        return [check for check in self.checks if check.level == level]

    @property
    def verdict(self) -> str:
        """With no engine run, the emulation counts too: what it shows wrong is not passed."""
        if self.level == "engine":
            return verdict_of(self.at("engine"))
        return verdict_of([*self.at("graph"), *self.at("emulation")])

    @property
    def has_passed(self) -> bool:
        return not self.failure and self.verdict == PASSED

    def warned(self, *warnings: str) -> "Evaluation":
        return replace(self, warnings=(*self.warnings, *warnings))

    def judged(self, judgement: Judgement) -> "Evaluation":
        checks, hints = (*self.checks, *judgement.checks), (*self.hints, *judgement.hints)
        return replace(self.warned(*judgement.warnings), checks=checks, hints=hints)


def evaluate(
    workload: Workload, recipe: Recipe, bench: Bench, artifact: Artifact | None = None
) -> Evaluation:
    """Take a recipe as far as the bench allows. Give `artifact` if its engine is already built."""
    result = Evaluation(recipe, artifact=artifact)
    try:
        for step in _steps(workload, result, bench):
            result = step
    except ConversionError as failure:
        invalid = _once(bench, workload, _invalidity, workload, result.program)
        return replace(result, failure=invalid or failure)
    except Error as failure:
        return replace(result, failure=failure)
    return result


def _invalidity(workload: Workload, program: Program | None) -> Error | None:
    blockers = program.blockers if program else []
    if blockers and all(d.rule != "parser" for d in blockers):
        return None  # A rule has given its own reason.
    refused = [d.node for d in blockers if d.rule == "parser" and NO_SUCH_OPERATOR not in d.why]
    feeds = workload.usual_feeds if refused and workload.profile is not None else None
    return invalidity(workload.model, feeds, refused)


def _steps(workload: Workload, result: Evaluation, bench: Bench) -> Iterator[Evaluation]:
    """Yield the evaluation after each step, so that a failure keeps what came before it."""
    if not (result.artifact and bench.device):
        yield (result := _lowered(workload, result, bench))
        _stop_at_blockers(result)
    compares, warnings = judge.reference_warnings(workload) if bench.validates else (False, [])
    coverage = workload.plan.coverage if compares else None
    result = replace(result.warned(*warnings), coverage=coverage)
    if program := result.program:
        if compares:
            judged = _once(bench, program, compile.as_judged, workload, program, result.recipe)
            result = result.judged(_once(bench, judged, judge.judge_graph, workload, judged))
        yield (result := replace(result, level="graph" if bench.validates else None))
        if result.verdict == FAILED and not bench.keeps_going:
            return
        yield (result := _in_precision(workload, result, bench))
        if result.artifact:
            _check_same_graph(result)
        elif bench.builds:
            yield (result := replace(result, in_tensorrt=True))
            yield (result := _built(workload, result, bench))
        if result.verdict == FAILED:
            return
    if bench.validates:
        yield (result := _covered(workload, _checked(workload, result, bench, compares)))
    if bench.times:
        yield timed(workload, result, bench)


def _once(bench: Bench, key: Any, function: Callable[..., Any], *arguments: Any) -> Any:
    if (function, key) not in bench.memo:
        bench.memo[function, key] = function(*arguments)
    return bench.memo[function, key]


def _lowered(workload: Workload, result: Evaluation, bench: Bench) -> Evaluation:
    """Lower and refine. Recipes that differ only in precision share one lowered graph."""

    def key(recipe: Recipe) -> tuple[Workload, str]:
        early = tuple(name for name in recipe.enabled if name not in _LATE_PASSES)
        bare = replace(recipe, precision="", keep_fp32=(), half_io=False, choice=None, repairs=())
        bare = replace(bare, quantisation=None)
        return workload, repr(
            replace(bare, enabled=early, fixed_shapes=(), judged_as=None, builder=DEFAULT_BUILD)
        )

    recipe = compile.normalised(workload, result.recipe)
    program = _once(bench, key(recipe), _lower_and_parse, workload, recipe, bench)
    recipe = replace(recipe, recorded_bounds=program.bounds)
    bench.memo[_lower_and_parse, key(recipe)] = program
    if not program.blockers:
        program = _once(bench, (program, recipe.enabled), compile.refine, program, recipe)
    return replace(result, recipe=recipe, lowered=program, program=program)


def _lower_and_parse(workload: Workload, recipe: Recipe, bench: Bench) -> Program:
    program = compile.lower(workload, recipe, bench.toolchain)
    bench.on_program(program)
    if not bench.parses:
        return program
    try:
        return bench.process.call(build.parse, workload, program, recipe, bench.toolchain)
    except ConversionError as crash:
        blocker = Decision("the graph", "", "parser", "refused", crash.cause, crash.remedy)
        return replace(program, decisions=(*program.decisions, blocker))


def _stop_at_blockers(result: Evaluation) -> None:
    assert result.program
    if blockers := result.program.blockers:
        lines = "".join(f"\n  {d.op} {d.node!r}: {d.account}" for d in blockers)
        way_out = "`--fallback onnxruntime` runs such nodes on the CPU, if ONNX Runtime has them."
        cause = f"Cannot convert {len(blockers)} of the nodes:{lines}\n"
        raise ConversionError(cause, "" if result.recipe.fallback else way_out)


def _in_precision(workload: Workload, result: Evaluation, bench: Bench) -> Evaluation:
    def refused_in(program: Program) -> list[str]:
        bench.on_program(program)
        given = (workload, program, result.recipe, bench.toolchain)
        return (
            [d.node for d in bench.process.call(build.blockers_of, *given)] if bench.parses else []
        )

    assert result.program
    program, recipe = compile.set_precision(workload, result.program, result.recipe, refused_in)
    bench.on_program(program)
    return replace(result, program=program, recipe=recipe)


def _check_same_graph(result: Evaluation) -> None:
    """With no device, the graph speaks for an engine only if it is the one that was built."""
    assert result.program and result.artifact and result.artifact.manifest
    program, manifest = result.program, result.artifact.manifest
    digest = manifest.graph_sha256 and graph_digest(program.model, program.source.folder)
    if (digest, program.bounds) != (manifest.graph_sha256, manifest.bounds):
        raise MachineError(
            "The engine's recipe no longer gives the graph that was built, so nothing can be shown "
            "of the engine without running it. trtgraft, onnx or the --plugins have changed.",
            "Validate it on a GPU, or convert again.",
        )


def _built(workload: Workload, result: Evaluation, bench: Bench) -> Evaluation:
    assert result.program
    plan = workload.model.folder / f"{secrets.token_hex(4)}.engine"
    given = (workload, result.program, result.recipe, bench.toolchain, plan)
    artifact, warnings = bench.process.call(build.build, *given)
    return replace(result.warned(*warnings), artifact=artifact)


def _checked(workload: Workload, result: Evaluation, bench: Bench, compares: bool) -> Evaluation:
    artifact, program, precision = result.artifact, result.program, result.recipe.limit
    if artifact and bench.device:
        if compares:
            result = result.judged(_engine_judgement(workload, result, bench))
        else:
            loaded(artifact, bench)
        return replace(result, level="engine")
    if compares and program and (bench.estimates or is_cast(program) or result.recipe.repairs):
        result = result.judged(judge.judge_emulation(workload, program, precision))
    return replace(result, level="build" if artifact else "graph")


def _covered(workload: Workload, result: Evaluation) -> Evaluation:
    """Count only the cases that were compared. One that passes a bound is skipped."""
    if not (compared := {check.case for check in result.at("engine") or result.at("graph")}):
        return result
    coverage = workload.plan.covered_by(compared)
    if result.verdict == FAILED:  # The rest may have been left out for that reason alone.
        return replace(result, coverage=replace(coverage, gaps=workload.plan.coverage.gaps))
    if conversation := workload.conversation:
        coverage = replace(coverage, conversation=str(conversation.script))
    return replace(result, coverage=coverage)


def _engine_judgement(workload: Workload, result: Evaluation, bench: Bench) -> Judgement:
    artifact, precision = result.artifact, result.recipe.limit
    assert artifact

    @cache
    def witness_for(tensors: tuple[str, ...]) -> Artifact | None:
        own = result
        if own.program is None:  # The engine came from elsewhere, and any witness is sound.
            own = _in_precision(workload, _lowered(workload, own, bench), bench)
        assert own.program
        witness = _variant(workload, own, bench, judge.showing(own.program, tensors))
        return witness and replace(witness, kernels_of=artifact.plan)

    def load(kernels: Kernels, tensors: tuple[str, ...] | None) -> Runner:
        return loaded(artifact if tensors is None else witness_for(tensors), bench, kernels)

    specialises = bench.toolchain.target.flavour == RTX
    steps = judge_on_device(
        workload, artifact, precision, load, specialises, bench.stops_at_failure
    )
    assert bench.device
    played = partial(bench.process.call, bench.device.converse, artifact, bench.toolchain)
    return judge.with_conversation(workload, steps, "engine", played, judged_as(precision))


def timed(workload: Workload, result: Evaluation, bench: Bench) -> Evaluation:
    """Add the engine's latency to an evaluation that lacks it."""
    if result.latency or not (bench.device and result.artifact):
        return result
    given = (result.artifact, bench.toolchain, workload.usual_feeds)
    try:
        return replace(result, latency=bench.process.call(bench.device.time, *given))
    except Error as problem:
        return result.warned(f"The engine was not timed: {problem}")


def engine_runner(
    workload: Workload, result: Evaluation, bench: Bench, model: onnx.ModelProto
) -> Runner:
    """Load the engine of `model`: the evaluation's own graph, or a form of it with more outputs."""
    is_own = result.program and model is result.program.model
    return loaded(result.artifact if is_own else _variant(workload, result, bench, model), bench)


def _variant(
    workload: Workload, result: Evaluation, bench: Bench, model: onnx.ModelProto
) -> Artifact | None:
    assert result.program
    variant = replace(result, program=replace(result.program, model=model))
    return _built(workload, variant, bench).artifact


def loaded(artifact: Artifact | None, bench: Bench, kernels: Kernels = "first") -> Runner:
    assert bench.device
    return bench.process.hold(bench.device.load, artifact, bench.toolchain, kernels)
