"""Generate inputs that a model accepts and that exercise it: both signs, valid indices, padding."""

from collections.abc import Mapping, Sequence

import numpy as np

from trtgraft.core.arrays import Array, Feeds, is_float
from trtgraft.core.interface import TensorSpec
from trtgraft.core.shapes import Profile, Shape
from trtgraft.graph.surgery import Surgery
from trtgraft.validate.inputs import operands
from trtgraft.validate.inputs.roles import Role

_PROBABILITIES = {("Bernoulli", 0), ("Dropout", 1)}
_POSITIVE = {("Log", 0), ("Sqrt", 0), ("Reciprocal", 0), ("Div", 1), ("Mod", 1), ("Pow", 0)}


def generate_inputs(
    surgery: Surgery, inputs: Sequence[TensorSpec], profile: Profile, corner: str, seed: int
) -> Feeds:
    """Return inputs at one corner of the profile."""
    roles = [Role(surgery, spec) for spec in inputs]
    extents = {name: span.at(corner) for name, span in profile.items()}
    return generate(roles, profile, extents, np.random.default_rng(seed))


def generate(
    roles: Sequence[Role],
    profile: Profile,
    extents: Mapping[str, Shape],
    random: np.random.Generator,
) -> Feeds:
    """Return inputs of these shapes or, for an input that is itself a shape, these values."""
    given = {name for name, span in profile.items() if span.of_values}
    sized = {name: extent for name, extent in extents.items() if name not in given}
    shapes = {role.name: sized.get(role.name, role.spec.static_shape or ()) for role in roles}
    feeds, longest = {}, _longest_axis(roles, shapes)
    for role in roles:
        if role.name in given:
            values = np.reshape(extents[role.name], shapes[role.name])
        elif role.is_mask and shapes[role.name]:
            values = padding_mask(shapes[role.name], past_length(roles, shapes), random)
        else:
            values = _values(role, shapes, longest, random)
        feeds[role.name] = np.asarray(values).astype(role.dtype)
    return feeds


def padding_mask(
    shape: Shape, past: int, random: np.random.Generator, all_rows: bool = False
) -> Array:
    """Return a mask that is True for real tokens. The first row is full unless `all_rows` is set.

    A decoder's padding lies at the start of its `past`, so that every new token sees itself.
    """
    *rows, width = shape
    lengths = _lengths(width, (*rows[:1], *(1,) * max(len(rows), 1)), random)
    if all_rows:
        lengths = np.minimum(lengths, max(width - max(width // 4, 1), 1))
    places = np.arange(width)
    real = places >= np.minimum(width - lengths, past) if past else places < lengths
    return np.broadcast_to(real, shape)


def past_length(roles: Sequence[Role], shapes: Mapping[str, Shape]) -> int:
    """Return how many tokens the model's caches hold, or 0 if it has none."""
    return min((shapes[role.name][-2] for role in roles if role.is_cache), default=0)


def _longest_axis(roles: Sequence[Role], shapes: Mapping[str, Shape]) -> int:
    """Return the size that a length likely counts: a dynamic axis past the batch, or axis 1."""
    dynamic = [
        size
        for role in roles
        for dim, size in zip((role.spec.shape or ())[1:], shapes[role.name][1:], strict=False)
        if not isinstance(dim, int)
    ]
    return max(dynamic or [shape[1] for shape in shapes.values() if len(shape) > 1], default=1)


def _values(
    role: Role, shapes: Mapping[str, Shape], longest: int, random: np.random.Generator
) -> Array:
    shape = shapes[role.name]
    uses = [(operands.Use(role.surgery, node, shape, shapes), index) for node, index in role.uses]
    if role.dtype.kind == "b":
        return np.asarray(random.integers(0, 1, shape, endpoint=True))
    for use in uses:
        if (exact := operands.exact_values(*use, random)) is not None:
            return exact
    if limits := [limit for use in uses if (limit := operands.index_limit(*use))]:
        return np.asarray(random.integers(0, min(limits) - 1, shape, endpoint=True))
    if role.is_extent:
        return np.asarray(random.integers(8, 64, shape, endpoint=True))
    if is_float(role.dtype):
        return np.asarray(random.uniform(*_float_range(role), shape))
    lengths = [length for use in uses if (length := operands.full_length(*use))]
    if lengths or role.is_length:
        return _lengths(min(lengths, default=longest), shape, random)
    return np.asarray(random.integers(*_integer_range(role), shape, endpoint=True))


def _float_range(role: Role) -> tuple[float, float]:
    if role.operands & _PROBABILITIES:
        return 0.05, 0.95
    if role.later_operands & {("Resize", 2), ("Resize", 3)}:  # It scales an image's size.
        return 1, 3
    if role.is_a_factor:
        return 0.7, 1.1
    return (0.25, 2) if role.operands and role.operands <= _POSITIVE else (-1, 1)


def _integer_range(role: Role) -> tuple[int, int]:
    if role.later_operands & {("Div", 1), ("Mod", 1), ("Loop", 0), ("TopK", 1)}:
        return 1, 5
    if role.counts:
        return 0, 1
    if role.dtype.itemsize <= 2:  # These are pixels, samples or quantised values.
        return int(np.iinfo(role.dtype).min), int(np.iinfo(role.dtype).max)
    return 0 if role.dtype.kind == "u" else -100, 100


def _lengths(longest: int, shape: Shape, random: np.random.Generator) -> Array:
    """Draw a length for each row. The first is full, as in a batch padded to its longest."""
    lengths = np.asarray(random.integers((longest + 1) // 2, longest + 1, shape))
    lengths.flat[:1] = longest
    return lengths
