"""Call `evaluate` inside the test process, which is much quicker than a child each time."""

import os
import resource
import subprocess
import sys
import tempfile
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import onnx

from trtgraft.commands.account import record, record_types
from trtgraft.commands.request import open_model, read_request
from trtgraft.compiler.device import Device
from trtgraft.compiler.evaluate import Bench, Evaluation, evaluate
from trtgraft.compiler.toolchain import Toolchain, toolchain_for
from trtgraft.compiler.workload import Workload
from trtgraft.core.options import Options
from trtgraft.core.precision import HALF_TYPES
from trtgraft.core.report import Report
from trtgraft.core.target import RTX, Target
from trtgraft.graph.protos import all_nodes
from trtgraft.trt.flavour import import_tensorrt
from trtgraft.tuning.outcome import Outcome
from trtgraft.validate.oracle import Oracle
from trtgraft.validate.reference_graph import repaired
from trtgraft.validate.upstream import MAY_USE_TF32

SOME_RTX = Target(RTX, "1.6.1")


def parse(text, opset=17):
    """A model from ONNX text, whose header and graph name may be left out."""
    if not text.lstrip().startswith("<"):
        text = f'<ir_version: 8, opset_import: ["" : {opset}]> model {text}'
    return onnx.parser.parse_model(text)


def save(model, folder, name="model.onnx"):
    path = Path(folder) / name
    onnx.save(parse(model) if isinstance(model, str) else model, path)
    return path


def request_for(model, folder, **options):
    """The workload, the recipe and the empty report that `convert` would start from."""
    work, report = Path(tempfile.mkdtemp(dir=folder)), Report("convert", "model.onnx")
    return *read_request(
        open_model(save(model, work), work), Options.parse(options), report
    ), report


def workload_for(model, folder, **options):
    return request_for(model, folder, **options)[0]


class AnyTarget(Toolchain):
    """Rules lower for this toolchain's target, and the installed TensorRT-RTX builds the result."""

    def started(self, plan=None):
        return Toolchain(SOME_RTX).started(plan)


def bench_for(workload, recipe, level="graph", target=None, **settings):
    """At level `graph`, or for another `target`, no parser is asked, so every rule applies."""
    if level == "graph" or target:
        toolchain = AnyTarget(target or SOME_RTX, has_parser=False)
    else:
        toolchain = toolchain_for(import_tensorrt(RTX), workload.model, recipe)
    return Bench(toolchain, **{"parses": level != "graph", "builds": level != "graph"} | settings)


def lowered(model, folder, level="graph", target=None, **options):
    """The program that the lowering passes give, unchecked. Raises if they refuse a node."""
    workload, recipe, report = request_for(model, folder, **options)
    bench = bench_for(workload, recipe, level, target, parses=False, builds=False, validates=False)
    record(report, result := evaluate(workload, recipe, bench))
    return result.lowered


@dataclass
class Proof:
    workload: Workload
    result: Evaluation
    report: Report
    engine: object = None

    @property
    def model(self):
        return self.result.program.model

    @property
    def folder(self):
        return self.workload.model.folder

    @property
    def plan(self):
        return self.result.artifact and self.result.artifact.plan

    @property
    def manifest(self):
        return self.result.artifact and self.result.artifact.manifest

    @property
    def ops(self):
        return [node.op_type for node in all_nodes(self.model.graph)]

    def why(self, rule):
        return [decision.why for decision in self.report.decisions if decision.rule == rule]

    def run(self, feeds):
        """On the engine if it runs here, else on the rewritten graph."""
        if self.engine:
            return self.engine.run(feeds)
        return self._on_the_cpu.run(feeds)

    @cached_property
    def _on_the_cpu(self):
        return Oracle(repaired(self.model, self.folder), self.folder)


def convert(model, folder, level="graph", target=None, **options):
    """Take a model to `level`, and judge it by the strictest tolerance that applies."""
    workload, recipe, report = request_for(model, folder, **options)
    bench = bench_for(workload, recipe, level, target, keeps_going=True)
    proof = Proof(workload, result := evaluate(workload, recipe, bench), report)
    if artifact := result.artifact:
        manifest = replace(artifact.manifest, target=import_tensorrt(RTX).target)
        result = replace(result, artifact=replace(artifact, manifest=manifest))
    if level == "engine" and artifact and not result.failure:
        bench = replace(bench, device=Device())
        proof.engine = bench.device.preload(result.artifact, bench.toolchain)
        # The engine was built for TF32, which only matrix products use.
        is_exact = result.recipe.precision == "tf32" and MAY_USE_TF32.isdisjoint(proof.ops)
        judged = replace(result.recipe, precision="fp32") if is_exact else result.recipe
        on_gpu = evaluate(workload, judged, bench, result.artifact)
        checks, warnings = result.checks + on_gpu.checks, result.warnings + on_gpu.warnings
        result = replace(result, checks=checks, warnings=warnings, hints=on_gpu.hints)
        result = replace(result, level=on_gpu.level, failure=on_gpu.failure)
    proof.result = result
    if recipe.precision in HALF_TYPES:
        record_types(report, Outcome(result))
    record(report, result)
    return proof


def prove(model, folder, level="graph", **options):
    proof = convert(model, folder, level, **options)
    checks = proof.report.checks
    faults = [(c.level, c.case, o) for c in checks for o in c.outputs if o.verdict != "passed"]
    assert proof.report.passed and not faults, (faults, proof.report.warnings)
    return proof


def cli(*arguments, **environment):
    return subprocess.run(
        [sys.executable, "-m", "trtgraft", *map(str, arguments)],
        capture_output=True,
        text=True,
        env={**os.environ, **environment},
    )


def capped(*arguments, limit=resource.RLIMIT_DATA, most=4 * 10**9):
    def cap():
        resource.setrlimit(limit, (most, most))

    command = [sys.executable, "-m", "trtgraft", *arguments]
    return subprocess.run(command, capture_output=True, text=True, preexec_fn=cap)
