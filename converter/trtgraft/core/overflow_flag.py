"""The overflow flag: an engine output that says which data-dependent size passed its bound."""

import shlex
from collections.abc import Sequence

from trtgraft.core.errors import BoundError

Bounds = Sequence[tuple[str, int]]  # Each size's name and bound. The flag counts them from 1.


def check_alarm(alarm: int, bounds: Bounds) -> None:
    """Raise BoundError unless the flag's value is 0."""
    if 0 < alarm <= len(bounds):
        name, bound = bounds[alarm - 1]
        flag = shlex.quote(f"{name}={4 * bound}")
        raise BoundError(
            f"These inputs make the size {name!r} pass its bound of {bound}, so the outputs would "
            "be cut short.",
            f"Convert again with a larger one: --bound {flag}",
        )
    if alarm:
        raise BoundError(
            "These inputs make a size pass its bound, so the outputs would be cut short.",
            "Convert the original model again with a larger --bound.",
        )
