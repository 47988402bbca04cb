"""Turn a job's options into the workload and the recipe that `evaluate` takes."""

import shlex
from contextlib import suppress
from dataclasses import fields, replace
from pathlib import Path

from trtgraft.compiler.calibrate import require_samples
from trtgraft.compiler.workload import Workload, workload_of
from trtgraft.core.errors import InputError
from trtgraft.core.manifest import read_for_replay
from trtgraft.core.options import Options
from trtgraft.core.precision import CALIBRATED
from trtgraft.core.profile_sets import within
from trtgraft.core.progress import announce
from trtgraft.core.recipe import SPLIT_LONG_SUMS, Recipe
from trtgraft.core.report import Report
from trtgraft.graph.io.load import Model, load_model
from trtgraft.report.diagnose_hint import flags_of
from trtgraft.rewrites.passes import for_decoders
from trtgraft.rewrites.precision.own_types import computes_in_half, is_quantised


def open_model(path: Path | None, folder: Path) -> Model:
    assert path
    announce("loading the model")
    return load_model(path, folder)


def read_request(
    model: Model, options: Options, report: Report, needs_ranges: bool = True
) -> tuple[Workload, Recipe]:
    """With `--replay`, the manifest gives the recipe and the shapes, unless flags do."""
    given = {f.name: getattr(options, f.name) for f in fields(Recipe) if hasattr(options, f.name)}
    given |= {"precision": options.precision or "tf32", "disabled": options.disable}
    recipe = Recipe(**given)
    if recipe.kv_cache:
        recipe = replace(recipe, enabled=for_decoders(recipe.precision))
    if recipe.precision in ("fp16", *CALIBRATED) and not options.replay:
        recipe = _for_own_quantisation(model, recipe, report)
    if calibrates := recipe.precision in CALIBRATED and not options.replay:
        require_samples(recipe.precision, options.has_samples)
        options = replace(options, holds_out=options.validate)
    if (options.keep_fp32 or options.half_io) and recipe.precision in ("tf32", "fp32"):
        report.warn("--keep-fp32 and --half-io need --precision fp16, bf16, int8, fp8 or auto.")
    arguments = options.typed or (report.command, report.model, *flags_of(options))
    workload, command = None, shlex.join(["trtgraft", *arguments])
    if options.replay:
        manifest = read_for_replay(Path(options.replay))
        recipe = _replayed(manifest.recipe, recipe, options)
        options = replace(options, fix=recipe.fix, kv_cache=recipe.kv_cache, state=recipe.state)
        with suppress(InputError):  # The samples lie outside the recorded ranges, so they decide.
            workload = workload_of(model, within(options, manifest.profiles), command)
        if SPLIT_LONG_SUMS in recipe.enabled:
            report.warn("--replay: the long sums of matrix products are split, as they were then.")
    workload = workload or workload_of(model, options, command, needs_ranges)
    if calibrates:
        require_samples(recipe.precision, len(workload.samples), options.validate)
    # A fixed profile that the new ranges leave out would get no inputs of its own.
    kept = (s for s in recipe.fixed_shapes if workload.profiles_with([s]) == workload.profiles)
    recipe = replace(recipe, fixed_shapes=tuple(kept))
    report.profiles, report.precision = [*workload.profiles], recipe.precision
    report.profile = workload.profile or {}
    report.warn(*workload.warnings)
    if workload.state:
        report.details["state"] = str(workload.state)
    return workload, recipe


def _for_own_quantisation(model: Model, recipe: Recipe, report: Report) -> Recipe:
    """A model that came quantised keeps its scales, and only its float remainder is cast."""
    if not is_quantised(model.proto):
        return recipe
    if recipe.precision in CALIBRATED:
        report.warn(
            "The model is quantised already, so it keeps its own scales, and the rest runs in "
            "FP16. To calibrate, convert its float original."
        )
    return replace(recipe, precision="fp16", casts_remainder=not computes_in_half(model.proto))


def _replayed(recorded: Recipe, asked: Recipe, options: Options) -> Recipe:
    if options.precision not in (None, "auto", recorded.precision):
        raise InputError(
            f"--replay gives {recorded.precision}, and --precision asks for {options.precision}.",
            "Drop one.",
        )
    require_plugins(recorded, options)
    names = (
        "disabled",
        "lower",
        "random",
        "fix",
        "kv_cache",
        "state",
        "bound",
        "fallback",
        "plugins",
    )
    given = {n: getattr(asked, n) for n in names if getattr(asked, n) != getattr(Recipe(), n)}
    if (
        options.bound
        or options.fix
        or options.kv_cache
        or options.has_samples
        or options.names_shapes
        or options.profiles
    ):
        given["recorded_bounds"] = ()  # They were settled for other inputs.
    return replace(recorded, **given, builder=recorded.builder.replayed(asked.builder))


def require_plugins(recorded: Recipe, options: Options) -> None:
    """A manifest is data, and is never trusted to name code to run, so the user names it again."""
    if recorded.plugins and not options.plugins:
        raise InputError(
            f"The engine was converted with --plugins {', '.join(recorded.plugins)}.",
            "Name them again with --plugins.",
        )
