"""Turn a workload and a recipe into a program, by running the passes phase by phase."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from trtgraft.compiler.calibrate import calibrated
from trtgraft.compiler.on_cpu import observe, runnable
from trtgraft.compiler.toolchain import Toolchain
from trtgraft.compiler.workload import Workload
from trtgraft.core.errors import ConversionError
from trtgraft.core.precision import CALIBRATED, HALF_TYPES, Choice
from trtgraft.core.progress import announce
from trtgraft.core.recipe import Recipe
from trtgraft.engine.parser import refusal_probe
from trtgraft.graph.analysis.infer import infer
from trtgraft.rewrites import manager, passes
from trtgraft.rewrites.precision.half import caster_for
from trtgraft.rewrites.precision.own_types import has_own_types
from trtgraft.rewrites.precision.policy import choose, keeping_more
from trtgraft.rewrites.precision.ranges import measure_ranges
from trtgraft.rewrites.precision.view import View
from trtgraft.rewrites.precision.widen_overflows import choose_repairs
from trtgraft.rewrites.program import Program, Settings
from trtgraft.trt.extensions import load_extensions
from trtgraft.validate.cases import feeds_of
from trtgraft.validate.emulate import emulated
from trtgraft_plugins import PluginError

_NO_SAMPLES = (
    "The scales were calibrated on real inputs, and generated ones may not fit them. To judge this "
    "engine as it will be used, give --inputs."
)


def normalised(workload: Workload, recipe: Recipe) -> Recipe:
    """Check a recipe's names, and add what its precision implies for this model."""
    passes.check_pass_names(recipe)
    if recipe.casts_remainder:
        enabled = {*recipe.enabled, passes.RAISE_OPSET_FOR_SCALES}
        return replace(recipe, enabled=tuple(sorted(enabled)))
    if recipe.precision != "bf16":
        return recipe
    if has_own_types(workload.model.proto):  # Only FP16 nodes change, so no wider limit applies.
        return replace(recipe, precision="fp16")
    return replace(recipe, enabled=tuple(sorted({*recipe.enabled, passes.RAISE_OPSET})))


def lower(workload: Workload, recipe: Recipe, toolchain: Toolchain) -> Program:
    """Run the phases `normalise` and `lower`."""
    announce("rewriting the graph")
    program = Program(workload.model, workload.model.proto, toolchain.target)
    settings = Settings(
        recipe, toolchain.target, workload.examples, has_samples=bool(workload.samples)
    )
    settings = replace(settings, observe=partial(observe, workload, program))
    if toolchain.has_parser:
        with toolchain.started() as trt:
            refusal = refusal_probe(trt, workload.model.folder)
            settings = replace(
                settings, refusal=refusal, external=load_extensions(trt, recipe.plugins)
            )
    try:
        program = manager.transform(program, passes.NORMALISE, settings)
        return manager.lower(program, passes.LOWER, settings)
    except PluginError as problem:
        raise ConversionError(str(problem), "Use `--lower native`.") from None


def refine(program: Program, recipe: Recipe) -> Program:
    """Run the phase `refine`."""
    return manager.transform(program, passes.REFINE, Settings(recipe, program.target))


def as_judged(workload: Workload, lowered: Program, recipe: Recipe) -> Program:
    """Return the graph for level `graph`, with the later pass that is exact in any precision."""
    settings = Settings(recipe, lowered.target, workload.examples)
    return manager.transform(lowered, [passes.JOIN_SUMMED_CONVOLUTIONS], settings)


def set_precision(
    workload: Workload,
    lowered: Program,
    recipe: Recipe,
    refused_in: Callable[[Program], list[str]] = lambda program: [],
) -> tuple[Program, Recipe]:
    """Run the phase `precision`, having chosen the half nodes and the scales if they are open.

    `refused_in` names the nodes that the parser refuses in a cast graph. They go back to FP32.
    Returns the program, and the completed recipe that gives it again with no measuring.
    """
    warnings: list[str] = []
    casts = recipe.precision in HALF_TYPES and passes.CAST_TO_HALF not in recipe.disabled
    if casts and recipe.choice is None:
        recipe = replace(recipe, choice=_choose(workload, lowered, recipe, warnings))
    while True:
        program = _in_precision(workload, lowered, recipe)
        is_cast, choice = passes.CAST_TO_HALF in program.passes, recipe.choice
        if not (is_cast and choice and not choice.only_repairs):
            break
        refused = dict.fromkeys(refused_in(program), "TensorRT's parser refuses its half form")
        view = caster_for(lowered, recipe.precision).view
        if not refused or (more := keeping_more(view, choice, refused)) == choice:
            break
        recipe = replace(recipe, choice=more)
    if recipe.precision in CALIBRATED:
        program, recipe = _quantised(workload, lowered, program, recipe)
    if recipe.precision in HALF_TYPES and recipe.precision not in CALIBRATED and not is_cast:
        recipe = replace(recipe, precision="tf32")  # Nothing was cast, so no wider limit applies.
    return replace(program, warnings=(*program.warnings, *warnings)), recipe


def _in_precision(workload: Workload, lowered: Program, recipe: Recipe) -> Program:
    settings = Settings(recipe, lowered.target, workload.examples)
    return manager.transform(lowered, passes.PRECISION, settings)


def _quantised(
    workload: Workload, lowered: Program, program: Program, recipe: Recipe
) -> tuple[Program, Recipe]:
    """Calibrate and quantise `program`, unless the recipe had its scales and so that is done."""
    asked = recipe.precision
    is_open = recipe.quantisation is None or recipe.quantisation.scales is None
    if is_open and passes.QUANTISE not in recipe.disabled:
        recipe = replace(recipe, quantisation=calibrated(workload, lowered, program, recipe))
        program = _in_precision(workload, lowered, recipe)
    if passes.QUANTISE in program.passes:
        warnings = [_NO_SAMPLES] * (workload.validates and not workload.samples)
        return replace(program, warnings=(*program.warnings, *warnings)), recipe
    warning = f"No layer is in {asked}, so the engine is built and judged as a float one."
    program = replace(program, warnings=(*program.warnings, warning))
    return program, replace(recipe, precision="fp16")


def _choose(
    workload: Workload, program: Program, recipe: Recipe, warnings: list[str]
) -> Choice | None:
    view = caster_for(program, recipe.precision).view
    if why := not recipe.casts_remainder and has_own_types(program.source.proto):
        warnings.append(
            f"The model {why} already, so it keeps its own types, but for nodes that overflow."
        )
        if recipe.keep_fp32 or recipe.half_io:
            warnings.append("--keep-fp32 and --half-io do nothing for such a model.")
    if workload.profile is not None:
        _measure(workload, program, view)
    if view.nodes and not view.spans:
        warnings.append(
            "The tensors' ranges could not be measured, so only constants were checked for "
            "overflow. That takes shapes or --inputs, and a model that ONNX Runtime can run."
        )
    if why:
        return choose_repairs(view)
    return choose(view, recipe.keep_fp32, program.cpu_nodes, recipe.half_io)


def _measure(workload: Workload, program: Program, view: View) -> None:
    announce("measuring the range of every tensor")
    exact, _ = emulated(runnable(program, program.model), exact=True)
    runs = feeds_of(case for case in workload.cases if not (case.held_out or case.extra))
    view.spans = measure_ranges(exact, program.source.folder, runs)
    view.largest = infer(program.model, workload.examples[-1])
