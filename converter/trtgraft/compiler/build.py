"""Parse a program with TensorRT and build its engine. These functions run in TensorRT's process."""

from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import onnx

from trtgraft.compiler.cache import Store, engine_key
from trtgraft.compiler.on_cpu import observe
from trtgraft.compiler.toolchain import Toolchain
from trtgraft.compiler.workload import Workload
from trtgraft.core.errors import ConversionError, InputError
from trtgraft.core.files import sha256_of
from trtgraft.core.manifest import Manifest
from trtgraft.core.precision import built_as
from trtgraft.core.recipe import Recipe
from trtgraft.core.report import Decision
from trtgraft.core.shapes import Profile
from trtgraft.core.speed import Layer
from trtgraft.core.version import __version__
from trtgraft.engine.blockers import in_the_models_terms, top_level_nodes
from trtgraft.engine.build import Network
from trtgraft.engine.layers import layers_in
from trtgraft.engine.staging import StagedNetwork, needs_a_stage
from trtgraft.graph.io.digest import graph_digest
from trtgraft.graph.io.load import inline_functions
from trtgraft.graph.parts.stages import Piece
from trtgraft.graph.plugin_nodes import plugin_nodes
from trtgraft.graph.protos import all_nodes
from trtgraft.rewrites.program import Program
from trtgraft.trt.flavour import required_environment

# The graph that was parsed last, which a build of the same graph need not parse again.
_parsed: list[tuple[onnx.ModelProto, Network | StagedNetwork]] = []


@dataclass(frozen=True)
class Artifact:
    """A plan on disk, and its manifest. Another tool's plan has none."""

    plan: Path
    manifest: Manifest | None
    cached: bool | None = None
    kernels_of: Path | None = None  # The plan whose compiled kernels a witness may start from.
    # These are read from the plan, where there is no manifest to say.
    takes_rng: bool = False
    plan_profiles: tuple[Profile, ...] = ()

    @property
    def profiles(self) -> tuple[Profile, ...]:
        return self.manifest.profiles if self.manifest else self.plan_profiles


def parse(workload: Workload, program: Program, recipe: Recipe, toolchain: Toolchain) -> Program:
    """Add the parser's refusals to the program. With a fallback, such nodes move to the CPU."""
    network = _network(workload, program, recipe, toolchain)
    refused, moved = program.blockers + network.blockers, list[Decision]()
    # The parser may find more once the first are out of its way.
    while recipe.fallback and workload.profile is not None:
        holders = top_level_nodes(program.model, (blocker.node for blocker in refused))
        if not holders.keys() - program.cpu_nodes:
            break
        program = replace(program, cpu_nodes=program.cpu_nodes.union(holders))
        held = {name for names in holders.values() for name in names}
        moved += [d for d in refused if d.node in held]
        network = _network(workload, program, recipe, toolchain)
        refused = [d for d in refused if d.node not in held and d.rule != "parser"]
        refused += network.blockers
    terms = (program.source.proto, program.origins, program.declined)
    decisions = [d for d in program.decisions if d.action != "refused"]
    decisions += in_the_models_terms(refused, *terms)
    for d in in_the_models_terms(moved, *terms):
        decisions.append(replace(d, action="fallback", why=f"runs on the CPU: {d.why}", remedy=""))
    cost = [network.cost_of_fallback()] if isinstance(network, StagedNetwork) and moved else []
    return replace(program, decisions=tuple(decisions), warnings=(*program.warnings, *cost))


def blockers_of(*given: Any) -> list[Decision]:
    """List the nodes that the parser refuses, by their own names. It takes what `parse` takes."""
    return _network(*given).blockers


def _network(
    workload: Workload, program: Program, recipe: Recipe, toolchain: Toolchain
) -> Network | StagedNetwork:
    _parsed.clear()
    model, folder, imports = program.model, program.source.folder, program.target.imports_plugins
    network: Network | StagedNetwork
    with toolchain.started() as trt:
        if not program.cpu_nodes and not any(needs_a_stage(n, imports) for n in model.graph.node):
            network = Network(trt, model, folder)
        elif workload.profile is None:  # There are no ranges to cut it into stages by.
            network = Network(trt, inline_functions(model), folder)
        elif len(workload.profiles_with(recipe.fixed_shapes)) > 1:
            raise InputError(
                "This engine runs in stages, for its plugins or --fallback, so it has one profile.",
                "Give one range that holds them all.",
            )
        else:
            most = max([0, *recipe.bound.values(), *(bound for _, bound in program.bounds)])
            sizes = (workload.profile, workload.examples, partial(observe, workload, program))
            network = StagedNetwork(trt, model, folder, *sizes, program.cpu_nodes, imports, most)
    _parsed.append((model, network))
    return network


