"""Load, rewrite, build, validate."""

import shlex
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx

from trtgraft.core.arrays import Feeds
from trtgraft.core.errors import ConversionError, InputError, suggest
from trtgraft.core.files import sha256_of
from trtgraft.core.interface import OVERFLOW_OUTPUT, RNG_INPUT
from trtgraft.core.manifest import Manifest
from trtgraft.core.options import Options
from trtgraft.core.profile import MissingRangeError, resolve_profile
from trtgraft.core.progress import announce
from trtgraft.core.report import Decision, Report
from trtgraft.core.shapes import CORNERS, Profile
from trtgraft.core.target import Target
from trtgraft.core.version import __version__
from trtgraft.engine.acceptance import refusal_probe
from trtgraft.engine.blockers import in_the_models_terms, top_level_nodes
from trtgraft.engine.build import Network
from trtgraft.engine.extensions import load_extensions, parser_imports_plugins
from trtgraft.engine.flavour import TensorRT, check_can_build, required_environment
from trtgraft.engine.staging import StagedNetwork
from trtgraft.graph.extract import computing
from trtgraft.graph.facts import Fact
from trtgraft.graph.flow import shape_inputs
from trtgraft.graph.load import inline_functions, load_model
from trtgraft.graph.plugin_nodes import plugin_nodes
from trtgraft.graph.protos import all_nodes
from trtgraft.graph.save import save_model
from trtgraft.graph.surgery import Surgery
from trtgraft.rewrites import PASSES, rewrite_model
from trtgraft.rewrites.context import Rewritten, Settings
from trtgraft.validate.cases import Case, make_cases
from trtgraft.validate.data import read_samples
from trtgraft.validate.oracle import ORT, Oracle, OracleError, RejectedInputsError
from trtgraft.validate.repairs import repaired
from trtgraft.validate.validator import Validator
from trtgraft_plugins import PluginError

if TYPE_CHECKING:
    from trtgraft.engine.runner import Engine

_FALLBACK_ADVICE = (
    "\n`--fallback onnxruntime` runs such nodes on the CPU, if ONNX Runtime has them."
)


