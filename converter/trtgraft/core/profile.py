"""Turn shape options and sample data into one range for each dynamic input."""

import shlex
from collections.abc import Collection, Sequence

from trtgraft.core.arrays import Feeds, check_shape
from trtgraft.core.errors import InputError, suggest
from trtgraft.core.interface import TensorSpec
from trtgraft.core.options import Options
from trtgraft.core.shapes import CORNERS, Profile, Shape, ShapeRange, format_shape

Span = tuple[int, ...]  # min, opt and max of one dimension


class MissingRangeError(InputError):
    """A dynamic input has neither a range nor data."""


def resolve_profile(
    inputs: Sequence[TensorSpec],
    shape_inputs: Collection[str],
    options: Options,
    samples: Sequence[Feeds],
    command: str,
) -> Profile:
    """Return the ranges that the options give. The samples span whatever those leave open."""
    flagged = _flagged_spans(inputs, options)
    by_value = set(shape_inputs) | {s.name for s in inputs if _gives_values(s, flagged.get(s.name))}
    named = _named_spans(inputs, options.dims, flagged, by_value)
    profile: Profile = {}
    missing = []
    for spec in inputs:
        of_values = spec.name in by_value
        seen = [_extent(sample, spec.name, of_values) for sample in samples]
        spans = flagged.get(spec.name)
        if spans is None:
            spans = _spans(spec, of_values, named, seen)
        if spans is None:
            missing.append(spec)
            continue
        low, usual, high = (tuple(span[corner] for span in spans) for corner in range(3))
        span = ShapeRange(low, usual, high, of_values)
        _check_range(spec, span, seen)
        if of_values or not spec.is_static:
            profile[spec.name] = span
    if missing:
        raise MissingRangeError(_ask_for_ranges(missing, named, by_value, command))
    return profile


def _extent(sample: Feeds, name: str, of_values: bool) -> Shape:
    return tuple(map(int, sample[name].flat)) if of_values else sample[name].shape


def _value_count(spec: TensorSpec) -> int:
    return int(spec.shape[0] or 0) if spec.shape else 1


def _gives_values(spec: TensorSpec, spans: list[Span] | None) -> bool:
    """Tell whether a flag gives a short integer vector's values, since it is not its shape."""
    return (
        spans is not None
        and spec.could_be_a_shape
        and len(spans) == _value_count(spec)
        and spans != [(size,) * 3 for size in spec.shape or ()]
    )


def _flagged_spans(inputs: Sequence[TensorSpec], options: Options) -> dict[str, list[Span]]:
    names = [spec.name for spec in inputs]
    flags = (options.shapes, options.min_shapes, options.opt_shapes, options.max_shapes)
    for name in (name for flag in flags for name in flag):
        if name not in names and name != "*":
            raise InputError(f"The model has no input {name!r}. {suggest(name, names)}")
    flagged: dict[str, list[Span]] = {}
    for name in names:
        fixed, low, usual, high = (flag.get(name, flag.get("*")) for flag in flags)
        given = [shape for shape in (usual, fixed, high, low) if shape is not None]
        if not given:
            continue
        if len({len(shape) for shape in given}) > 1:
            raise InputError(f"The shapes given for {name!r} differ in rank. Make them agree.")
        flagged[name] = list(zip(low or given[0], given[0], high or given[0], strict=True))
    return flagged


def _named_spans(
    inputs: Sequence[TensorSpec],
    dims: dict[str, Shape],
    flagged: dict[str, list[Span]],
    by_value: Collection[str],
) -> dict[str, Span]:
    """Return one range for each name, since TensorRT takes dimensions of one name to be equal."""
    known = dict.fromkeys(d for spec in inputs for d in spec.shape or () if isinstance(d, str))
    optional = {n: n.removesuffix("?") for n in dims if n.endswith("?") and n not in known}
    inherited = {name: dims[given] for given, name in optional.items() if name in known}
    dims = inherited | {name: span for name, span in dims.items() if name not in optional}
    for name in dims:
        if name not in known:
            raise InputError(f"No input has a dimension named {name!r}. {suggest(name, known)}")
    named = dict(dims)
    for spec in inputs:
        if spec.name in by_value:
            continue
        for dim, span in zip(spec.shape or (), flagged.get(spec.name, ()), strict=False):
            if isinstance(dim, str) and named.setdefault(dim, span) != span:
                one, other = (":".join(map(str, s)) for s in (named[dim], span))
                raise InputError(
                    f"Dimension {dim!r} is given as {one} and, in input {spec.name!r}, as {other}. "
                    "Give it one range."
                )
    return named


def _spans(
    spec: TensorSpec, of_values: bool, named: dict[str, Span], seen: list[Shape]
) -> list[Span] | None:
    declared = (None,) * _value_count(spec) if of_values else spec.shape
    if declared is None and not seen:
        return None
    declared = (None,) * len(seen[0]) if declared is None else declared
    if any(len(shape) != len(declared) for shape in seen):
        raise InputError(f"The data for {spec.name!r} differs in rank. An engine takes one rank.")
    spans: list[Span] = []
    for axis, dim in enumerate(declared):
        sizes = sorted(shape[axis] for shape in seen)
        if isinstance(dim, int):
            spans.append((dim, dim, dim))
        elif dim in named:
            spans.append(named[dim])
        elif sizes:
            spans.append((sizes[0], sizes[len(sizes) // 2], sizes[-1]))
        else:
            return None
    return spans


def _check_range(spec: TensorSpec, span: ShapeRange, seen: list[Shape]) -> None:
    if not span.holds(span.opt) or (not span.of_values and min(span.min, default=0) < 0):
        corners = ", ".join(f"{corner} {format_shape(span.at(corner))}" for corner in CORNERS)
        raise InputError(f"Input {spec.name!r} has {corners}. Keep 0 <= min <= opt <= max.")
    if not span.of_values:
        check_shape(span.min, spec)
        check_shape(span.max, spec)
    elif len(span.min) != _value_count(spec):
        raise InputError(
            f"Input {spec.name!r} is itself a shape: give its {_value_count(spec)} values, "
            f"not {format_shape(span.opt)}."
        )
    for shape in seen:
        if not span.holds(shape):
            raise InputError(
                f"The data for {spec.name!r} ({format_shape(shape)}) is outside its range "
                f"({span}). Widen the range or drop that data."
            )


def _ask_for_ranges(
    missing: Sequence[TensorSpec], named: dict[str, Span], by_value: Collection[str], command: str
) -> str:
    example = (1, 8, 64)
    dims: dict[str, None] = {}
    whole: dict[str, list[Span]] = {}
    for spec in missing:
        shape = (None,) * _value_count(spec) if spec.name in by_value else spec.shape or (None,)
        if None in shape:
            whole[spec.name] = [
                (dim,) * 3 if isinstance(dim, int) else named.get(dim or "", example)
                for dim in shape
            ]
        else:
            dims.update((dim, None) for dim in shape if isinstance(dim, str) and dim not in named)
    words = [word for dim in dims for word in ("--dim", f"{dim}=1:8:64")]
    for index, corner in enumerate(CORNERS if whole else ()):
        shapes = (
            f"{name}:{format_shape(s[index] for s in spans)}" for name, spans in whole.items()
        )
        words += [f"--{corner}-shapes", ",".join(shapes)]
    listed = ", ".join(
        f"{spec.name!r} ({'its values are a shape' if spec.name in by_value else spec.type_text})"
        for spec in missing
    )
    return (
        f"No range is given for {listed}. Pass sample data with --inputs, or edit the sizes "
        f"(min, opt, max) in:\n  {command} {shlex.join(words)}"
    )
