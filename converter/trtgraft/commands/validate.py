"""`validate`: check an existing engine, ours or another tool's."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from trtgraft.commands.account import find_device, record, summary_of
from trtgraft.commands.request import open_model, require_plugins
from trtgraft.compiler.build import Artifact
from trtgraft.compiler.decoder import with_state
from trtgraft.compiler.evaluate import Bench, evaluate
from trtgraft.compiler.toolchain import Toolchain, start_for_running, toolchain_for
from trtgraft.compiler.workload import Workload, workload_of
from trtgraft.core.errors import InputError, MachineError
from trtgraft.core.interface import CACHE_LENGTH_INPUT
from trtgraft.core.job import Job
from trtgraft.core.manifest import Manifest, read_manifest
from trtgraft.core.options import Options
from trtgraft.core.profile import extents_of
from trtgraft.core.profile_sets import contains, distinct, union, within
from trtgraft.core.recipe import Recipe
from trtgraft.core.report import FAILED, INCONCLUSIVE, Report
from trtgraft.core.shapes import Profile, ShapeRange
from trtgraft.graph.io.fixed_inputs import fixed_arrays, with_constants
from trtgraft.graph.io.input_shapes import fitted
from trtgraft.graph.io.load import Model

_OTHER_MODEL = "The engine was built from another model file than this one."


def validate(job: Job, folder: Path, report: Report) -> None:
    assert job.engine
    options, model = job.options, open_model(job.model, folder)
    manifest = read_manifest(job.engine)
    artifact, recipe = Artifact(job.engine, manifest), manifest.recipe if manifest else Recipe()
    options = replace(options, fix=recipe.fix, kv_cache=recipe.kv_cache, state=recipe.state)
    trt = start_for_running(manifest, options.tensorrt)
    report.target, report.precision = trt.target, recipe.precision
    device, obstacle = find_device(trt, folder, options.require or "engine", report)
    if device:
        toolchain = Toolchain(trt.target, options.plugins, options.cache_folder, folder)
        engine = device.preload(artifact, toolchain)
        if manifest and manifest.model_sha256 != model.sha256:
            report.warn(_OTHER_MODEL)
        known = {CACHE_LENGTH_INPUT, *(spec.name for spec in model.inputs)}
        for name in {spec.name for spec in engine.inputs} - known:
            raise InputError(f"The engine takes {name!r}, unlike the model.", "Name its model.")
        fixed = {i.name: ShapeRange(s, s, s) for i in engine.inputs if (s := i.static_shape)}
        workload = workload_of(model, within(options, [fixed | p for p in engine.profiles]))
        workload = replace(workload, profiles=_to_check(workload.profiles, engine.profiles))
        artifact = replace(artifact, takes_rng=engine.takes_rng, plan_profiles=engine.profiles)
        del engine  # Its GPU memory is needed again for timing.
        if options.precision not in (None, "auto"):
            recipe = replace(recipe, precision=options.precision or "", judged_as=None)
    else:
        workload = _as_built(model, manifest, options, report)
        recipe = replace(recipe, plugins=options.plugins)
        toolchain = toolchain_for(trt, model, recipe)
    report.profile = union(workload.checked or workload.profiles)
    report.warn(*workload.warnings)
    bench = Bench(toolchain, device, times=options.wants_latency)
    record(report, result := evaluate(workload, recipe, bench, artifact))
    report.summary = summary_of(report, result, obstacle)
    if report.passed and not device and manifest:
        _recall_verdict(manifest, report)


def _recall_verdict(manifest: Manifest, report: Report) -> None:
    """A graph that passes cannot overrule what the engine itself did when it was last run."""
    if manifest.verdict not in (FAILED, INCONCLUSIVE):
        return
    if manifest.level != "engine":
        report.warn(
            f"The verdict was `{manifest.verdict}` when this engine was converted. It passes now, "
            "so the inputs, the limits or the reference differ from that run's."
        )
    else:
        report.conclude("build", manifest.verdict)
        report.summary = (
            f"{manifest.verdict}: so the manifest says of the engine's run when it was converted, "
            "though its graph matches the model; validate it on a GPU to see why"
        )


def _as_built(
    model: Model, manifest: Manifest | None, options: Options, report: Report
) -> Workload:
    """Return the workload that compiles to the engine's own graph, to be checked in its place."""
    if manifest is None:
        raise MachineError("Nothing can be shown of an engine with no manifest without a GPU.")
    if manifest.model_sha256 != model.sha256:
        raise InputError(_OTHER_MODEL, "Convert again.")
    require_plugins(manifest.recipe, options)
    if manifest.graph_sha256 is None:
        report.warn(
            "The manifest has no digest of the graph that was built, so the graph that was checked "
            "may differ from it. Convert again to record one."
        )
    workload, built = (
        workload_of(model, within(options, manifest.profiles)),
        union(manifest.profiles),
    )
    checked = _to_check(workload.profiles, manifest.profiles)
    model, _ = with_state(with_constants(model, fixed_arrays(model.inputs, options.fix)), options)
    model = fitted(model, built, [extents_of(sample.feeds, built) for sample in workload.samples])
    return replace(workload, model=model, profiles=manifest.profiles, checked=checked)


def _to_check(asked: Sequence[Profile], built: Sequence[Profile]) -> tuple[Profile, ...]:
    """Return the ranges that were asked for, and the engine's profiles that lie in them."""
    for profile in (each for each in asked if not any(contains(own, each) for own in built)):
        raise InputError(
            f"The inputs range over {_ranges(profile)}, outside the engine's range "
            f"({'; '.join(map(_ranges, built))}).",
            "Convert again with a wider range.",
        )
    inner = (own for own in built if any(contains(each, own) for each in asked))
    parts = ({n: own.get(n, span) for n, span in asked[0].items()} for own in inner)
    return distinct([*asked, *(parts if len(built) > 1 else ())])


def _ranges(profile: Profile) -> str:
    return ", ".join(f"{name!r} {span}" for name, span in profile.items())
