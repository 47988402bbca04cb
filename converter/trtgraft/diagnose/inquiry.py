"""Find the cause of an evaluation that failed: the node behind a wrong output, or a small model."""

from collections.abc import Callable

import onnx

from trtgraft.compiler.build import build_piece
from trtgraft.compiler.evaluate import Bench, Evaluation, engine_runner
from trtgraft.compiler.on_cpu import Runner, cpu_runner
from trtgraft.compiler.workload import Workload
from trtgraft.core.precision import judged_as
from trtgraft.core.progress import announce
from trtgraft.core.report import FAILED
from trtgraft.diagnose.evidence import Examiner
from trtgraft.diagnose.locate import Location, locate
from trtgraft.diagnose.pieces import Pieces
from trtgraft.diagnose.shrink import shrink
from trtgraft.engine.staging import needs_a_stage
from trtgraft.graph.io.load import inline_functions
from trtgraft.graph.parts.stages import Piece
from trtgraft.graph.parts.wiring import Wiring
from trtgraft.validate.cases import Case, feeds_of


def locate_fault(
    workload: Workload, result: Evaluation, bench: Bench, has_budget: Callable[[], bool]
) -> tuple[Case, Location, Wiring] | None:
    """Search on the smallest case that failed. Returns None if no failure shows again."""
    program, on_gpu = result.program, result.level == "engine"
    assert program

    def start(model: onnx.ModelProto) -> Runner:
        return (
            engine_runner(workload, result, bench, model) if on_gpu else cpu_runner(program, model)
        )

    checks = result.at("engine" if on_gpu else "graph")
    wrong = {(c.case, o.output) for c in checks for o in c.outputs if o.verdict == FAILED}
    precision, run = judged_as(result.recipe.precision) if on_gpu else "fp32", start(program.model)
    for case in sorted(workload.cases, key=lambda case: sum(a.size for a in case.feeds.values())):
        if not (watched := {output for name, output in wrong if name == case.name}):
            continue
        examiner = Examiner(
            workload.runnable_reference, workload.validator, case, precision, watched
        )
        if examiner.wrong_outputs(outputs := run(feeds := case.feeds)):
            break
    else:
        return None
    tracers = (lambda m: start(m)(feeds), lambda m: cpu_runner(program, m)(feeds))
    return case, locate(examiner, program.model, outputs, *tracers, has_budget), examiner.wiring


def shrink_unbuildable(
    workload: Workload, result: Evaluation, bench: Bench, cause: str, has_budget: Callable[[], bool]
) -> tuple[Pieces, list[int], bool]:
    """Return the graph's pieces, the nodes that fail as it does, and whether none can be spared."""
    assert result.program
    model, folder = result.program.model, workload.model.folder
    if any(needs_a_stage(node, result.program.target.imports_plugins) for node in model.graph.node):
        model = inline_functions(model)  # A piece is one engine, so it can have no stages.
    announce("measuring every tensor")
    runs = feeds_of([workload.plan.usual, *workload.cases])
    pieces = Pieces(model, folder, workload.profile or {}, runs)

    def build(piece: Piece) -> None:
        bench.process.call(build_piece, piece, folder, result.recipe, bench.toolchain)

    return pieces, *shrink(pieces, cause, build, has_budget)
