"""Settle what --kv-cache converts: the model with buffers, its two profiles, and its samples."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from trtgraft.core.arrays import Feeds
from trtgraft.core.cache_layout import in_buffers
from trtgraft.core.errors import InputError
from trtgraft.core.options import Options
from trtgraft.core.progress import announce
from trtgraft.core.shapes import Shape
from trtgraft.core.state import State
from trtgraft.graph.analysis.state import find_state
from trtgraft.graph.io.load import Model
from trtgraft.rewrites.state.buffers import with_buffers
from trtgraft.validate.cases import Case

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


def with_two_profiles(
    options: Options, state: State, original: Model, model: Model, samples: Sequence[Case]
) -> Options:
    """Ask for one profile for prompts, and one for single tokens. The capacity sets the rest."""
    assert state.tokens and state.capacity
    if options.recorded_profiles:
        return options
    names = {dim for spec in model.inputs for dim in spec.shape or ()}
    gone = {dim for spec in original.inputs for dim in spec.shape or ()} - names
    resized = {*state.caches, state.mask, state.positions}

    def kept(given: dict[str, Shape], dropped: Callable[[str], bool]) -> dict[str, Shape]:
        return {name: shape for name, shape in given.items() if not dropped(name)}

    flags = ("shapes", "min_shapes", "opt_shapes", "max_shapes")
    shapes = {flag: kept(getattr(options, flag), resized.__contains__) for flag in flags}
    dims = kept(options.dims, gone.__contains__)
    profiles = [kept(each, gone.__contains__) for each in options.profiles] or [{}]
    batch, tokens = next(s.shape or () for s in model.inputs if s.name == state.tokens)[:2]
    is_flagged = any(state.tokens in given for given in shapes.values())
    if isinstance(batch, str) and not (is_flagged or samples):
        dims = {batch: (1, 1, 1), **dims}
    if isinstance(tokens, str) and not options.profiles:
        flagged = [shapes[f][state.tokens][1] for f in flags if state.tokens in shapes[f]]
        seen = (sample.feeds[state.tokens].shape[1] for sample in samples)
        asked = dims.get(tokens) or sorted(flagged) or [max([_MOST_TOKENS, *seen])]
        usual, most = (min(size, state.capacity) for size in (asked[len(asked) // 2], asked[-1]))
        dims |= {tokens: (1, usual, most)}
        profiles = [{}, {tokens: (1, 1, 1)}]
    return replace(options, **shapes, dims=dims, profiles=tuple(profiles))  # type: ignore[arg-type]
