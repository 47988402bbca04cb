"""Changes to a set of inputs that may lead a model down another path, or make it accept them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice, product

import numpy as np

from trtgraft.core.arrays import Array, Feeds, is_float
from trtgraft.validate.inputs.generate import padding_mask, past_length
from trtgraft.validate.inputs.operands import has_a_form
from trtgraft.validate.inputs.roles import Role

Range = tuple[float, float]

# The mildest come first, since large values make rounding errors large too.
_FLOAT_RANGES = (
    (0, 1),
    (-1, 0),
    (-10, 10),
    (0, 10),
    (-10, 0),
    (-0.01, 0.01),
    (0, 255),
    (-1e3, 1e3),
)
_INTEGER_RANGES = ((0, 1), (1, 1), (0, 0))
_MOST_CONSTANTS = 6
_MOST_COMBINATIONS = 36
_LARGEST_COUNT = 4096


@dataclass(frozen=True)
class Variation:
    """A named way to change some of the inputs. It keeps their shapes."""

    name: str
    apply: Callable[[Feeds, np.random.Generator], Feeds]


def setting(role: Role, value: float) -> Variation:
    return _drawn({role: (value, value)})


def padded(roles: Sequence[Role]) -> Variation:
    """Pad every row: in masks, in lengths, and in tokens from which the model makes a mask."""

    def pad(feeds: Feeds, random: np.random.Generator) -> Feeds:
        past = past_length(roles, {name: array.shape for name, array in feeds.items()})
        return feeds | {role.name: _padded(role, feeds[role.name], past, random) for role in roles}

    return Variation("padded", pad)


def _padded(role: Role, array: Array, past: int, random: np.random.Generator) -> Array:
    if not array.size or has_a_form(role.operands):
        return array
    if role.is_length:
        return np.asarray(array - array // 4)
    if array.ndim and role.is_mask and is_binary(array):
        return remasked(array, padding_mask(array.shape, past, random, all_rows=True))
    if array.ndim and role.is_mask and np.all(array == array.flat[0]):
        real = padding_mask(array.shape, past, random, all_rows=True)
        return np.where(real, array, 0).astype(array.dtype)
    if array.ndim and role.pad_value is not None:
        real = padding_mask(array.shape, 0, random, all_rows=True)
        return np.where(real, array, role.pad_value).astype(array.dtype)
    if _is_a_mask_with_no_padding(role, array):
        return remasked(array, padding_mask(array.shape, past, random, all_rows=True))
    return array


def _is_a_mask_with_no_padding(role: Role, array: Array) -> bool:
    """Whatever its name, rows of integers that are all 1, or of equal booleans, are likely that."""
    if array.ndim < 2 or is_float(role.dtype) or role.counts or role.divides:
        return False
    return bool(np.all(array == 1) or (role.dtype == np.bool_ and not array.any()))


def is_binary(array: Array) -> bool:
    return bool(np.all((array == 0) | (array == 1)))


def remasked(like: Array, real: Array) -> Array:
    """Return a mask in which real tokens have the commoner value of `like`, as models differ."""
    return np.asarray(real == (2 * np.count_nonzero(like) >= like.size)).astype(like.dtype)


def tamer(roles: Sequence[Role]) -> Iterator[Variation]:
    """Yield changes that may mend inputs which the model rejects."""
    yield from (setting(role, value) for role in roles for value in role.settings)
    integers = [role for role in roles if role.is_integer and _is_free(role)]
    floats = [role for role in roles if is_float(role.dtype) and _is_free(role)]
    for span in _INTEGER_RANGES:
        yield from _together([role for role in integers if not role.is_length], span)
        yield from _together(integers, span) if any(r.is_length for r in integers) else ()
    yield from _together(floats, (0, 1))


def exploring(roles: Sequence[Role], constants: Sequence[float]) -> Iterator[Variation]:
    """Yield changes that may turn a condition, which holds these constants, the other way."""
    constants, free = constants[:_MOST_CONSTANTS], [role for role in roles if _is_free(role)]
    scalars = {role: _settings(role, constants) for role in free if role.is_scalar}
    yield from (setting(role, value) for role, values in scalars.items() for value in values)
    for values in islice(product(*scalars.values()), _MOST_COMBINATIONS if len(scalars) > 1 else 0):
        yield _drawn({role: (value, value) for role, value in zip(scalars, values, strict=True)})
    if masks := [role.name for role in roles if role.is_mask]:
        yield Variation("masks inverted", partial(_inverted, masks))
    floats = [role for role in free if is_float(role.dtype)]
    others = [role for role in roles if not (role.is_scalar or role in floats)]
    others = [role for role in others if not has_a_form(role.operands)]
    if floats:  # Values of one sign leave many of a branch's ReLUs dead, and so unchecked.
        yield Variation("floats negated", partial(_negated, [role.name for role in floats]))
    beside = [(c + side * (abs(c) + 1), c) for c in constants if c for side in (1, -1)]
    points = [(constant, constant) for constant in (*constants, 0)]
    for span in dict.fromkeys([*_FLOAT_RANGES, *((min(s), max(s)) for s in beside), *points]):
        yield from _together(floats, span)
    for span in dict.fromkeys([*_INTEGER_RANGES, *points]):
        yield from _together(others, span)
    for role, span in product(floats if len(floats) > 1 else (), ((0, 10), (-10, 0))):
        yield _drawn({role: span})


def _is_free(role: Role) -> bool:
    return not (role.is_mask or has_a_form(role.operands))


def _settings(role: Role, constants: Sequence[float]) -> list[float]:
    values = dict.fromkeys([*role.settings, *role.around([*constants, 0])])
    return [value for value in values if not role.counts or 0 <= value <= _LARGEST_COUNT]


def _together(roles: Sequence[Role], span: Range) -> Iterator[Variation]:
    small = max(map(abs, span)) <= _LARGEST_COUNT
    if able := [r for r in roles if all(map(r.holds, span)) and (small or not r.counts)]:
        yield _drawn(dict.fromkeys(able, span))


def _drawn(ranges: Mapping[Role, Range]) -> Variation:
    def draw(feeds: Feeds, random: np.random.Generator) -> Feeds:
        changed = dict(feeds)
        for role, (low, high) in ranges.items():
            shape = feeds[role.name].shape
            if is_float(role.dtype):
                values: Array = random.uniform(low, high, shape)
            else:
                values = random.integers(int(low), int(high), shape, endpoint=True)
            changed[role.name] = np.asarray(values).astype(role.dtype)
        return changed

    words = [
        f"{role.name}={low:.7g}" if low == high else f"{role.name} in {low:.7g}..{high:.7g}"
        for role, (low, high) in ranges.items()
    ]
    return Variation(", ".join(words[:3]) + ", ..." * (len(words) > 3), draw)


def _inverted(masks: Sequence[str], feeds: Feeds, random: np.random.Generator) -> Feeds:
    return feeds | {name: (feeds[name] == 0).astype(feeds[name].dtype) for name in masks}


def _negated(names: Sequence[str], feeds: Feeds, random: np.random.Generator) -> Feeds:
    return feeds | {name: np.asarray(-feeds[name]) for name in names}
