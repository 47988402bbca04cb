"""Take one test through the converter's own steps, in strict FP32, inside this process."""

import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import onnx

from benchmarks.conformance.judge import fault_in, is_random
from benchmarks.conformance.suite import Test
from trtgraft.commands.request import read_request
from trtgraft.compiler.device import Device
from trtgraft.compiler.evaluate import Bench, evaluate
from trtgraft.compiler.toolchain import start_for_building, toolchain_for
from trtgraft.core.errors import Error
from trtgraft.core.interface import RNG_INPUT
from trtgraft.core.options import Options
from trtgraft.core.report import Report
from trtgraft.graph.io.load import load_model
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
    trt = start_for_building("auto", "fp32")
    onnx.save(test.model, folder / "model.onnx")
    options = Options.parse({"precision": "fp32", "inputs": test.feeds or ()})
    model = load_model(folder / "model.onnx", folder)
    workload, recipe = read_request(model, options, Report("convert", test.name))
    steps = {"validates": level != "parse", "builds": level in ("build", "engine")}
    bench = Bench(toolchain_for(trt, model, recipe), keeps_going=True, **steps)
    result = evaluate(workload, recipe, bench)
    if result.failure:
        raise result.failure
    if level == "graph":
        return _judge_graph(test, result.program.model, folder, result.verdict)
    if level != "engine":
        return Outcome(LEVELS[level], verdict=result.verdict if bench.validates else "")
    bench = replace(bench, device=Device())
    try:
        outputs = bench.device.preload(result.artifact, bench.toolchain).run(test.feeds)
    except Error as problem:
        return Outcome("broke", str(problem)[:400])
    result = evaluate(workload, result.recipe, bench, result.artifact)
    if result.failure:
        return Outcome("broke", str(result.failure)[:400])
    return _judge(test, outputs, result.verdict)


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
