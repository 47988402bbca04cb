"""Take one test through the converter's own steps, in strict FP32, inside this process."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import onnx

from benchmarks.conformance.judge import fault_in, is_random
from benchmarks.conformance.suite import Test
from trtgraft.commands import machine
from trtgraft.core.errors import Error
from trtgraft.core.interface import RNG_INPUT
from trtgraft.core.options import Options
from trtgraft.core.report import Report
from trtgraft.pipeline import Pipeline
from trtgraft.validate.oracle import Oracle, OracleError
from trtgraft.validate.reference_graph import repaired

# What a test that gets through is called. `graph` runs the rewritten graph on the CPU.
LEVELS = {"parse": "parsed", "graph": "right", "build": "built", "engine": "right"}


@dataclass(frozen=True)
class Outcome:
    result: str  # one of LEVELS' values, or random, unchecked, refused, wrong or broke
    detail: str = ""
    verdict: str = ""  # what the converter's own report said


def attempt(test: Test, level: str) -> Outcome:
    with tempfile.TemporaryDirectory(prefix="conformance-") as folder:
        try:
            return _attempt(test, level, Path(folder))
        except Error as refusal:
            return Outcome("refused", " ".join(str(refusal).split())[:400])


def _attempt(test: Test, level: str, folder: Path) -> Outcome:
    trt = machine.start_for_building("auto", "fp32")
    onnx.save(test.model, folder / "model.onnx")
    report = Report("convert", test.name, precision="fp32")
    pipeline = Pipeline(folder / "model.onnx", folder, report)
    options = Options.parse({"precision": "fp32", "inputs": test.feeds or ()})
    pipeline.configure(options)
    rewritten = pipeline.rewrite_for(trt)
    network = pipeline.parse(trt, rewritten)
    pipeline.stop_at_blockers()
    if level == "parse":
        return Outcome("parsed")
    pipeline.check_graph(rewritten)
    if level == "graph":
        return _judge_graph(test, rewritten.model, folder, report.conclude(level))
    manifest = pipeline.build(network, rewritten, folder / "plan.engine")
    if level == "build":
        return Outcome("built", verdict=report.conclude(level))
    try:
        engine = machine.load_engine(folder / "plan.engine", manifest, options)
        outputs = engine.run(test.feeds)
        pipeline.check_engine(engine, manifest)
    except Error as problem:
        return Outcome("broke", str(problem)[:400])
    return _judge(test, outputs, report.conclude(level))


def _judge_graph(test: Test, model: onnx.ModelProto, folder: Path, verdict: str) -> Outcome:
    try:
        outputs = Oracle(repaired(model, folder), folder).run({**test.feeds, RNG_INPUT: [0, 0]})
    except OracleError as problem:
        return Outcome("unchecked", str(problem)[:400], verdict)
    typed = {name: outputs[name].astype(want.dtype) for name, want in test.expected.items()}
    return _judge(test, typed, verdict)


def _judge(test: Test, outputs: dict, verdict: str) -> Outcome:
    if fault := fault_in(outputs, test):
        return Outcome("wrong", fault, verdict)
    return Outcome("random" if is_random(test) else "right", verdict=verdict)