def build(
    workload: Workload, program: Program, recipe: Recipe, toolchain: Toolchain, plan: Path
) -> tuple[Artifact, list[str]]:
    """Write the plan, from the cache if it is there. Also returns any warnings."""
    source, target = program.source, program.target
    profiles = workload.profiles_with(recipe.fixed_shapes)
    digest = graph_digest(program.model, source.folder)
    store = Store(toolchain.cache) if toolchain.cache else None
    ranges = [{name: asdict(span) for name, span in each.items()} for each in profiles]
    key = engine_key(recipe, target, source.sha256, digest, *ranges) if store else ""
    if store and (manifest := store.fetch(key, plan)):
        _parsed.clear()
        return Artifact(plan, manifest, cached=True), []
    is_parsed = bool(_parsed) and _parsed[0][0] is program.model
    network = _parsed[0][1] if is_parsed else _network(workload, program, recipe, toolchain)
    _parsed.clear()  # A network holds a copy of the weights.
    for blocker in network.blockers:
        raise ConversionError(
            f"TensorRT's parser refuses {blocker.op} {blocker.node!r} in the form that this "
            f"precision gives it: {blocker.why}.",
            "Keep its neighbours in FP32 with --keep-fp32, or choose another --precision.",
        )
    renames = network.renames() if isinstance(network, Network) else []
    plugins = {node.op_type for node in plugin_nodes(program.model)} | network.plugins_by_name()
    with toolchain.started():
        network.build(profiles, built_as(recipe.precision), plan, recipe.builder)
        shapes = network.output_shapes(profiles) if isinstance(network, Network) else {}
    manifest = Manifest(
        trtgraft=__version__,
        model_sha256=source.sha256,
        plan_sha256=sha256_of(plan),
        target=target,
        precision=recipe.precision,
        random=program.random,
        fixed_seed=program.fixed_seed,
        inputs=source.inputs,
        outputs=source.outputs,
        profiles=profiles,
        interface_changes=(*program.interface_changes, *renames),
        environment=required_environment(target.flavour, recipe.precision),
        plugins=tuple(sorted(plugins)),
        staged=isinstance(network, StagedNetwork),
        bounds=program.bounds,
        cpu_nodes=tuple(sorted(program.cpu_nodes)),
        recipe=recipe,
        graph_sha256=digest,
        output_shapes=shapes,
        state=workload.state,
    )
    warnings = []
    try:
        if store:
            store.keep(key, plan, manifest)
    except OSError as problem:
        warnings.append(f"Cannot keep the engine in {toolchain.cache}: {problem.strerror}.")
    return Artifact(plan, manifest, cached=False), warnings


def fused_layers(
    workload: Workload, program: Program, recipe: Recipe, toolchain: Toolchain
) -> list[Layer]:
    """Build the program to list its layers, each with the nodes of the model that it computes."""
    network = _network(workload, program, recipe, toolchain)
    _parsed.clear()
    if not isinstance(network, Network):
        raise ConversionError("The layers of a staged engine are not listed.")
    profiles, plan = workload.profiles_with(recipe.fixed_shapes), program.source.folder / "layers"
    with toolchain.started() as trt:
        network.build(profiles, built_as(recipe.precision), plan, recipe.builder, detailed=True)
        layers = layers_in(trt.logger.layers)
    own = {node.name for node in all_nodes(program.source.proto.graph)}

    def sources(layer: Layer) -> tuple[str, ...]:
        names = (program.origins.get(name, name) for name in layer.nodes)
        return tuple(dict.fromkeys(name for name in names if name in own))

    return [replace(layer, nodes=sources(layer)) for layer in layers]


def build_piece(piece: Piece, folder: Path, recipe: Recipe, toolchain: Toolchain) -> None:
    """Build a part of a program, only to learn whether TensorRT can."""
    with toolchain.started() as trt:
        network = Network(trt, piece.model, folder)
        for blocker in network.blockers:
            raise ConversionError(blocker.why, blocker.remedy)
        network.build(
            [piece.profile], built_as(recipe.precision), folder / "piece.engine", recipe.builder
        )
