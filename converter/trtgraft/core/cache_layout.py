"""Move a decoder's inputs from the model's own layout, in which caches grow, to fixed buffers."""

import numpy as np

from trtgraft.core.arrays import Array, Feeds
from trtgraft.core.errors import InputError
from trtgraft.core.interface import CACHE_LENGTH_INPUT
from trtgraft.core.state import State


def widened(array: Array, axis: int, size: int, dtype: str | None = None) -> Array:
    """Return the array with zeros after it along one axis. `np.pad` is too slow for each step."""
    wide = np.zeros((*array.shape[:axis], size, *array.shape[axis + 1 :]), dtype or array.dtype)
    wide[tuple(map(slice, array.shape))] = array
    return wide


def positions_of(mask: Array) -> Array:
    """Number each row's real tokens from 0, so that left padding takes no position."""
    numbers: Array = np.maximum(np.cumsum(mask != 0, axis=1) - 1, 0)
    return numbers


def check_room(capacity: int, length: int, new: int) -> None:
    if length + new > capacity:
        raise InputError(
            f"The cache is full: it holds {length} of {capacity} positions, and {new} more do not "
            "fit.",
            "Start again with reset(), or convert with room for more.",
        )


def in_buffers(state: State, feeds: Feeds) -> Feeds:
    """Return one step's inputs as an engine that was converted with --kv-cache takes them."""
    assert state.capacity and state.tokens
    name, axis = next(iter(state.caches.items()))
    check_room(state.capacity, length := feeds[name].shape[axis], feeds[state.tokens].shape[1])
    axes = state.caches | ({state.mask: 1} if state.mask else {})
    filled = {name: widened(feeds[name], axis, state.capacity) for name, axis in axes.items()}
    return feeds | filled | {CACHE_LENGTH_INPUT: np.array([length], np.int64)}
