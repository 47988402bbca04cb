"""Cut a decoder's new tokens into runs that its engine takes."""

from collections.abc import Sequence

from trtgraft.core.cache_layout import check_room
from trtgraft.core.errors import InputError
from trtgraft.core.interface import TensorSpec
from trtgraft.core.shapes import Profile
from trtgraft.core.state import State


def piece_ends(
    state: State, tokens: TensorSpec, profiles: Sequence[Profile], shape: Sequence[int], length: int
) -> list[int]:
    """Return where each run ends, for tokens of this shape after `length` cached ones.

    Raises InputError if they cannot all be run, so that none is.
    """
    (batch, new), declared = shape[:2], (tokens.shape or ())[1]
    spans = (profile[tokens.name] for profile in profiles if tokens.name in profile)
    counts = [(s.min[1], s.max[1]) for s in spans if s.min[0] <= batch <= s.max[0]]
    counts = counts or [(declared, declared) if isinstance(declared, int) else (1, new)]
    ends = [0]
    while left := new - ends[-1]:
        # Some exports have no causal mask once there is a cache, and so are right for one token.
        may_lack_mask = not state.capacity and (state.switch or (ends[-1] and not state.mask))
        wanted = 1 if may_lack_mask and length + ends[-1] else left
        if not (fitting := [min(wanted, most) for least, most in counts if least <= wanted]):
            raise InputError(
                f"The engine cannot take {new} tokens in {tokens.name!r}: no run has {wanted}.",
                "Convert with a range of tokens that starts at 1.",
            )
        ends.append(ends[-1] + max(fitting))
    _check_cache(state, profiles, length, ends)
    return ends


def _check_cache(state: State, profiles: Sequence[Profile], length: int, ends: list[int]) -> None:
    name, axis = next(iter(state.caches.items()))
    if state.capacity:
        check_room(state.capacity, length, ends[-1])
    elif spans := [profile[name] for profile in profiles if name in profile]:
        if length < (least := min(span.min[axis] for span in spans)):
            raise InputError(
                f"The engine takes a cache of at least {least} positions, and the session has "
                f"{length}.",
                "Convert with --kv-cache, or with a range for the cache that starts at 0.",
            )
        check_room(max(span.max[axis] for span in spans) + ends[-1] - ends[-2], length, ends[-1])
