"""A model, its inputs and its reference: all that judges a graph or an engine."""

import shlex
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx

from trtgraft.core.arrays import Feeds
from trtgraft.core.errors import ConversionError, InputError, suggest
from trtgraft.core.interface import OVERFLOW_OUTPUT, RNG_INPUT
from trtgraft.core.manifest import Manifest
from trtgraft.core.options import Options
from trtgraft.core.precision import judged_as
from trtgraft.core.profile import MissingRangeError, resolve_profile
from trtgraft.core.progress import announce
from trtgraft.core.report import Report
from trtgraft.core.shapes import CORNERS, Profile
from trtgraft.graph.analysis.facts import Fact
from trtgraft.graph.analysis.flow import shape_inputs
from trtgraft.graph.io.load import inline_functions, load_model
from trtgraft.graph.parts.ancestors import computing
from trtgraft.graph.surgery import Surgery
from trtgraft.rewrites import PASSES
from trtgraft.rewrites.context import Rewritten
from trtgraft.validate.cases import Case, make_cases
from trtgraft.validate.emulate import emulated
from trtgraft.validate.oracle import ORT, Oracle, OracleError, RejectedInputsError
from trtgraft.validate.reference_graph import repaired
from trtgraft.validate.samples import read_samples
from trtgraft.validate.validator import Validator

if TYPE_CHECKING:
    from trtgraft.runtime.loaded_engine import Engine

Runner = Callable[[Feeds], Feeds]


def run_case(engine: "Engine", feeds: Feeds) -> Feeds:
    """A case may hold more than the engine takes."""
    names = [RNG_INPUT, *(spec.name for spec in engine.inputs)]
    return engine.run({name: feeds[name] for name in names})


class Subject:
    def __init__(self, path: Path, folder: Path, report: Report) -> None:
        announce("loading the model")
        self.model = load_model(path, folder)
        self.report = report
        self.options = Options()
        self._samples: list[tuple[str, Feeds]] = []
        self._profile: Profile | None = None
        self._validator: Validator | None = None
        self.on_cpu: set[str] = set()
        self.is_cast = False  # to a half type, which ONNX Runtime can only emulate

    def configure(self, options: Options, needs_ranges: bool = True) -> None:
        self.options, inputs = options, self.model.inputs
        _check_names(options, [spec.name for spec in self.model.outputs])
        if (options.keep_fp32 or options.half_io) and options.precision in (None, "tf32", "fp32"):
            self.report.warn("--keep-fp32 and --half-io need --precision fp16, bf16 or auto.")
        self._samples = read_samples(options.inputs, inputs)
        data = [feeds for _, feeds in self._samples]
        command = shlex.join(["trtgraft", self.report.command, self.report.model])
        with suppress(*(() if needs_ranges else (MissingRangeError,))):
            self._profile = resolve_profile(
                inputs, shape_inputs(self.model), options, data, command
            )
            self.report.profile = self._profile

    def __getstate__(self) -> dict[str, Any]:
        """A copy in another process starts ONNX Runtime afresh."""
        return {**vars(self), "_validator": None}

    def _observe(self, model: onnx.ModelProto) -> list[Feeds] | None:
        """The outputs of part of a rewritten model, for each case on which it runs."""
        if self._profile is None:
            return None
        announce("measuring sizes that are computed from data")
        runs = []
        with suppress(OracleError):
            run = self.emulator(model) if self.is_cast else self._oracle_for(model).run
            for case in self.cases:
                with suppress(OracleError):
                    runs.append(run(case.feeds))
        return runs

    def _oracle_for(self, model: onnx.ModelProto, rewritten: Rewritten | None = None) -> Oracle:
        bounds = rewritten.bounds if rewritten else ()
        return Oracle(self.runnable(model, rewritten), self.model.folder, bounds=bounds)

    def runnable(self, model: onnx.ModelProto, rewritten: Rewritten | None) -> onnx.ModelProto:
        """In plain ONNX, with known noise."""
        plain = inline_functions(model) if model.functions else model
        return repaired(plain, self.model.folder, rewritten.streams if rewritten else None)

    def emulator(
        self, model: onnx.ModelProto, rewritten: Rewritten | None = None, tf32: bool = False
    ) -> Runner:
        """Runs a graph with half tensors on the CPU, rounding each as an engine would."""
        graph, halves = emulated(self.runnable(model, rewritten), tf32=tf32)
        oracle = Oracle(graph, self.model.folder, bounds=rewritten.bounds if rewritten else ())

        def rounded(arrays: Feeds) -> Feeds:
            with np.errstate(over="ignore"):
                return arrays | {n: arrays[n].astype(halves[n]) for n in halves.keys() & arrays}

        return lambda feeds: rounded(oracle.run(rounded(feeds)))

    @property
    def has_ranges(self) -> bool:
        """Without them, there are no inputs to run."""
        return self._profile is not None

    def examples(self) -> list[dict[str, Fact]]:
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

    def check_graph(self, rewritten: Rewritten) -> None:
        declared = {spec.name: spec for spec in self.model.outputs}
        carried = {c.tensor for c in rewritten.interface_changes if c.kind == "retyped"}

        def run(feeds: Feeds) -> Feeds:
            if alarm:  # by itself first, since a size that is cut short may break a later node
                alarm.run(feeds)
            outputs = oracle.run(feeds)
            return outputs | {n: outputs[n].astype(declared[n].dtype) for n in carried & {*outputs}}

        try:
            if validator := self.reference():
                oracle, alarm = self._oracle_for(rewritten.model, rewritten), None
                if rewritten.bounds and self.options.bound:
                    alarm = self._oracle_for(
                        computing(rewritten.model, [OVERFLOW_OUTPUT]), rewritten
                    )
                self.report.checks += validator.check("graph", run, "fp32")
                self.report.warn(*validator.warnings)
        except RejectedInputsError as problem:
            limits = " ".join(w for w in rewritten.warnings if "the engine fails" in w)
            cause = limits or "This is a fault in trtgraft: please report it with the model."
            raise ConversionError(
                f"The rewritten graph rejects inputs that the model takes ({problem}). {cause}"
            ) from None
        except OracleError as problem:
            self.report.warn(f"The rewritten graph was not checked: {problem}.")

    def check_engine(self, engine: "Engine", manifest: Manifest | None) -> None:
        stock = manifest is not None and manifest.random == "stock"
        noise = "seeded" if engine.takes_rng else "stock" if stock else "unknown"
        run = partial(run_case, engine)
        if validator := self.reference():
            precision = judged_as(self.report.precision or "tf32")
            self.report.checks += validator.check("engine", run, precision, noise)
            self.report.warn(*validator.warnings)
            self.report.hints += validator.hints

    @cached_property
    def cases(self) -> list[Case]:
        """The sets of inputs that are checked."""
        surgery = Surgery(self.model.proto, self.model.folder)
        return make_cases(surgery, self.model.inputs, self.report.profile, self._samples)

    def reference(self) -> Validator | None:
        if self._validator is None:
            try:
                self._validator = Validator(self.model, self.cases, self.options)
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
