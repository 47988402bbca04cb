"""Several optimisation profiles in one engine: which there are, and which one serves a run."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from trtgraft.core.arrays import Feeds
from trtgraft.core.errors import InputError
from trtgraft.core.interface import TensorSpec
from trtgraft.core.options import Options
from trtgraft.core.profile import extents_of, resolve_profile
from trtgraft.core.range_request import MissingRangeError
from trtgraft.core.shapes import CORNERS, Profile, Shape, ShapeRange, format_shape

Extents = Mapping[str, Shape]  # by input: its shape or, where it is itself a shape, its values


def resolve_profiles(
    inputs: Sequence[TensorSpec],
    shape_inputs: Collection[str],
    options: Options,
    samples: Sequence[Feeds],
    command: str,
) -> tuple[Profile, ...]:
    """Return the engine's profiles. Shape flags that give every range make the first of them."""

    def resolved(given: Options, data: Iterable[Feeds]) -> Profile:
        return resolve_profile(inputs, shape_inputs, given, data, command, checks_samples=False)

    if not (options.profiles or options.recorded_profiles):
        return (resolve_profile(inputs, shape_inputs, options, samples, command),)
    profiles = [resolved(_with_ranges(options, each), ()) for each in options.recorded_profiles]
    with suppress(MissingRangeError):
        profiles += [resolved(options, ())] if options.names_shapes else []
    for dims in options.profiles:
        profiles.append(resolved(_with_dims(options, dims, inputs), samples))
    for extents in (extents_of(sample, profiles[0]) for sample in samples):
        if best_profile(profiles, extents) is None:
            raise outside(profiles, extents, "Add a --profile for that data, or drop it.")
    return distinct(profiles)


def within(options: Options, profiles: Sequence[Profile]) -> Options:
    """Return the options with an engine's profiles, unless they name other shapes."""
    if options.names_shapes or options.profiles:
        return options
    if len(profiles) > 1:
        return replace(options, recorded_profiles=tuple(profiles))
    return _with_ranges(options, profiles[0])


def _with_ranges(options: Options, ranges: Profile) -> Options:
    low, usual, high = ({n: span.at(corner) for n, span in ranges.items()} for corner in CORNERS)
    return replace(options, min_shapes=low, opt_shapes=usual, max_shapes=high)


def _with_dims(options: Options, dims: dict[str, Shape], inputs: Sequence[TensorSpec]) -> Options:
    """Let a profile's dimensions override the other flags, also where those give whole shapes."""
    declared = {spec.name: dict(enumerate(spec.shape or ())) for spec in inputs}

    def overridden(corner: int) -> dict[str, Shape]:
        own = (options.min_shapes, options.opt_shapes, options.max_shapes)[corner]
        given = options.min_shapes | options.max_shapes | options.shapes | options.opt_shapes | own
        given = (dict.fromkeys(declared, given.pop("*")) if "*" in given else {}) | given
        return {
            name: tuple(
                dims[dim][corner] if (dim := declared.get(name, {}).get(axis)) in dims else size
                for axis, size in enumerate(shape)
            )
            for name, shape in given.items()
        }

    low, usual, high = map(overridden, range(3))
    shapes = replace(options, shapes={}, min_shapes=low, opt_shapes=usual, max_shapes=high)
    return replace(shapes, dims=options.dims | dims)


def distinct(profiles: Iterable[Profile]) -> tuple[Profile, ...]:
    return tuple({repr(sorted(profile.items())): profile for profile in profiles}.values())


def union(profiles: Sequence[Profile]) -> Profile:
    """Return the narrowest ranges that hold all the profiles, with the first one's opt."""
    return {
        name: replace(
            span,
            min=tuple(map(min, zip(*(each[name].min for each in profiles), strict=True))),
            max=tuple(map(max, zip(*(each[name].max for each in profiles), strict=True))),
        )
        for name, span in profiles[0].items()
    }


def fixed_at(profile: Profile, extents: Extents) -> Profile:
    """Return the profile that serves these shapes alone."""
    return {n: ShapeRange(*(extents[n],) * 3, of_values=s.of_values) for n, s in profile.items()}


def serves(profile: Profile, extents: Extents) -> bool:
    return all(name not in extents or span.holds(extents[name]) for name, span in profile.items())


def contains(outer: Profile, inner: Profile) -> bool:
    ends = ({name: span.at(end) for name, span in inner.items()} for end in ("min", "max"))
    return all(serves(outer, end) for end in ends)


def best_profile(profiles: Sequence[Profile], extents: Extents) -> int | None:
    """Of those that serve the shapes, pick the one whose opt is nearest, and then the narrowest."""

    def misfit(index: int) -> tuple[float, float]:
        spans = [(span, extents.get(name, span.opt)) for name, span in profiles[index].items()]
        distance = sum(_apart(span.opt, extent) for span, extent in spans)
        return distance, sum(_apart(span.min, span.max) for span, _ in spans)

    able = [index for index, profile in enumerate(profiles) if serves(profile, extents)]
    return min(able, key=misfit, default=None) if len(able) != 1 else able[0]


def _apart(one: Shape, other: Shape) -> float:
    sizes = zip(one, other, strict=True)
    return sum(abs(math.log1p(abs(a)) - math.log1p(abs(b))) for a, b in sizes)


def outside(profiles: Sequence[Profile], extents: Extents, remedy: str) -> InputError:
    """Return the error for shapes that no profile serves, with each one's first objection."""
    objections = [
        next(
            (name, format_shape(extents[name]), span)
            for name, span in profile.items()
            if not serves({name: span}, extents)
        )
        for profile in profiles
    ]
    if len(objections) == 1:
        cause = "Input {!r} is {}, outside the engine's range ({}).".format(*objections[0])
        return InputError(cause, remedy)
    lines = (
        f"\n  {name!r} is {shape}, outside the range of profile {index} ({span})"
        for index, (name, shape, span) in enumerate(objections)
    )
    return InputError(f"No profile serves these inputs:{''.join(lines)}\n", remedy)
