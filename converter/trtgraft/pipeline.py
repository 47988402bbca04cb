"""Load, rewrite, build, validate."""

import shlex
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from trtgraft.core.arrays import Feeds
from trtgraft.core.errors import ConversionError, InputError, suggest
from trtgraft.core.files import sha256_of
from trtgraft.core.interface import RNG_INPUT
from trtgraft.core.manifest import Manifest
from trtgraft.core.options import Options
from trtgraft.core.profile import MissingRangeError, resolve_profile
from trtgraft.core.progress import announce
from trtgraft.core.report import Report
from trtgraft.core.shapes import CORNERS, Profile
from trtgraft.core.target import Target
from trtgraft.core.version import __version__
from trtgraft.engine.build import Network, parser_probe
from trtgraft.engine.extensions import load_extensions, parser_imports_plugins
from trtgraft.engine.flavour import TensorRT, check_can_build, required_environment
from trtgraft.engine.staging import StagedNetwork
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
        settings = replace(settings, disabled=frozenset(options.disable))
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
        return self.rewrite(target, external=external, parses=parser_probe(trt, self.model.folder))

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
        model, folder, profile = rewritten.model, self.model.folder, self._profile
        network: Network | StagedNetwork
        if not plugin_nodes(model) or rewritten.target.imports_plugins:
            network = Network(trt, model, folder)
        elif profile is None:  # `inspect`, with no ranges to cut by
            network = Network(trt, inline_functions(model), folder)
        else:
            network = StagedNetwork(trt, model, folder, profile, self._examples())
        self.report.decisions += network.blockers
        return network

    def stop_at_blockers(self) -> None:
        blockers = [d for d in self.report.decisions if d.action == "refused"]
        if blockers:
            lines = (f"\n  {d.op} {d.node!r}: {d.why}" for d in blockers)
            raise ConversionError(f"Cannot convert {len(blockers)} of the nodes:{''.join(lines)}")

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
        )

    def check_graph(self, rewritten: Rewritten) -> None:
        folder, declared = self.model.folder, {spec.name: spec for spec in self.model.outputs}
        carried = {c.tensor for c in rewritten.interface_changes if c.kind == "retyped"}

        def run(feeds: Feeds) -> Feeds:
            outputs = oracle.run(feeds)
            return outputs | {n: outputs[n].astype(declared[n].dtype) for n in carried & {*outputs}}

        try:
            if validator := self._reference():
                plain = rewritten.model
                plain = inline_functions(plain) if plain.functions else plain
                oracle = Oracle(repaired(plain, folder, rewritten.streams), folder)
                self.report.checks += validator.check("graph", run, "fp32")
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
