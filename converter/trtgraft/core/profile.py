"""Turn shape options and sample data into one range for each dynamic input."""

from collections.abc import Collection, Iterable, Sequence

from trtgraft.core.arrays import Feeds, check_shape
from trtgraft.core.derived_ranges import Span, Spans, derive_by_name, derive_masks
from trtgraft.core.dimension_names import misleading_names
from trtgraft.core.errors import InputError, suggest
from trtgraft.core.interface import TensorSpec
from trtgraft.core.options import Options
from trtgraft.core.range_request import RangeRequest
from trtgraft.core.shapes import CORNERS, Profile, Shape, ShapeRange, format_shape


def resolve_profile(
    inputs: Sequence[TensorSpec],
    shape_inputs: Collection[str],
    options: Options,
    samples: Iterable[Feeds],
    command: str,
    checks_samples: bool = True,
) -> Profile:
    """Return the ranges that the options give. The samples span whatever those leave open."""
    flagged = _flagged_spans(inputs, options)
    by_value = set(shape_inputs) | {s.name for s in inputs if _gives_values(s, flagged.get(s.name))}
    extents = [
        {s.name: _extent(one, s.name, s.name in by_value) for s in inputs} for one in samples
    ]
    shaped = [spec for spec in inputs if spec.name not in by_value]
    names = {dim for spec in shaped for dim in spec.shape or () if isinstance(dim, str)}
    names -= misleading_names(shaped, [flagged, *extents])
    named = _named_spans(shaped, options.dims, flagged, names)
    spans: Spans = {
        spec.name: [*flagged[spec.name]]
        if spec.name in flagged
        else _spans(spec, spec.name in by_value, named, [one[spec.name] for one in extents])
        for spec in inputs
    }
    free = [spec for spec in shaped if spec.name not in flagged]
    derive_by_name(shaped, free, spans, names - named.keys(), names, extents)
    derive_masks(shaped, free, spans, named, extents)
    profile: Profile = {}
    for spec in inputs:
        if (given := spans[spec.name]) is not None and None not in given:
            low, usual, high = (tuple(s[corner] for s in given if s) for corner in range(3))
            span = ShapeRange(low, usual, high, spec.name in by_value)
            _check_range(spec, span, [extent[spec.name] for extent in extents if checks_samples])
            profile[spec.name] = span
    if missing := [spec for spec in inputs if spec.name not in profile]:
        request = RangeRequest(missing, named, names, by_value)
        raise request.refusal(command, request.offer())
    return {s.name: profile[s.name] for s in inputs if s.name in by_value or not s.is_static}


def extents_of(sample: Feeds, profile: Profile) -> dict[str, Shape]:
    """Return where a sample lies in the profile: shapes, or values for an input that is a shape."""
    return {name: _extent(sample, name, span.of_values) for name, span in profile.items()}


def _extent(sample: Feeds, name: str, of_values: bool) -> Shape:
    return tuple(map(int, sample[name].flat)) if of_values else sample[name].shape


def _gives_values(spec: TensorSpec, spans: list[Span] | None) -> bool:
    """Tell whether a flag gives a short integer vector's values, since it is not its shape."""
    return (
        spans is not None
        and spec.could_be_a_shape
        and len(spans) == spec.value_count
        and spans != [(size,) * 3 for size in spec.shape or ()]
    )


def _flagged_spans(inputs: Sequence[TensorSpec], options: Options) -> dict[str, list[Span]]:
    names = [spec.name for spec in inputs]
    flags = (options.shapes, options.min_shapes, options.opt_shapes, options.max_shapes)
    for name in (name for flag in flags for name in flag):
        if name not in names and name != "*":
            raise InputError(f"The model has no input {name!r}.", suggest(name, names))
    flagged: dict[str, list[Span]] = {}
    for name in names:
        fixed, low, usual, high = (flag.get(name, flag.get("*")) for flag in flags)
        given = [shape for shape in (usual, fixed, high, low) if shape is not None]
        if not given:
            continue
        if len({len(shape) for shape in given}) > 1:
            raise InputError(f"The shapes given for {name!r} differ in rank.", "Make them agree.")
        flagged[name] = list(zip(low or given[0], given[0], high or given[0], strict=True))
    return flagged


def _named_spans(
    inputs: Sequence[TensorSpec],
    dims: dict[str, Shape],
    flagged: dict[str, list[Span]],
    names: Collection[str],
) -> dict[str, Span]:
    """Return the range of each name in `dims`, and of each of `names` that a shape flag covers."""
    known = dict.fromkeys(d for spec in inputs for d in spec.shape or () if isinstance(d, str))
    optional = {n: n.removesuffix("?") for n in dims if n.endswith("?") and n not in known}
    inherited = {name: dims[given] for given, name in optional.items() if name in known}
    dims = inherited | {name: span for name, span in dims.items() if name not in optional}
    for name in dims:
        if name not in known:
            raise InputError(f"No input has a dimension named {name!r}.", suggest(name, known))
    named = dict(dims)
    for spec in inputs:
        for dim, span in zip(spec.shape or (), flagged.get(spec.name, ()), strict=False):
            if (
                isinstance(dim, str)
                and (dim in names or dim in dims)
                and named.setdefault(dim, span) != span
            ):
                one, other = (":".join(map(str, s)) for s in (named[dim], span))
                raise InputError(
                    f"Dimension {dim!r} is given as {one} and, in input {spec.name!r}, as {other}.",
                    "Give it one range.",
                )
    return named


def _spans(
    spec: TensorSpec, of_values: bool, named: dict[str, Span], seen: list[Shape]
) -> list[Span | None] | None:
    declared = (None,) * spec.value_count if of_values else spec.shape
    if declared is None and not seen:
        return None
    declared = (None,) * len(seen[0]) if declared is None else declared
    if any(len(shape) != len(declared) for shape in seen):
        raise InputError(
            f"The data for {spec.name!r} differs in rank.", "An engine takes one rank."
        )
    spans: list[Span | None] = []
    for axis, dim in enumerate(declared):
        sizes = sorted(shape[axis] for shape in seen)
        if isinstance(dim, int):
            spans.append((dim, dim, dim))
        elif dim in named:
            spans.append(named[dim])
        else:
            spans.append((sizes[0], sizes[len(sizes) // 2], sizes[-1]) if sizes else None)
    return spans


def _check_range(spec: TensorSpec, span: ShapeRange, seen: list[Shape]) -> None:
    if not span.holds(span.opt) or (not span.of_values and min(span.min, default=0) < 0):
        corners = ", ".join(f"{corner} {format_shape(span.at(corner))}" for corner in CORNERS)
        raise InputError(f"Input {spec.name!r} has {corners}.", "Keep 0 <= min <= opt <= max.")
    if not span.of_values:
        check_shape(span.min, spec)
        check_shape(span.max, spec)
    elif len(span.min) != spec.value_count:
        raise InputError(
            f"Input {spec.name!r} is itself a shape: give its {spec.value_count} values, "
            f"not {format_shape(span.opt)}."
        )
    for shape in seen:
        if not span.holds(shape):
            raise InputError(
                f"The data for {spec.name!r} ({format_shape(shape)}) is outside its range "
                f"({span}).",
                "Widen the range or drop that data.",
            )
