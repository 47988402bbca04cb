"""Check a decoder with fixed buffers over many steps, against the model as it was given.

A single step starts from a cache that is right. Here the runner keeps its own, from a prompt until
the buffers are full, so that drift and a write to the wrong place show. Both sides get the same
tokens, whatever they predict.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from trtgraft.core.arrays import Array, Feeds
from trtgraft.core.cache_layout import in_buffers, widened
from trtgraft.core.carrier import HostCarrier
from trtgraft.core.errors import InputError
from trtgraft.core.progress import announce
from trtgraft.core.report import Check
from trtgraft.core.session import Session
from trtgraft.core.shapes import Profile
from trtgraft.core.spool import loader_of
from trtgraft.core.state import State
from trtgraft.graph.io.load import Model
from trtgraft.validate.cases import Case
from trtgraft.validate.comparer import Comparer
from trtgraft.validate.oracle import ORT, RejectedInputsError

_PROMPT = 17
_SEED = 0


@dataclass(frozen=True)
class Script:
    """The inputs of a whole conversation, and the steps in which it is fed."""

    state: State
    first: Feeds  # The inputs that are given once.
    by_token: Feeds  # The tokens, the mask and the like, for all positions.
    watched: tuple[tuple[int, int], ...]  # The steps that are compared, from start to end.
    stride: int  # How many tokens each step in between has.

    def __str__(self) -> str:
        prompt, end = self.watched[0][1], self.watched[-1][1]
        return f"a conversation, from a prompt of {prompt} tokens to {end} cached positions"

    def steps(self) -> Iterator[tuple[int, int]]:
        ends = [0, *(end for step in self.watched for end in step)]
        for start, end in pairwise(sorted(set(ends))):
            stride = end - start if (start, end) in self.watched else self.stride
            yield from pairwise([*range(start, end, stride), end])

    def token_by_token(self) -> "Script":
        return replace(self, stride=self.watched[-1][1] - self.watched[-1][0])

    def feeds(self, start: int, end: int) -> Feeds:
        new = {name: array[:, start:end] for name, array in self.by_token.items()}
        return new if start else new | self.first


def play(script: Script, session: Session) -> list[Feeds]:
    """Return the outputs of the watched steps. The last one's include the caches."""
    outputs = []
    for step in script.steps():
        announce("checking a conversation", f"position {step[0]}")
        result = session.run(script.feeds(*step))
        outputs += [result] * (step in script.watched)
    held, pairs = session.state(), script.state.pairs
    outputs[-1] |= {pair.output: held[pair.input] for pair in pairs if pair.axis is not None}
    return outputs


def script_for(state: State, model: Model, profile: Profile, usual: Feeds, pads: bool) -> Script:
    """Write a conversation from the tokens of one case. `pads` pads a batch's last row."""
    assert state.tokens and state.capacity
    span, shape = profile.get(state.tokens), usual[state.tokens].shape
    (_, least), (_, most) = (span.min[:2], span.max[:2]) if span else (shape[:2], shape[:2])
    end = state.capacity - state.capacity % least
    prompt = min(most, _PROMPT, max(end // 2, 1)) if most > least else least
    starts = (prompt, prompt + least, end // 2 - end // 2 % least, end - 2 * least, end - least)
    watched = {(0, prompt), *((s, s + least) for s in starts if prompt <= s < end)}
    rows = min(shape[0], max(span.min[0], 2)) if span else shape[0]
    specs = {spec.name: spec.shape or () for spec in model.inputs}
    batch, tokens = specs[state.tokens][:2]
    callers = specs.keys() - state.kept_by_session
    given = {
        name: array[:rows] if specs[name][:1] == (batch,) else array
        for name, array in usual.items()
        if name in callers
    }
    places = np.random.default_rng(_SEED).integers(0, shape[1], end)
    places[: shape[1]] = np.arange(shape[1])[:end]
    is_by_token = {n for n in given if n == state.tokens or (specs[n][1:2] == (tokens,) and span)}
    by_token = {name: given.pop(name)[:, places] for name in sorted(is_by_token)}
    if state.mask:
        by_token[state.mask] = mask = np.ones((rows, end), usual[state.mask].dtype)
        mask[1:][-1:, : prompt // 3 * pads] = 0
    return Script(state, given, by_token, tuple(sorted(watched)), most)


class Conversation:
    """A script, and what the model itself answers. `run` runs that model, whose caches grow."""

    def __init__(self, script: Script, model: Model, run: Callable[[Feeds], Feeds]) -> None:
        self.script, self._model, self._run = script, model, run
        try:
            try:
                self._cases, expected = self._answered(script)
            except RejectedInputsError:  # Some operators take several tokens only as a prompt.
                self._cases, expected = self._answered(script.token_by_token())
        except RejectedInputsError as problem:
            raise InputError(
                f"The model rejects a conversation of {script.watched[-1][1]} tokens ({problem}).",
                "If it has fewer positions than that, give --kv-cache a smaller number.",
            ) from None
        self._expected = [loader_of(each, model.folder) for each in expected]

    def _answered(self, script: Script) -> tuple[list[Case], list[Feeds]]:
        """Also keep each watched step's inputs, on which the reference's rounding is measured."""
        state, cases = script.state, list[Case]()
        cache, axis = next(iter(state.caches.items()))

        def run(feeds: Feeds) -> Feeds:
            length, new = feeds[cache].shape[axis], feeds[state.tokens or ""].shape[1]
            if (step := (length, length + new)) in script.watched:
                name = f"tokens {step[0] + 1} to {step[1]} of a conversation"
                cases.append(Case(name, loader_of(in_buffers(state, feeds), model.folder), True))
            return self._run(feeds)

        model, growing = self._model, state.growing
        carrier = HostCarrier(growing, run)
        return cases, play(script, Session(growing, model.inputs, model.outputs, (), carrier))

    def judge(
        self, level: str, played: Sequence[Feeds], comparer: Comparer, precision: str
    ) -> Iterator[Check]:
        """Compare what `play` returned. Nothing is promised of an output at a padding token."""
        script, state = self.script, self.script.state
        mask = script.by_token.get(state.mask or "")
        axes = {pair.output: pair.axis for pair in state.pairs if pair.axis is not None}
        for step, case, load, got in zip(
            script.watched, self._cases, self._expected, played, strict=True
        ):
            want = load()
            if mask is not None:
                for name in want.keys() & got.keys():
                    real = mask if name in axes else mask[:, slice(*step)]
                    got[name] = _where_real(real, axes.get(name, 1), got[name], want[name])
            got, want = (_in_buffers(each, axes, state.capacity or 0) for each in (got, want))
            shapes = {name: array.shape for name, array in script.feeds(*step).items()}
            results = comparer.compare(case, got, want, precision)
            yield Check(level, case.name, True, shapes, ORT, tuple(results))


def _where_real(mask: Array, axis: int, got: Array, want: Array) -> Array:
    if got.shape != want.shape or got.ndim <= axis or (len(got), got.shape[axis]) != mask.shape:
        return got
    others = [each for each in range(1, got.ndim) if each != axis]
    return np.where(np.expand_dims(mask != 0, others), got, want)


def _in_buffers(outputs: Feeds, axes: Mapping[str, int], capacity: int) -> Feeds:
    return outputs | {n: widened(outputs[n], axes[n], capacity) for n in axes.keys() & outputs}
