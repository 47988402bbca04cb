"""Drive the real pipeline inside the test process, which is much quicker than a child each time."""

import os
import resource
import subprocess
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import onnx

from trtgraft.core.options import Options
from trtgraft.core.report import Report
from trtgraft.core.target import RTX, Target
from trtgraft.graph.protos import all_nodes
from trtgraft.pipeline import Pipeline
from trtgraft.trt.flavour import import_tensorrt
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


def open_pipeline(model, folder, **options):
    work = Path(tempfile.mkdtemp(dir=folder))
    pipeline = Pipeline(save(model, work), work, Report("convert", "model.onnx"))
    pipeline.configure(Options.parse(options))
    return pipeline


@dataclass
class Proof:
    pipeline: Pipeline
    model: onnx.ModelProto
    plan: Path | None = None
    manifest: object = None
    engine: object = None

    @property
    def report(self):
        return self.pipeline.report

    @property
    def ops(self):
        return [node.op_type for node in all_nodes(self.model.graph)]

    def why(self, rule):
        return [decision.why for decision in self.report.decisions if decision.rule == rule]

    def run(self, feeds):
        """On the engine if it runs here, else on the rewritten graph."""
        if self.engine:
            return self.engine.run(feeds)
        folder = self.pipeline.model.folder
        return Oracle(repaired(self.model, folder), folder).run(feeds)


def convert(model, folder, level="graph", target=None, **options):
    """Take a model to `level`, and judge it by the strictest tolerance that applies."""
    pipeline = open_pipeline(model, folder, **options)
    trt = None if level == "graph" else import_tensorrt(RTX)
    rewritten = (
        pipeline.rewrite_for(trt) if trt and not target else pipeline.rewrite(target or SOME_RTX)
    )
    proof = Proof(pipeline, rewritten.model)
    pipeline.check_graph(rewritten)
    if trt:
        network = pipeline.parse(trt, rewritten)
        pipeline.stop_at_blockers()
        proof.plan = pipeline.model.folder / "plan.engine"
        manifest = pipeline.build(network, rewritten, proof.plan)
        proof.manifest = manifest = replace(manifest, target=trt.target)
    if level == "engine":
        from trtgraft.runtime.loaded_engine import Engine

        proof.engine = Engine(proof.plan, manifest)
        # The engine was built for TF32, which only matrix products use.
        uses_tf32 = not MAY_USE_TF32.isdisjoint(proof.ops)
        pipeline.report.precision = "tf32" if uses_tf32 else "fp32"
        pipeline.check_engine(proof.engine, manifest)
    pipeline.report.conclude(level)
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