class Pipeline:
    """The steps for one model. Each adds what it learns to the report."""

    def __init__(self, path: Path, folder: Path, report: Report) -> None:
        announce("loading the model")
        self.model = load_model(path, folder)
        self.report = report
        self._options = Options()
        self._samples: list[tuple[str, Feeds]] = []
        self._profile: Profile | None = None
        self._validator: Validator | None = None
        self._on_cpu: set[str] = set()

    def configure(self, options: Options, needs_ranges: bool = True) -> None:
        self._options, inputs = options, self.model.inputs
        _check_names(options, [spec.name for spec in self.model.outputs])
        self._samples = read_samples(options.inputs, inputs)
        data = [feeds for _, feeds in self._samples]
        command = shlex.join(["trtgraft", self.report.command, self.report.model])
        with suppress(*(() if needs_ranges else (MissingRangeError,))):
            self._profile = resolve_profile(
                inputs, shape_inputs(self.model), options, data, command
            )
            self.report.profile = self._profile

    def rewrite(self, target: Target, **abilities: Any) -> Rewritten:
        """`abilities` are the fields of `Settings` that only a TensorRT can supply."""
        announce("rewriting the graph")
        options = self._options
        settings = Settings(target, self._examples(), options.random, options.lower, **abilities)
        settings = replace(settings, precision=self.report.precision or options.precision or "tf32")
        disabled = frozenset(options.disable)
        settings = replace(settings, disabled=disabled, bounds=options.bound, observe=self._observe)
        try:
            rewritten = rewrite_model(self.model, settings)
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
        options, target = self._options, trt.target
        external = load_extensions(trt, options.plugins)
        has_products = any(node.op_type == "CumProd" for node in all_nodes(self.model.proto.graph))
        if options.plugins or "plugin" in options.lower.values() or has_products:
            check_can_build(trt)
            target = replace(target, imports_plugins=parser_imports_plugins(trt))
        return self.rewrite(
            target, external=external, refusal=refusal_probe(trt, self.model.folder)
        )

    def _observe(self, model: onnx.ModelProto) -> list[Feeds] | None:
        """The outputs of part of a rewritten model, for each case on which it runs."""
        if self._profile is None:
            return None
        announce("measuring sizes that are computed from data")
        runs = []
        with suppress(OracleError):
            oracle = self._oracle_for(model)
            for case in self.cases:
                with suppress(OracleError):
                    runs.append(oracle.run(case.feeds))
        return runs

    def _oracle_for(self, model: onnx.ModelProto, rewritten: Rewritten | None = None) -> Oracle:
        folder, plain = self.model.folder, inline_functions(model) if model.functions else model
        streams, bounds = (rewritten.streams, rewritten.bounds) if rewritten else (None, ())
        return Oracle(repaired(plain, folder, streams), folder, bounds=bounds)

    def _examples(self) -> list[dict[str, Fact]]:
        return [] if self._profile is None else [self._example(corner) for corner in CORNERS]

    def _example(self, corner: str) -> dict[str, Fact]:
        facts = {}
        for spec in self.model.inputs:
            span = self.report.profile.get(spec.name)
            if span and span.of_values:
                values = np.array(span.at(corner), spec.dtype)
                facts[spec.name] = Fact.of_array(values if spec.shape else values.reshape(()))
            elif span:
                facts[spec.name] = Fact(np.dtype(spec.dtype), span.at(corner))
        return facts

    def save(self, rewritten: Rewritten, path: Path) -> None:
        self.report.written += map(str, save_model(rewritten.model, self.model.folder, path))

    def parse(self, trt: TensorRT, rewritten: Rewritten) -> Network | StagedNetwork:
        report, network = self.report, self._network(trt, rewritten, ())
        refused = [d for d in report.decisions if d.action == "refused"] + network.blockers
        report.decisions = [d for d in report.decisions if d.action != "refused"]
        moved: list[Decision] = []
        # The parser may find more once the first are out of its way.
        while self._options.fallback and self._profile is not None:
            holders = top_level_nodes(rewritten.model, (blocker.node for blocker in refused))
            if not holders.keys() - self._on_cpu:
                break
            self._on_cpu.update(holders)
            moved += [
                b for b in refused if b.node in {n for held in holders.values() for n in held}
            ]
            network = self._network(trt, rewritten, self._on_cpu)
            refused = network.blockers
        terms = (self.model.proto, rewritten.origins, rewritten.declined)
        report.decisions += in_the_models_terms(refused, *terms)
        report.decisions += [
            replace(d, action="fallback", why=f"runs on the CPU: {d.why.partition(';')[0]}")
            for d in in_the_models_terms(moved, *terms)
        ]
        if isinstance(network, StagedNetwork) and self._on_cpu:
            report.warn(network.cost_of_fallback())
        return network

    def _network(
        self, trt: TensorRT, rewritten: Rewritten, on_cpu: Collection[str]
    ) -> Network | StagedNetwork:
        model, folder, profile = rewritten.model, self.model.folder, self._profile
        imports = rewritten.target.imports_plugins
        if not on_cpu and (imports or not plugin_nodes(model)):
            return Network(trt, model, folder)
        if profile is None:  # `inspect`, with no ranges to cut by
            return Network(trt, inline_functions(model), folder)
        examples = self._examples()
        return StagedNetwork(trt, model, folder, profile, examples, self._observe, on_cpu, imports)

    def stop_at_blockers(self) -> None:
        blockers = [d for d in self.report.decisions if d.action == "refused"]
        if blockers:
            lines = (f"\n  {d.op} {d.node!r}: {d.why}" for d in blockers)
            way_out = "" if self._options.fallback else _FALLBACK_ADVICE
            raise ConversionError(
                f"Cannot convert {len(blockers)} of the nodes:{''.join(lines)}{way_out}"
            )

    def build(self, network: Network | StagedNetwork, rewritten: Rewritten, plan: Path) -> Manifest:
        target, profile = rewritten.target, self.report.profile
        precision = self.report.precision or "tf32"
        if isinstance(network, Network):
            self.report.interface_changes += network.renames()
        network.build(profile, precision, plan)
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
            lower=self._options.lower,
            plugins=tuple(sorted({node.op_type for node in plugin_nodes(rewritten.model)})),
            plugin_sources=self._options.plugins,
            staged=isinstance(network, StagedNetwork),
            bounds=rewritten.bounds,
            cpu_nodes=tuple(sorted(self._on_cpu)),
        )

    def check_graph(self, rewritten: Rewritten) -> None:
        declared = {spec.name: spec for spec in self.model.outputs}
        carried = {c.tensor for c in rewritten.interface_changes if c.kind == "retyped"}

        def run(feeds: Feeds) -> Feeds:
            if alarm:  # by itself first, since a size that is cut short may break a later node
                alarm.run(feeds)
            outputs = oracle.run(feeds)
            return outputs | {n: outputs[n].astype(declared[n].dtype) for n in carried & {*outputs}}

        try:
            if validator := self._reference():
                oracle, alarm = self._oracle_for(rewritten.model, rewritten), None
                if rewritten.bounds and self._options.bound:
                    alarm = self._oracle_for(
                        computing(rewritten.model, [OVERFLOW_OUTPUT]), rewritten
                    )
                self.report.checks += validator.check("graph", run, "fp32")
                self.report.warn(*validator.warnings)
        except RejectedInputsError as problem:
            raise ConversionError(
                f"The rewritten graph rejects inputs that the model takes ({problem}). "
                "This is a fault in trtgraft: please report it with the model."
            ) from None
        except OracleError as problem:
            self.report.warn(f"The rewritten graph was not checked: {problem}.")

    def check_engine(self, engine: "Engine", manifest: Manifest | None) -> None:
        names = [RNG_INPUT, *(spec.name for spec in engine.inputs)]
        stock = manifest is not None and manifest.random == "stock"
        noise = "seeded" if engine.takes_rng else "stock" if stock else "unknown"

        def run(feeds: Feeds) -> Feeds:
            return engine.run({name: feeds[name] for name in names})

        if validator := self._reference():
            self.report.checks += validator.check(
                "engine", run, self.report.precision or "tf32", noise
            )
            self.report.warn(*validator.warnings)
            self.report.hints += validator.hints

    @cached_property
    def cases(self) -> list[Case]:
        """The sets of inputs that are checked."""
        surgery = Surgery(self.model.proto, self.model.folder)
        return make_cases(surgery, self.model.inputs, self.report.profile, self._samples)

    def _reference(self) -> Validator | None:
        if self._validator is None:
            try:
                self._validator = Validator(self.model, self.cases, self._options)
            except OracleError as problem:
                self.report.warn(f"There is no reference for this model: {problem}.")
                return None
            self.report.warn(*self._validator.warnings)
            if self._validator.reference != ORT:
                self.report.warn(f"{ORT} cannot run this model, so onnx.reference stood in.")
        return self._validator


def _check_names(options: Options, outputs: list[str]) -> None:
    for name in options.outputs.keys() - {"*", *outputs}:
        raise InputError(f"The model has no output {name!r} to limit. {suggest(name, outputs)}")
    passes = [rewrite.__name__ for rewrite in PASSES]
    for name in set(options.disable) - set(passes):
        raise InputError(f"There is no rewrite pass {name!r} to disable. {suggest(name, passes)}")
