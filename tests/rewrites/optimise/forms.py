"""Try one pass for speed on a small model."""

from dataclasses import replace

from tests.rewrites.precision.halves import with_weights
from tests.support import bench_for, request_for
from trtgraft.compiler.device import Device
from trtgraft.compiler.evaluate import evaluate


def operators(text, folder, name, level="graph", dims=None, precision=None, **weights):
    """The operators after the pass, or None if it left the graph alone."""
    model = with_weights(text, **weights)
    workload, recipe, _ = request_for(model, folder, dims=dims, precision=precision)
    bench = bench_for(workload, recipe, level, device=Device() if level == "engine" else None)
    result = evaluate(workload, replace(recipe, enabled=(name,)), bench)
    assert result.failure is None and result.verdict == "passed"
    ops = [node.op_type for node in result.program.model.graph.node]
    return ops if name in result.program.passes else None
