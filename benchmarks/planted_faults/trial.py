"""Judge one model's faults as the product judges any engine: `evaluate`, at level `engine`.

The validator is given the clean model and never sees the selector. The faults go in where the graph
is handed to TensorRT, as a miscompilation would, so the engine and its witness both have them.
"""

import json
import random
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from benchmarks.planted_faults.draw import draw_faults
from benchmarks.planted_faults.effect import COUNTED_SHARE, Effect, effects
from benchmarks.planted_faults.planting import NO_FAULT, SELECTOR, Fault, planted, selecting
from trtgraft.commands.request import open_model, read_request
from trtgraft.compiler import build
from trtgraft.compiler.build import Artifact
from trtgraft.compiler.device import Device
from trtgraft.compiler.evaluate import Bench, Evaluation, evaluate
from trtgraft.compiler.on_cpu import Runner, cpu_runner
from trtgraft.compiler.toolchain import Toolchain, start_for_building, toolchain_for
from trtgraft.compiler.workload import Workload
from trtgraft.core.options import Options
from trtgraft.core.process import Process
from trtgraft.core.report import INCONCLUSIVE, PASSED, Report
from trtgraft.core.target import Kernels
from trtgraft.rewrites.program import Program

PLAIN, IDLE = "plain engine", "no fault selected"
ERROR, NOT_JUDGED, TOO_SMALL = "error", "not judged", "too small"

Row = dict[str, Any]


@dataclass(frozen=True)
class Trial:
    """One process's work: a share of a model's faults or, with no `counts`, its plain engine."""

    export: Path
    counts: Mapping[str, int]
    share: int = 0
    shares: int = 1
    seed: int = 0
    emulates: bool = False
    builds: bool = True


class FaultyBuilder(Process):
    """Plants the faults in each graph that is built, and builds each graph only once."""

    def __init__(self, faults: Sequence[Fault], builds: bool) -> None:
        self._faults, self._builds = faults, builds
        self._built: dict[tuple[str, ...], tuple[Artifact, list[str]]] = {}
        self.programs: dict[Path, Program] = {}  # by plan

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        if function is not build.build:
            return function(*arguments)
        outputs = tuple(info.name for info in arguments[1].model.graph.output)
        if outputs not in self._built:
            self._built[outputs] = self._build(*arguments)
        return self._built[outputs]

    def _build(
        self, workload: Workload, program: Program, *rest: Any
    ) -> tuple[Artifact, list[str]]:
        if self._faults:
            program = replace(program, model=planted(program.model, self._faults))
        self.programs[plan := rest[-1]] = program
        if not self._builds:
            return Artifact(plan, None, takes_rng=True), []
        artifact, warnings = build.build(workload, program, *rest)
        assert artifact.manifest
        inputs = (*artifact.manifest.inputs, *[SELECTOR] * bool(self._faults))
        return replace(artifact, manifest=replace(artifact.manifest, inputs=inputs)), warnings


class SelectingDevice(Device):
    """Feeds the selector, and keeps its engines loaded. Given `programs`, the CPU emulates them."""

    def __init__(self, programs: Mapping[Path, Program] | None) -> None:
        self.fault = NO_FAULT
        self._programs = programs
        self._runners: dict[tuple[Path, str], Runner] = {}

    def load(self, artifact: Artifact, toolchain: Toolchain, kernels: Kernels) -> Runner:
        key = artifact.plan, kernels if self._programs is None else "emulated"
        if key not in self._runners and self._programs is None:
            self._runners[key] = super().load(artifact, toolchain, kernels)
        elif key not in self._runners:
            self._runners[key] = cpu_runner(self._programs[artifact.plan], tf32=True)
        return lambda feeds: self._runners[key](feeds | selecting(self.fault))


def write_rows(trial: Trial, folder: Path, log: Path) -> None:
    start = time.monotonic()
    for row in rows_of(trial, folder):
        with log.open("a") as file:
            print(json.dumps(row | {"at": round(time.monotonic() - start, 1)}), file=file)


def rows_of(trial: Trial, folder: Path) -> Iterator[Row]:
    """Yield a row for each fault as it is drawn, and another as it is judged."""
    options = Options.parse({"inputs": trial.export / "samples"})
    model = open_model(trial.export / "model.onnx", folder)
    workload, recipe = read_request(model, options, Report("convert", trial.export.name))
    bench = Bench(toolchain_for(start_for_building(options.tensorrt), model, recipe))
    compiled = _checked(evaluate(workload, recipe, replace(bench, validates=False, builds=False)))
    counted: dict[str, Fault] = {}
    for fault, effect in _drawn(trial, workload, compiled):
        verdict = NOT_JUDGED if effect.shift >= COUNTED_SHARE else TOO_SMALL
        counted |= {str(fault): fault} if verdict == NOT_JUDGED else {}
        yield {"name": str(fault), "kind": fault.kind, "verdict": verdict} | asdict(effect)
    if trial.counts and not counted:
        return
    builder = FaultyBuilder([*counted.values()], trial.builds)
    device = SelectingDevice(builder.programs if trial.emulates else None)
    built = _checked(evaluate(workload, recipe, replace(bench, process=builder, validates=False)))
    bench = replace(bench, process=builder, device=device, stops_at_failure=True)

    def judge() -> Row:
        return _outcome(evaluate(workload, built.recipe, bench, built.artifact))

    control = judge()
    yield control | {"name": f"{IDLE} {trial.share + 1}" if counted else PLAIN}
    if control["verdict"] != PASSED:
        return  # It would seem to catch every fault.
    for device.fault, name in enumerate(counted, start=1):
        yield judge() | {"name": name}


def _checked(result: Evaluation) -> Evaluation:
    if result.failure:
        raise result.failure
    return result


def _drawn(trial: Trial, workload: Workload, compiled: Evaluation) -> list[tuple[Fault, Effect]]:
    assert compiled.program
    if not trial.counts:
        return []
    seed = f"{trial.seed} {trial.export.name}"
    faults = draw_faults(compiled.program, workload.profile or {}, trial.counts, seed)
    random.Random(seed).shuffle(faults)  # A run that is cut short is then a fair sample.
    faults = faults[trial.share :: trial.shares]
    return list(zip(faults, effects(compiled.program, faults, trial.export), strict=True))


def _outcome(result: Evaluation) -> Row:
    if result.failure:
        return {"verdict": ERROR, "note": str(result.failure)}
    gaps = result.coverage.gaps if result.coverage else ()
    verdict = INCONCLUSIVE if gaps and result.verdict == PASSED else result.verdict
    checks = result.at("engine")
    if not checks:
        return {"verdict": ERROR, "note": " ".join(("Nothing was compared.", *result.warnings))}
    outputs = [(check, output) for check in checks for output in check.outputs]
    notes = [
        f"{check.case}, {o.output}: {o.note or f'error {o.max_error}, limit {o.limit}'}"
        for check, o in outputs
        if o.verdict != PASSED
    ]
    return {
        "verdict": verdict,
        "cases": len(checks),
        "through_decisions": any(check.through_decisions for check in checks),
        "note": "; ".join([*notes[:1], *gaps]),
        "warnings": result.warnings,
    }
