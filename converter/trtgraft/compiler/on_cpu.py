"""Run a rewritten graph on the CPU, in the place of its engine."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress

import numpy as np
import onnx

from trtgraft.compiler.workload import Workload
from trtgraft.core.arrays import Feeds
from trtgraft.core.progress import announce
from trtgraft.core.spool import Loaded, loader_of
from trtgraft.graph.io.load import inline_functions
from trtgraft.rewrites.passes import CAST_TO_HALF, QUANTISE
from trtgraft.rewrites.program import Program
from trtgraft.validate.emulate import emulated
from trtgraft.validate.oracle import Oracle, OracleError
from trtgraft.validate.reference_graph import repaired

Runner = Callable[[Feeds], Feeds]


def runnable(program: Program, model: onnx.ModelProto) -> onnx.ModelProto:
    """Return `model`, a form of the program's graph, in plain ONNX and with known noise."""
    plain = inline_functions(model) if model.functions else model
    return repaired(plain, program.source.folder, program.streams)


def cpu_runner(
    program: Program, model: onnx.ModelProto | None = None, tf32: bool | Collection[str] = False
) -> Runner:
    """Load the program's graph, or `model` in its place, to run in the source's own types.

    Half tensors are rounded as an engine would round them, and with `tf32` so are matrix operands.
    """
    graph = runnable(program, program.model if model is None else model)
    graph, halves = emulated(graph, tf32=tf32) if tf32 or is_cast(program) else (graph, {})
    oracle = Oracle(graph, program.source.folder, bounds=program.bounds)
    retyped = {change.tensor for change in program.interface_changes if change.kind == "retyped"}
    declared = {spec.name: spec.dtype for spec in program.source.outputs if spec.name in retyped}

    def converted(arrays: Feeds, types: dict[str, str]) -> Feeds:
        with np.errstate(over="ignore"):
            return arrays | {
                name: arrays[name].astype(types[name]) for name in types.keys() & arrays
            }

    return lambda feeds: converted(
        converted(oracle.run(converted(feeds, halves)), halves), declared
    )


def is_cast(program: Program) -> bool:
    return CAST_TO_HALF in program.passes or QUANTISE in program.passes


def observe(workload: Workload, program: Program, model: onnx.ModelProto) -> Sequence[Feeds] | None:
    """Return the outputs of `model`, a part of the program, for each case on which it runs."""
    if workload.profile is None:
        return None
    announce("measuring sizes that are computed from data")
    runs = []
    with suppress(OracleError):
        graph = runnable(program, model)
        oracle = Oracle(emulated(graph)[0] if is_cast(program) else graph, program.source.folder)
        cases = dict.fromkeys([workload.plan.usual, *workload.cases])
        for case in (case for case in cases if not (case.held_out and case.generated)):
            with suppress(OracleError):
                runs.append(loader_of(oracle.run(case.feeds), program.source.folder))
    return Loaded(runs)
