"""Load, rewrite, build, validate."""

import shlex
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from trtgraft.core.arrays import Feeds
from trtgraft.core.errors import ConversionError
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
from trtgraft.engine.build import Network
from trtgraft.engine.flavour import TensorRT, required_environment
from trtgraft.graph.facts import Fact
from trtgraft.graph.flow import shape_inputs
from trtgraft.graph.load import load_model
from trtgraft.graph.save import save_model
from trtgraft.graph.surgery import Surgery
from trtgraft.rewrites import rewrite_model
from trtgraft.rewrites.context import Rewritten
from trtgraft.validate.cases import make_cases
from trtgraft.validate.data import read_samples
from trtgraft.validate.oracle import ORT, Oracle, OracleError, RejectedInputsError
from trtgraft.validate.repairs import repaired
from trtgraft.validate.validator import Validator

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
        self._samples = read_samples(options.inputs, inputs)
        data = [feeds for _, feeds in self._samples]
        command = shlex.join(["trtgraft", self.report.command, self.report.model])
        with suppress(*(() if needs_ranges else (MissingRangeError,))):
            self._profile = resolve_profile(
                inputs, shape_inputs(self.model), options, data, command
            )
            self.report.profile = self._profile

    def rewrite(self, target: Target) -> Rewritten:
        announce("rewriting the graph")
        examples = [] if self._profile is None else [self._example(corner) for corner in CORNERS]
        rewritten = rewrite_model(self.model, target, examples, self._options.random)
        self.report.target = target
        self.report.decisions += rewritten.decisions
        self.report.interface_changes += rewritten.interface_changes
        self.report.warn(*rewritten.warnings)
        return rewritten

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

    def parse(self, trt: TensorRT, rewritten: Rewritten) -> Network:
        path = self.model.folder / "rewritten.onnx"
        path.write_bytes(rewritten.model.SerializeToString())
        network = Network(trt, path)
        self.report.decisions += network.blockers
        return network

    def stop_at_blockers(self) -> None:
        blockers = [d for d in self.report.decisions if d.action == "refused"]
        if blockers:
            lines = (f"\n  {d.op} {d.node!r}: {d.why}" for d in blockers)
            raise ConversionError(f"Cannot convert {len(blockers)} of the nodes:{''.join(lines)}")

    def build(self, network: Network, rewritten: Rewritten, target: Target, plan: Path) -> Manifest:
        graph, precision = rewritten.model.graph, self.report.precision or "tf32"
        renames = network.renames([i.name for i in graph.input], [o.name for o in graph.output])
        self.report.interface_changes += renames
        names = {change.tensor: change.to for change in renames}
        profile = self.report.profile
        network.build({names.get(name, name): profile[name] for name in profile}, precision, plan)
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
        )

    def check_graph(self, rewritten: Rewritten) -> None:
        folder, declared = self.model.folder, {spec.name: spec for spec in self.model.outputs}
        carried = {c.tensor for c in rewritten.interface_changes if c.kind == "retyped"}

        def run(feeds: Feeds) -> Feeds:
            outputs = oracle.run(feeds)
            return outputs | {n: outputs[n].astype(declared[n].dtype) for n in carried & {*outputs}}

        try:
            if validator := self._reference():
                oracle = Oracle(repaired(rewritten.model, folder, rewritten.streams), folder)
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

    def _reference(self) -> Validator | None:
        if self._validator is None:
            model = self.model
            surgery = Surgery(model.proto, model.folder)
            cases = make_cases(surgery, model.inputs, self.report.profile, self._samples)
            try:
                self._validator = Validator(model, cases, self._options)
            except OracleError as problem:
                self.report.warn(f"There is no reference for this model: {problem}.")
                return None
            self.report.warn(*self._validator.warnings)
            if self._validator.reference != ORT:
                self.report.warn(f"{ORT} cannot run this model, so onnx.reference stood in.")
        return self._validator
