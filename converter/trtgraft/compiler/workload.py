"""The workload: a model, the shapes that its engine must serve, and how it is judged."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from trtgraft.core.arrays import Feeds
from trtgraft.core.errors import InputError, suggest
from trtgraft.core.options import Options
from trtgraft.core.output_limits import Tolerances
from trtgraft.core.profile import MissingRangeError, resolve_profile
from trtgraft.core.shapes import CORNERS, Profile
from trtgraft.graph.analysis.facts import Fact
from trtgraft.graph.analysis.flow import shape_inputs
from trtgraft.graph.io.load import Model
from trtgraft.graph.surgery import Surgery
from trtgraft.rewrites.lowering.plugins.external import with_operators_defined
from trtgraft.trt.extensions import load_extensions
from trtgraft.validate.cases import Case, is_at, make_cases
from trtgraft.validate.held_out import hold_out
from trtgraft.validate.reference import load_reference
from trtgraft.validate.samples import read_samples
from trtgraft.validate.validator import Validator


@dataclass(frozen=True, eq=False)
class Workload:
    """What is to be converted. It says nothing of how: that is the recipe."""

    model: Model
    reference: Model  # The model that results are compared with, which is usually the same one.
    profile: Profile | None  # None if no ranges were given, so that nothing can be run or built.
    samples: Sequence[tuple[str, Feeds]] = ()
    tolerances: Tolerances = field(default_factory=Tolerances)
    holds_out: bool = False  # Some cases are kept from a search.
    checked: Profile | None = None  # The part of the profile that the cases cover, if not all.
    # The model whose interface is judged, if `reference` is the user's --reference.
    subject: Model | None = None
    plugins: tuple[str, ...] = ()  # Their rewrites define the operators that ONNX Runtime lacks.

    def __getstate__(self) -> dict[str, Any]:
        """Leave out what is cached, which another process works out again if it needs it."""
        return {each.name: getattr(self, each.name) for each in fields(self)}

    @cached_property
    def cases(self) -> list[Case]:
        """The sets of inputs that are checked: the user's samples first, then generated ones."""
        model, profile = self.subject or self.reference, self.checked or self.profile or {}
        setting = (Surgery(model.proto, model.folder), model.inputs, profile)
        cases = make_cases(*setting, self.samples)
        return hold_out(cases, *setting) if self.holds_out else cases

    @cached_property
    def validator(self) -> Validator:
        """The judge of every graph and engine. Raises OracleError if nothing runs the reference."""
        subject = self.subject or self.reference
        return Validator(self.runnable_reference, self.cases, self.tolerances, subject)

    @cached_property
    def runnable_reference(self) -> Model:
        """The reference, with the user's definition of each operator that ONNX Runtime lacks."""
        return with_operators_defined(self.reference, load_extensions(None, self.plugins))

    @property
    def usual_feeds(self) -> Feeds:
        """The inputs of the first case at the opt shapes."""
        return next(c.feeds for c in self.cases if is_at(c.feeds, self.profile or {}, "opt"))

    @property
    def examples(self) -> list[dict[str, Fact]]:
        """What is known of the dynamic inputs at the profile's min, opt and max."""
        return [] if self.profile is None else [self._example(self.profile, c) for c in CORNERS]

    def _example(self, profile: Profile, corner: str) -> dict[str, Fact]:
        facts = {}
        for spec in self.model.inputs:
            span = profile.get(spec.name)
            if span and span.of_values:
                values = np.array(span.at(corner), spec.dtype)
                facts[spec.name] = Fact.of_array(values if spec.shape else values.reshape(()))
            elif span:
                facts[spec.name] = Fact(np.dtype(spec.dtype), span.at(corner))
        return facts


def workload_of(
    model: Model, options: Options, command: str = "trtgraft", needs_ranges: bool = True
) -> Workload:
    """Read the samples and settle the profile. `command` starts the line that asks for ranges."""
    outputs = [spec.name for spec in model.outputs]
    for name in options.outputs.keys() - {"*", *outputs}:
        raise InputError(f"The model has no output {name!r} to limit.", suggest(name, outputs))
    samples = read_samples(options.inputs, model.inputs)
    data = [feeds for _, feeds in samples]
    try:
        profile = resolve_profile(model.inputs, shape_inputs(model), options, data, command)
    except MissingRangeError:
        if needs_ranges:
            raise
        profile = None
    searches = options.precision == "auto" and not options.replay
    workload = Workload(model, model, profile, samples, options.tolerances, holds_out=searches)
    if options.reference:
        reference = load_reference(Path(options.reference), model)
        workload = replace(workload, reference=reference, subject=model)
    return replace(workload, plugins=options.plugins)
