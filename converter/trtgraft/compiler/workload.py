"""The workload: a model, the shapes that its engine must serve, and how it is judged."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from trtgraft.compiler.decoder import buffered_samples, with_decoding_profiles, with_state
from trtgraft.core.arrays import Feeds
from trtgraft.core.errors import InputError, suggest
from trtgraft.core.options import Options
from trtgraft.core.output_limits import Tolerances
from trtgraft.core.profile import extents_of
from trtgraft.core.profile_sets import (
    Extents,
    best_profile,
    contains,
    distinct,
    fixed_at,
    resolve_profiles,
    union,
)
from trtgraft.core.progress import announce
from trtgraft.core.range_request import MissingRangeError, RangeRequest
from trtgraft.core.shapes import Profile
from trtgraft.core.state import State
from trtgraft.graph.analysis.facts import Fact
from trtgraft.graph.analysis.flow import shape_inputs
from trtgraft.graph.io.fixed_inputs import fixed_arrays, with_constants
from trtgraft.graph.io.input_shapes import fitted
from trtgraft.graph.io.load import Model
from trtgraft.rewrites.lowering.plugins.external import with_operators_defined
from trtgraft.trt.extensions import load_extensions
from trtgraft.validate.cases import Case, feeds_of
from trtgraft.validate.conversation import Conversation, script_for
from trtgraft.validate.inputs.caches import CacheFiller
from trtgraft.validate.inputs.plan import Plan, Runnable, takes_corners
from trtgraft.validate.inputs.profiles import plan_profiles
from trtgraft.validate.inputs.samples import read_samples
from trtgraft.validate.inputs.suggest import find_offer
from trtgraft.validate.oracle import Oracle
from trtgraft.validate.reference import Reference, load_reference
from trtgraft.validate.validator import Validator


@dataclass(frozen=True, eq=False)
class Workload:
    """What is to be converted. It says nothing of how: that is the recipe."""

    model: Model
    reference: Model  # The model that results are compared with, which is usually the same one.
    profiles: tuple[Profile, ...]  # With none, nothing can be run or built.
    samples: Sequence[Case] = ()
    tolerances: Tolerances = field(default_factory=Tolerances)
    holds_out: bool = False  # Some cases are kept from a search.
    checked: tuple[Profile, ...] = ()  # The part of the profiles that the cases cover, if not all.
    # The model whose interface is judged, if `reference` is the user's --reference.
    subject: Model | None = None
    plugins: tuple[str, ...] = ()  # Their rewrites define the operators that ONNX Runtime lacks.
    validates: bool = True  # If not, the cases only serve to measure, and the corners will do.
    warnings: Sequence[str] = ()  # About the user's data that is not used.
    state: State | None = None
    unbuffered: Model | None = None  # Under --kv-cache, the model as it was given.

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the sessions, which another process opens again if it needs them."""
        kept = {"plan", *(each.name for each in fields(self))}
        return {name: value for name, value in vars(self).items() if name in kept}

    @cached_property
    def profile(self) -> Profile | None:
        """The union of the profiles, for which the graph is rewritten."""
        return union(self.profiles) if self.profiles else None

    def profiles_with(self, fixed_shapes: Sequence[Extents]) -> tuple[Profile, ...]:
        """Return the profiles, and then a fixed one for each of the shapes that they serve."""
        whole = self.profile or {}
        served = (
            shapes
            for shapes in fixed_shapes
            if shapes.keys() == whole.keys() and best_profile(self.profiles, shapes) is not None
        )
        return distinct([*(self.profiles or [{}]), *(fixed_at(whole, each) for each in served)])

    def with_fixed(self, shapes: Sequence[Extents]) -> "Workload":
        """Add fixed profiles, each with cases of its own. The reference repeats no run."""
        if not shapes:
            return self
        wider, shared = replace(self, profiles=self.profiles_with(shapes)), {"loaded_reference"}
        shared |= {"runnable_reference", "runnable", "_unbuffered_oracle", "conversation"}
        vars(wider).update({name: vars(self)[name] for name in shared & vars(self).keys()})
        return wider

    @cached_property
    def loaded_reference(self) -> Reference:
        """The reference, ready to run. It keeps its outputs, so that no case is run twice."""
        return Reference(self.runnable_reference, self.subject or self.reference)

    @cached_property
    def runnable(self) -> Runnable | None:
        """The means to try inputs, if the reference loads."""
        if (reference := self.loaded_reference).problem:
            return None
        own = self._defined(self.subject) if self.subject else self.runnable_reference
        state, source = self.state, self.unbuffered or own
        if not (state and state.tokens) or (self.samples and not self.unbuffered):
            return Runnable(own, reference.kept_run)
        run = (self._unbuffered_oracle if self.unbuffered else reference.oracle).run
        return Runnable(own, reference.kept_run, CacheFiller(state, source, run))

    @cached_property
    def _unbuffered_oracle(self) -> Oracle:
        assert self.unbuffered
        return Reference(self._defined(self.unbuffered), self.unbuffered).oracle

    @cached_property
    def conversation(self) -> Conversation | None:
        """Under --kv-cache, what a runner must answer as it fills its buffers."""
        if not (self.unbuffered and self.state):
            return None
        announce("running the reference through a conversation")
        profile = (self.checked or self.profiles)[0]
        # That operator takes a row's real tokens to come first, so it cannot judge left padding.
        pads = all(n.op_type != "GroupQueryAttention" for n in self.unbuffered.proto.graph.node)
        script = script_for(self.state, self.model, profile, self.usual_feeds, pads)
        return Conversation(script, self.unbuffered, self._unbuffered_oracle.run)

    @cached_property
    def plan(self) -> Plan:
        """The cases and what they cover."""
        announce("choosing the inputs to check")
        model = self.subject or self.reference
        profiles = self.checked or self.profiles or (Profile(),)
        runnable = self.runnable if self.validates else None
        return plan_profiles(model, profiles, self.samples, runnable, self.holds_out)

    @property
    def cases(self) -> list[Case]:
        """The sets of inputs that are checked: the user's samples first, then generated ones."""
        return self.plan.cases

    @cached_property
    def validator(self) -> Validator:
        """The judge of every graph and engine. Raises OracleError if nothing runs the reference."""
        subject, _ = self.subject or self.reference, self.conversation  # Its refusal says more.
        return Validator(
            self.runnable_reference, self.cases, self.tolerances, subject, self.loaded_reference
        )

    @cached_property
    def runnable_reference(self) -> Model:
        """The reference, with the user's definition of each operator that ONNX Runtime lacks."""
        return self._defined(self.reference)

    def _defined(self, model: Model) -> Model:
        return with_operators_defined(model, load_extensions(None, self.plugins))

    @property
    def usual_feeds(self) -> Feeds:
        """The inputs of the first case at the opt shapes."""
        return self.plan.usual.feeds

    @property
    def examples(self) -> list[dict[str, Fact]]:
        """What is known of the dynamic inputs at the corners: min first, opt midway, max last.

        The union's corners are not enough, since a difference of two sizes may peak elsewhere.
        """
        if (whole := self.profile) is None:
            return []
        own = self.profiles
        parts = [p for p in own if not any(contains(o, p) and not contains(p, o) for o in own)]
        parts = [] if parts == [whole] else parts
        corners = [
            *((p, "min") for p in (whole, *parts)),
            (whole, "opt"),
            *((p, "max") for p in (*parts, whole)),
        ]
        return [self._example(*corner) for corner in corners]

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
    fixed, whole = fixed_arrays(model.inputs, options.fix), model
    samples, warnings = read_samples(options, model.inputs, model.outputs, model.folder, fixed)
    model, state = with_state(given := with_constants(model, fixed), options)
    if state and state.capacity:
        samples = buffered_samples(state, samples)
        options = with_decoding_profiles(options, state, given, model, samples)
    searches = (options.holds_out or options.precision == "auto") and not options.replay
    workload = Workload(
        model,
        model,
        (),
        samples,
        options.tolerances,
        searches,
        validates=options.validate,
        warnings=warnings,
        plugins=options.plugins,
        state=state,
        unbuffered=given if options.kv_cache else None,
    )
    if options.reference:
        reference = with_constants(load_reference(Path(options.reference), whole), fixed)
        workload = replace(workload, reference=reference, subject=model)
    try:
        data = feeds_of(samples)
        profiles = resolve_profiles(model.inputs, shape_inputs(model), options, data, command)
    except MissingRangeError as missing:
        if needs_ranges:
            raise _with_ranges_that_work(workload, options, missing.request, command) from None
        return workload
    profile = union(profiles)
    model = fitted(model, profile, (extents_of(sample.feeds, profile) for sample in samples))
    if workload.subject:
        return replace(workload, model=model, subject=model, profiles=profiles)
    return replace(workload, model=model, reference=model, profiles=profiles)


def _with_ranges_that_work(
    workload: Workload, options: Options, request: RangeRequest, command: str
) -> MissingRangeError:
    announce("looking for shapes that the model takes")
    model, reference = workload.model, workload.runnable

    def accepts(profile: Profile) -> bool:
        return reference is None or takes_corners(fitted(model, profile), profile, reference)

    return request.refusal(command, find_offer(model, options, request, accepts))
