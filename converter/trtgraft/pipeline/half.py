"""The half-precision forms of one rewritten graph."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from trtgraft.core.errors import InputError
from trtgraft.core.manifest import read_for_replay
from trtgraft.core.options import Options
from trtgraft.core.precision import HALF_TYPES, Choice, Types
from trtgraft.core.progress import announce
from trtgraft.graph.analysis.infer import infer
from trtgraft.graph.protos import all_nodes
from trtgraft.graph.surgery import Surgery
from trtgraft.pipeline.subject import Subject
from trtgraft.rewrites.context import Rewritten
from trtgraft.rewrites.precision.cast import Caster, count_types
from trtgraft.rewrites.precision.eligible import has_own_types
from trtgraft.rewrites.precision.policy import choose
from trtgraft.rewrites.precision.ranges import measure_ranges
from trtgraft.rewrites.precision.view import View
from trtgraft.rewrites.precision.widen_overflows import choose_repairs, repair
from trtgraft.validate.cases import Case
from trtgraft.validate.emulate import emulated


def starting_precision(options: Options) -> str:
    if not options.replay:
        return options.precision or "tf32"
    recorded = read_for_replay(Path(options.replay)).precision
    if options.precision not in (None, "auto", recorded):
        raise InputError(
            f"--replay gives {recorded}, and --precision asks for {options.precision}. Drop one."
        )
    return recorded


class HalfGraphs:
    """A choice of None leaves the graph as it is."""

    def __init__(self, subject: Subject, rewritten: Rewritten, precision: str) -> None:
        self._subject, self._rewritten, self._precision = subject, rewritten, precision

    @cached_property
    def view(self) -> View:
        model, rewritten = self._subject.model, self._rewritten
        nodes = {node.name: node for node in all_nodes(model.proto.graph)}
        origins = {new: nodes[old] for new, old in rewritten.origins.items() if old in nodes}
        half = np.dtype(HALF_TYPES[self._precision])
        return View(Surgery(rewritten.model, model.folder), half, origins)

    @cached_property
    def _caster(self) -> Caster:
        return Caster(self._rewritten.model, self.view)

    def first_choice(self, cases: Sequence[Case] | None = None) -> Choice | None:
        """The one to replay, or else what the rules find on `cases`; by default, on all."""
        subject, options = self._subject, self._subject.options
        if options.replay:
            return self._replayed(Path(options.replay))
        if why := has_own_types(subject.model.proto):
            subject.report.warn(
                f"The model {why} already, so it keeps its own types, but for nodes that overflow."
            )
            if options.keep_fp32 or options.half_io:
                subject.report.warn("--keep-fp32 and --half-io do nothing for such a model.")
            self._measure(cases)
            return choose_repairs(self.view)
        self._measure(cases)
        return choose(self.view, options.keep_fp32, subject.on_cpu, options.half_io)

    def _replayed(self, path: Path) -> Choice | None:
        choice = read_for_replay(path).choice
        if choice and choice.structure != self.view.structure:
            raise InputError(
                f"--replay: {path} is for another graph. The model's nodes, the options, or the "
                "release of trtgraft or TensorRT differ. Convert without --replay to choose again."
            )
        return choice

    def _measure(self, cases: Sequence[Case] | None) -> None:
        subject, view, model = self._subject, self.view, self._rewritten.model
        if subject.has_ranges:
            announce("measuring the range of every tensor")
            runs = [case.feeds for case in (subject.cases if cases is None else cases)]
            runnable, _ = emulated(subject.runnable(model, self._rewritten), exact=True)
            view.spans = measure_ranges(runnable, subject.model.folder, runs)
            view.largest = infer(model, subject.examples()[-1])
        if view.nodes and not view.spans:
            subject.report.warn(
                "The tensors' ranges could not be measured, so only constants were checked for "
                "overflow. That takes shapes or --inputs, and a model that ONNX Runtime can run."
            )

    def has_half_nodes(self, choice: Choice | None) -> bool:
        return bool(choice and (choice.only_repairs or len(choice.kept) < len(self.view.nodes)))

    def cast(self, choice: Choice | None) -> Rewritten:
        if choice is None or not self.has_half_nodes(choice):
            return self._rewritten
        self._subject.is_cast = True
        if choice.only_repairs:
            model = repair(self._rewritten.model, self._subject.model.folder, choice)
            return replace(self._rewritten, model=model)
        model, new = self._caster.cast(choice)
        changes = {(c.tensor, c.kind): c for c in (*self._rewritten.interface_changes, *new)}
        return replace(self._rewritten, model=model, interface_changes=list(changes.values()))

    def adopt(self, choice: Choice | None) -> Rewritten:
        """Cast, and make this the graph that the report describes."""
        announce("writing the precision into the graph")
        final, report = self.cast(choice), self._subject.report
        report.interface_changes = list(final.interface_changes)
        report.types = Types(*count_types(final.model))
        if choice:
            report.types = replace(report.types, kept=choice.kept, masks=choice.masks)
        if report.precision in HALF_TYPES and not self.has_half_nodes(choice):
            report.precision = "tf32"  # nothing was cast, so nothing excuses a wider limit
        return final
