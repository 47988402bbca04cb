"""Settle what --kv-cache converts: the model with buffers, its profiles, and its samples."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

from trtgraft.core.arrays import Feeds
from trtgraft.core.cache_layout import in_buffers
from trtgraft.core.errors import InputError
from trtgraft.core.interface import CACHE_LENGTH_INPUT, TensorSpec
from trtgraft.core.options import Options
from trtgraft.core.progress import announce
from trtgraft.core.shapes import Shape
from trtgraft.core.state import State
from trtgraft.graph.analysis.state import find_state
from trtgraft.graph.io.load import Model
from trtgraft.rewrites.state.buffers import with_buffers
from trtgraft.validate.cases import Case
from trtgraft.validate.inputs.samples import read_samples

_SHAPE_FLAGS = ("shapes", "min_shapes", "opt_shapes", "max_shapes")
_MOST_TOKENS = 128  # in one run, by default. A session feeds a longer prompt in pieces.


def with_state(model: Model, options: Options) -> tuple[Model, State | None]:
    """Return the model that is converted, which under --kv-cache has buffers, and its state."""
    state = find_state(model, options.state)
    if not options.kv_cache:
        return model, state
    if not (state and state.tokens):
        raise InputError(
            "--kv-cache found no cache: no output is an input with new positions appended.",
            "Export the decoder with its past keys and values, or drop the flag.",
        )
    if options.expected or options.reference:
        raise InputError(
            "--kv-cache changes the model's interface, so --expected and --reference do not fit.",
            "Drop one.",
        )
    announce("giving the cache its buffers")
    state = replace(state, capacity=options.kv_cache)
    return with_buffers(model, state), state


def buffered_samples(state: State, samples: Sequence[Case]) -> list[Case]:
    return [
        replace(sample, source=partial(_in_buffers, state, sample), expected_source=None)
        for sample in samples
    ]


def _in_buffers(state: State, sample: Case) -> Feeds:
    try:
        return in_buffers(state, sample.feeds)
    except InputError as full:
        raise InputError(f"{sample.name}: {full.cause}", "Raise --kv-cache, or drop it.") from None


def with_decoding_profiles(
    options: Options, state: State, original: Model, model: Model, samples: Sequence[Case]
) -> Options:
    """Ask for a profile for prompts and one for single tokens. The capacity sets the rest."""
    assert state.tokens and state.capacity
    if options.recorded_profiles:
        return options
    shapes = {spec.name: spec.shape or () for spec in model.inputs}
    batch, tokens = shapes[state.tokens][:2]
    gone = {d for s in original.inputs for d in s.shape or ()} - {*chain(*shapes.values())}
    implied = {
        n for n, s in shapes.items() if all(d in (batch, tokens) or isinstance(d, int) for d in s)
    }
    flags = {flag: _without(getattr(options, flag), implied) for flag in _SHAPE_FLAGS}
    dims = _ranges_of(options, state.tokens, (batch, tokens)) | _without(options.dims, gone)
    if isinstance(batch, str) and not samples:
        dims.setdefault(batch, (1, 1, 1))
    profiles = [_without(each, gone) for each in options.profiles] or [{}]
    if isinstance(tokens, str):
        longest = max([_MOST_TOKENS, *(each.feeds[state.tokens].shape[1] for each in samples)])
        asked = dims.pop(tokens, (1, longest, longest))
        for each in profiles:
            each[tokens] = (1, *(min(size, state.capacity) for size in each.get(tokens, asked)[1:]))
        # An engine that runs in stages has only one profile.
        if not (options.fallback or options.plugins):
            profiles += [each | {tokens: (1, 1, 1)} for each in profiles]
    return replace(options, **flags, dims=dims, profiles=tuple(profiles))  # type: ignore[arg-type]


def _without(given: Mapping[str, Shape], names: Collection[object]) -> dict[str, Shape]:
    return {name: shape for name, shape in given.items() if name not in names}


def _ranges_of(options: Options, name: str, dims: Sequence[int | str | None]) -> dict[str, Shape]:
    """Read the ranges of an input's first dimensions from the flags that give whole shapes."""
    fixed, low, usual, high = (getattr(options, flag).get(name) for flag in _SHAPE_FLAGS)
    if not (usual := usual or fixed or high or low):
        return {}
    spans = zip(low or usual, usual, high or usual, strict=False)
    return {dim: span for dim, span in zip(dims, spans, strict=False) if isinstance(dim, str)}


def samples_for(
    inputs: Sequence[TensorSpec], state: State | None, options: Options, folder: Path
) -> tuple[Sequence[Case], Sequence[str]]:
    """Read samples for an engine with these inputs, in the form in which its model takes them."""
    if not (state and state.capacity):
        return read_samples(options, inputs, folder=folder)
    resized = {*state.caches, state.mask}
    own = [
        spec.of_any_size if spec.name in resized else spec
        for spec in inputs
        if spec.name != CACHE_LENGTH_INPUT
    ]
    samples, warnings = read_samples(options, own, folder=folder)
    return buffered_samples(state, samples), warnings
