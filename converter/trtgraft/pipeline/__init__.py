"""Load, rewrite, build, validate."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

from trtgraft.core.errors import ConversionError
from trtgraft.core.files import sha256_of
from trtgraft.core.manifest import Manifest
from trtgraft.core.precision import built_as
from trtgraft.core.progress import announce
from trtgraft.core.report import Decision
from trtgraft.core.target import Target
from trtgraft.core.version import __version__
from trtgraft.engine.blockers import in_the_models_terms, top_level_nodes
from trtgraft.engine.build import Network
from trtgraft.engine.parser import refusal_probe
from trtgraft.engine.staging import StagedNetwork
from trtgraft.graph.io.load import inline_functions
from trtgraft.graph.io.save import save_model
from trtgraft.graph.plugin_nodes import plugin_nodes
from trtgraft.graph.protos import all_nodes
from trtgraft.pipeline.subject import Subject
from trtgraft.rewrites import rewrite_model
from trtgraft.rewrites.context import Rewritten, Settings
from trtgraft.rewrites.precision.compensate import sharpened
from trtgraft.rewrites.precision.eligible import has_own_types, with_bfloat16_operators
from trtgraft.trt.extensions import load_extensions, parser_imports_plugins
from trtgraft.trt.flavour import TensorRT, check_can_build, required_environment
from trtgraft_plugins import PluginError

_FALLBACK_ADVICE = (
    "\n`--fallback onnxruntime` runs such nodes on the CPU, if ONNX Runtime has them."
)


class Pipeline(Subject):
    """The steps for one model. Each adds what it learns to the report."""

    def rewrite(self, target: Target, **abilities: Any) -> Rewritten:
        """`abilities` are the fields of `Settings` that only a TensorRT can supply."""
        announce("rewriting the graph")
        options = self.options
        if self.report.precision == "bf16" and has_own_types(self.model.proto):
            self.report.precision = "fp16"  # only its FP16 nodes change, so no wider limit applies
        settings = Settings(target, self.examples(), options.random, options.lower, **abilities)
        settings = replace(settings, precision=self.report.precision or options.precision or "tf32")
        disabled = frozenset(options.disable)
        settings = replace(settings, disabled=disabled, bounds=options.bound, observe=self._observe)
        model = with_bfloat16_operators(self.model) if settings.precision == "bf16" else self.model
        try:
            rewritten = rewrite_model(model, settings)
        except PluginError as problem:
            raise ConversionError(f"{problem} Use `--lower native`.") from None
        self.report.hints += rewritten.hints
        self.report.target = target
        self.report.decisions += rewritten.decisions
        self.report.interface_changes += rewritten.interface_changes
        self.report.warn(*rewritten.warnings)
        return rewritten

    def rewrite_for(self, trt: TensorRT) -> Rewritten:
        """Load `--plugins`, and ask the parser about plugins if any might be used."""
        options, target = self.options, trt.target
        external = load_extensions(trt, options.plugins)
        has_products = any(node.op_type == "CumProd" for node in all_nodes(self.model.proto.graph))
        if options.plugins or "plugin" in options.lower.values() or has_products:
            check_can_build(trt)
            target = replace(target, imports_plugins=parser_imports_plugins(trt))
        return self.rewrite(
            target, external=external, refusal=refusal_probe(trt, self.model.folder)
        )

    def save(self, rewritten: Rewritten, path: Path) -> None:
        written = map(str, save_model(rewritten.model, self.model.folder, path))
        self.report.written = list(dict.fromkeys([*self.report.written, *written]))

    def parse(self, trt: TensorRT, rewritten: Rewritten) -> Network | StagedNetwork:
        report, network = self.report, self._network(trt, rewritten, ())
        refused = [d for d in report.decisions if d.action == "refused"] + network.blockers
        report.decisions = [d for d in report.decisions if d.action != "refused"]
        moved: list[Decision] = []
        # The parser may find more once the first are out of its way.
        while self.options.fallback and self._profile is not None:
            holders = top_level_nodes(rewritten.model, (blocker.node for blocker in refused))
            if not holders.keys() - self.on_cpu:
                break
            self.on_cpu.update(holders)
            held = {name for names in holders.values() for name in names}
            moved += [d for d in refused if d.node in held]
            network = self._network(trt, rewritten, self.on_cpu)
            ours = [d for d in refused if d.node not in held and d.rule != "parser"]
            refused = ours + network.blockers
        terms = (self.model.proto, rewritten.origins, rewritten.declined)
        report.decisions += in_the_models_terms(refused, *terms)
        report.decisions += [
            replace(d, action="fallback", why=f"runs on the CPU: {d.why.partition(';')[0]}")
            for d in in_the_models_terms(moved, *terms)
        ]
        if isinstance(network, StagedNetwork) and self.on_cpu:
            report.warn(network.cost_of_fallback())
        return network

    def parse_again(self, trt: TensorRT, variant: Rewritten) -> Network | StagedNetwork:
        """Another form of the graph that `parse` was given, with the same nodes on the CPU."""
        return self._network(trt, variant, self.on_cpu)

    def parse_or_refuse(self, trt: TensorRT, variant: Rewritten) -> Network | StagedNetwork:
        """The same, for a form that has no other to fall back on."""
        network = self.parse_again(trt, variant)
        for blocker in network.blockers:
            raise ConversionError(
                f"TensorRT's parser refuses {blocker.node!r} in the form that this precision "
                f"gives it: {blocker.why.partition(';')[0]}. Choose another --precision."
            )
        return network

    def _network(
        self, trt: TensorRT, rewritten: Rewritten, on_cpu: Collection[str]
    ) -> Network | StagedNetwork:
        model, folder, profile = rewritten.model, self.model.folder, self._profile
        imports = rewritten.target.imports_plugins
        if self.report.precision != "fp32":
            model = sharpened(model, self.model.proto, folder)
        if not on_cpu and (imports or not plugin_nodes(model)):
            return Network(trt, model, folder)
        if profile is None:  # `inspect`, with no ranges to cut by
            return Network(trt, inline_functions(model), folder)
        most = max([0, *self.options.bound.values(), *(bound for _, bound in rewritten.bounds)])
        return StagedNetwork(
            trt, model, folder, profile, self.examples(), self._observe, on_cpu, imports, most
        )

    def stop_at_blockers(self) -> None:
        blockers = [d for d in self.report.decisions if d.action == "refused"]
        if blockers:
            lines = (f"\n  {d.op} {d.node!r}: {d.why}" for d in blockers)
            way_out = "" if self.options.fallback else _FALLBACK_ADVICE
            raise ConversionError(
                f"Cannot convert {len(blockers)} of the nodes:{''.join(lines)}{way_out}"
            )

    def build(self, network: Network | StagedNetwork, rewritten: Rewritten, plan: Path) -> Manifest:
        target, profile = rewritten.target, self.report.profile
        precision = self.report.precision or "tf32"
        if isinstance(network, Network):
            self.report.interface_changes += network.renames()
        network.build(profile, built_as(precision), plan)
        return Manifest(
            trtgraft=__version__,
            model_sha256=self.model.sha256,
            plan_sha256=sha256_of(plan),
            target=target,
            precision=precision,
            random=rewritten.random,
            fixed_seed=rewritten.fixed_seed,
            inputs=self.model.inputs,
            outputs=self.model.outputs,
            profiles=(profile,),
            interface_changes=tuple(self.report.interface_changes),
            environment=required_environment(target.flavour, precision),
            lower=self.options.lower,
            plugins=tuple(sorted({node.op_type for node in plugin_nodes(rewritten.model)})),
            plugin_sources=self.options.plugins,
            staged=isinstance(network, StagedNetwork),
            bounds=rewritten.bounds,
            cpu_nodes=tuple(sorted(self.on_cpu)),
        )
