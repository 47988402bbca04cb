"""A session: one conversation or stream, whose state is carried from each step to the next."""

import threading
from collections.abc import Mapping, Sequence
from itertools import pairwise, starmap
from typing import Any

import numpy as np

from trtgraft.core.arrays import Array, Feeds, check_names, check_shape
from trtgraft.core.cache_layout import positions_of, widened
from trtgraft.core.carrier import Carrier
from trtgraft.core.errors import InputError
from trtgraft.core.interface import CACHE_LENGTH_INPUT, TensorSpec
from trtgraft.core.prompt_pieces import piece_ends
from trtgraft.core.shapes import Profile, Shape, format_shape
from trtgraft.core.state import State


class Session:
    """Runs a model step by step, and keeps its state. Get one from `Engine.session`."""

    def __init__(
        self,
        state: State,
        inputs: Sequence[TensorSpec],
        outputs: Sequence[TensorSpec],
        profiles: Sequence[Profile],
        carrier: Carrier,
    ) -> None:
        self._state, self._profiles, self._carrier = state, profiles, carrier
        self._inputs = {spec.name: spec for spec in inputs}
        self._outputs = {spec.name: spec for spec in outputs}
        self._carried = [pair.input for pair in state.pairs]
        self._caches = state.caches
        self._callers = self._inputs.keys() - state.kept_by_session
        self._lock = threading.Lock()
        self.reset()

    def reset(self) -> None:
        """Start again, with an empty cache and a state of zeros."""
        with self._lock:
            self._is_started = False
            self._mask = np.zeros((0, 0), bool)  # of the cached positions

    @property
    def length(self) -> int:
        """How many positions a decoder's cache holds, padding included."""
        return int(self._mask.shape[1])

    def state(self) -> Feeds:
        """Return a copy of the state, with a decoder's mask. `run` accepts it back."""
        with self._lock:
            names = self._carried if self._is_started else ()
            held = {name: np.array(self._carrier.get(self._inputs[name])) for name in names}
            if self._state.capacity and held:
                filled = np.arange(self.length)
                held |= {n: held[n].take(filled, axis) for n, axis in self._caches.items()}
            if (mask := self._state.mask) and held:
                held[mask] = self._mask.astype(self._inputs[mask].dtype)
        return held

    def run(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        """Run one step, and return the outputs that are not state.

        An input that is left out keeps its last value. A decoder needs only its new tokens: its
        mask and positions follow from the earlier steps, unless they are given. Inputs that are
        state start the session again from those values.
        """
        with self._lock:
            feeds = {n: x if hasattr(x, "shape") else np.asarray(x) for n, x in feeds.items()}
            self._check(feeds)
            given = {name: feeds.pop(name) for name in self._carried if name in feeds}
            if self._state.tokens:
                return self._decode(self._state.tokens, feeds, given)
            if given or not self._is_started:
                self._start(given, feeds)
            return self._step(feeds)

    def _check(self, feeds: Mapping[str, Any]) -> None:
        needed = () if self._is_started else self._callers
        named = {*feeds, *needed, self._state.tokens} - {CACHE_LENGTH_INPUT}
        check_names(feeds, [spec for spec in self._inputs.values() if spec.name in named])
        for name, tensor in feeds.items():
            spec = self._inputs[name]
            is_resized = name in (*self._caches, self._state.mask, self._state.tokens)
            check_shape(tuple(tensor.shape), spec.of_any_size if is_resized else spec)

    def _decode(self, tokens: str, feeds: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
        state, (batch, new) = self._state, feeds[tokens].shape[:2]
        starts = bool(given) or not self._is_started
        lengths = {given[n].shape[a] if n in given else 0 for n, a in self._caches.items()}
        if len(lengths) > 1:
            raise InputError("The caches differ in length.", "Give all of them, or none.")
        earlier = np.ones((batch, *lengths), bool) if starts else self._mask
        if batch != len(earlier):
            raise InputError(
                f"The session holds a batch of {len(earlier)}, and {tokens!r} has {batch}.",
                "Call reset() before a batch of another size.",
            )
        mask = self._whole_mask(earlier, new, feeds.pop(state.mask or "", None), starts)
        length = earlier.shape[1]
        ends = piece_ends(state, self._inputs[tokens], self._profiles, (batch, new), length)
        if starts:
            self._start(given, feeds)
        self._mask = mask[:, :length]
        if len(ends) == 2:
            return self._advance(feeds, mask)
        by_token = {
            n: self._carrier.on_host(n, x) for n, x in feeds.items() if self._is_by_token(n)
        }
        parts = []
        for cut in starmap(slice, pairwise(ends)):
            piece = {
                n: x[..., cut] if n == state.positions else x[:, cut] for n, x in by_token.items()
            }
            outputs = self._advance(feeds | piece, mask[:, : length + cut.stop])
            parts.append({n: self._carrier.on_host(n, y) for n, y in outputs.items()})
        return {name: self._joined(name, [part[name] for part in parts]) for name in parts[0]}

    def _whole_mask(self, earlier: Array, new: int, given: Any, starts: bool) -> Array:
        """A caller's mask covers all tokens, or the new ones, or those of a cache given with it."""
        (batch, length), real = earlier.shape, np.ones((len(earlier), new), bool)
        if not new:
            raise InputError(f"Input {self._state.tokens!r} has no tokens.", "Give at least one.")
        mask: Array = real if given is None else self._carrier.on_host("the mask", given) != 0
        is_of_cache = starts and length and given is not None
        part, role = (length, "cached") if is_of_cache else (new, "new")
        if mask.shape == (batch, length + new):
            return mask
        if mask.shape != (batch, part):
            raise InputError(
                f"Input {self._state.mask!r} is {format_shape(mask.shape)}.",
                f"Give {batch}x{part} for the {role} tokens, or {batch}x{length + new} for all.",
            )
        return np.concatenate([mask, real] if is_of_cache else [earlier, mask], 1)

    def _is_by_token(self, name: str) -> bool:
        own, tokens = (self._inputs[n].shape or () for n in (name, self._state.tokens or ""))
        is_alike = own[1:2] == tokens[1:2] and isinstance(tokens[1], str)
        return is_alike or name in (self._state.tokens, self._state.positions)

    def _joined(self, name: str, parts: Sequence[Array]) -> Array:
        """Join the outputs of a long prompt's pieces. One of a fixed length is not joined."""
        own, tokens = self._outputs[name].shape, self._inputs[self._state.tokens or ""].shape or ()
        is_fixed = own is not None and (
            len(own) < 2 or (isinstance(own[1], int) and own[1] != tokens[1])
        )
        return parts[-1] if is_fixed else np.concatenate(parts, 1)

    def _advance(self, feeds: Mapping[str, Any], mask: Array) -> dict[str, Any]:
        state, length, ours = self._state, self.length, dict[str, Any]()
        if state.mask:
            dtype = self._inputs[state.mask].dtype
            ours[state.mask] = widened(mask, 1, state.capacity or mask.shape[1], dtype)
        if state.positions:
            is_shared = len(self._inputs[state.positions].shape or ()) == 1
            numbers = np.arange(mask.shape[1]) if is_shared else positions_of(mask)
            ours[state.positions] = numbers[..., length:]
        if state.switch:
            ours[state.switch] = np.full(self._inputs[state.switch].static_shape or (), length > 0)
        if state.capacity:
            ours[CACHE_LENGTH_INPUT] = np.array([length])
        outputs = self._step(ours | dict(feeds))
        self._mask = mask
        return outputs

    def _step(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        for name, tensor in feeds.items():
            self._carrier.put(self._inputs[name], tensor)
        outputs = self._carrier.run()
        self._is_started = True
        return outputs

    def _start(self, given: Mapping[str, Any], feeds: Mapping[str, Any]) -> None:
        self._is_started = False
        for name in self._carried:
            spec, capacity = self._inputs[name], self._state.capacity
            if name not in given:
                self._carrier.put_zeros(spec, self._first_shape(spec, {**feeds, **given}))
            elif capacity and name in self._caches:
                cache = self._carrier.on_host(name, given[name])
                self._carrier.put(spec, widened(cache, self._caches[name], capacity))
            else:
                self._carrier.put(spec, given[name])

    def _first_shape(self, spec: TensorSpec, feeds: Mapping[str, Any]) -> Shape:
        """A dimension takes its size from an input that shares its name, or else its least size."""
        sizes: dict[Any, int] = {}
        for name, tensor in feeds.items():
            sizes |= zip(self._inputs[name].shape or (), tensor.shape, strict=False)
        span, dims = next((p.get(spec.name) for p in self._profiles), None), spec.shape or ()
        least = span.min if span else (0,) * len(dims)
        shape = [
            dim if isinstance(dim, int) else sizes.get(dim or "", low)
            for dim, low in zip(dims, least, strict=True)
        ]
        if (tokens := self._state.tokens) and spec.name in self._caches:
            shape[self._caches[spec.name]] = self._state.capacity or 0
            if self._state.has_batch_first(spec, self._inputs[tokens]):
                shape[0] = feeds[tokens].shape[0]
        return tuple(shape)
