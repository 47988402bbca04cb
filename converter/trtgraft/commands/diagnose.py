"""`diagnose`: evaluate the model as `convert` does, and at the first failure look for its cause."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from trtgraft.commands import diagnosis_text
from trtgraft.commands.account import find_device, record, summary_of
from trtgraft.commands.request import open_model, read_request
from trtgraft.compiler.evaluate import Bench, Evaluation, evaluate
from trtgraft.compiler.toolchain import start_for_building, toolchain_for
from trtgraft.compiler.workload import Workload
from trtgraft.core.errors import ConversionError, InputError
from trtgraft.core.job import Job
from trtgraft.core.precision import judged_as
from trtgraft.core.report import FAILED, Diagnosis, Report
from trtgraft.diagnose.budget import Budget
from trtgraft.diagnose.inquiry import locate_fault, shrink_unbuildable
from trtgraft.diagnose.repro import write_repro
from trtgraft.graph.io.fixed_inputs import fixed_arrays, with_constants
from trtgraft.graph.io.load import Model
from trtgraft.validate.oracle import OracleError

_SHARE_OF_TIMEOUT = 0.8  # The rest is for writing down what was found.


def diagnose(job: Job, folder: Path, report: Report) -> None:
    with closing(Budget(folder, job.max_builds, job.options.timeout * _SHARE_OF_TIMEOUT)) as budget:
        try:
            _diagnose(job, folder, report, budget)
        except OracleError as problem:
            raise ConversionError(f"There is nothing to compare with: {problem}.") from None
        finally:
            if report.diagnosis:
                report.diagnosis = replace(report.diagnosis, builds=budget.builds)
                report.details["builds"] = budget.builds


def _diagnose(job: Job, folder: Path, report: Report, budget: Budget) -> None:
    options = job.options
    if options.reference:
        raise InputError(
            "`diagnose` compares the tensors inside a model, which --reference need not share.",
            "Drop it. For two versions of one model, use: diagnose REFERENCE --against MODEL.",
        )
    workload, recipe = read_request(open_model(job.model, folder), options, report)
    recipe = replace(recipe, precision="fp16") if recipe.precision == "auto" else recipe
    workload = replace(workload, holds_out=False)
    if job.against:
        workload = replace(workload, model=_other_version(job.against, workload.model, recipe.fix))
    trt = start_for_building(options.tensorrt, recipe.precision)
    device, obstacle = find_device(trt, folder, options.require, report)
    bench = Bench(toolchain_for(trt, workload.model, recipe), device, budget)
    # The graph is quicker to look into, but whoever requires engines is shown their evidence.
    result = evaluate(workload, recipe, replace(bench, validates=options.require != "engine"))
    if result.artifact and not (result.level or result.failure):
        checked = evaluate(workload, result.recipe, bench, result.artifact)
        result = replace(checked, program=result.program)
    if isinstance(failure := result.failure, ConversionError) and result.program:
        record(report, replace(result, failure=None, level=None))
        if named := [d for d in result.program.blockers if d.op]:  # They need no search.
            nodes = tuple(d.node for d in named)
            report.diagnosis = Diagnosis("refused", named[0].node, named[0].op, nodes)
        if named or result.artifact:
            raise failure
        _shrink(job, workload, result, bench, report, budget)
        return
    record(report, result)
    report.summary = summary_of(report, result, obstacle)
    if result.verdict != FAILED:
        report.summary = f"no fault found; {report.summary}"
    elif disputed := workload.validator.disputed_case(judged_as(result.recipe.precision)):
        report.summary = (
            f"the model itself, on the CPU, differs from the expected outputs on {disputed.name}; "
            "see whether its weights or those files have changed"
        )
    elif found := locate_fault(workload, result, bench, budget.remains):
        case, location, wiring = found
        report.details["inputs"] = case.name + " (generated)" * case.generated
        diagnosis_text.tell_location(report, location, wiring)
        subject = "the engine" if report.level == "engine" else job.against or "the rewritten graph"
        report.summary = f"{subject} differs from the model; {report.summary}"


def _shrink(
    job: Job, workload: Workload, result: Evaluation, bench: Bench, report: Report, budget: Budget
) -> None:
    assert result.program and result.failure
    cause = next((d.why for d in result.program.blockers), result.failure.cause)
    pieces, kept, is_least = shrink_unbuildable(workload, result, bench, cause, budget.remains)
    report.passed, report.exit_status = False, ConversionError.exit_status
    report.details["error"] = cause
    nodes = [pieces.wiring.nodes[index] for index in kept]
    diagnosis_text.tell_shrunk(report, nodes, len(pieces.wiring.nodes), result.program.origins)
    if not is_least:
        report.warn("Shrinking was cut short. Raise --max-builds or --timeout to go further.")
    if job.output and (piece := pieces.of(kept)):
        write_repro(pieces, piece, cause, workload.model.folder, job.output, report)


def _other_version(path: Path, reference: Model, fix: dict[str, Any]) -> Model:
    (folder := reference.folder / "against").mkdir()
    other = open_model(path, folder)
    other = with_constants(other, fixed_arrays(other.inputs, fix))
    for kind in ("inputs", "outputs"):
        ours, theirs = ({spec.name for spec in getattr(m, kind)} for m in (reference, other))
        if ours != theirs:
            raise InputError(
                f"{path} and the model differ in the {kind} {', '.join(sorted(ours ^ theirs))}.",
                "--against takes another version of the same model.",
            )
    return other
