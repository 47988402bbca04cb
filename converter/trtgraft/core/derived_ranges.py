"""Ranges that follow from others, such as that of a mask as long as past plus new tokens."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import product

from trtgraft.core.dimension_names import formula_of, span_of, value_of
from trtgraft.core.interface import TensorSpec
from trtgraft.core.shapes import Shape

Span = tuple[int, ...]  # The min, opt and max of one dimension.
Spans = Mapping[str, list[Span | None] | None]  # By input and axis; None where none is known yet.
_Axis = tuple[str, int]


def _axes(
    inputs: Iterable[TensorSpec], spans: Spans
) -> dict[_Axis, tuple[str | None, Span | None]]:
    """Return the name and the range of each dynamic axis."""
    return {
        (spec.name, axis): (dim, span)
        for spec in inputs
        for axis, (dim, span) in enumerate(
            zip(spec.shape or (), spans[spec.name] or (), strict=False)
        )
        if not isinstance(dim, int)
    }


def derive_by_name(
    inputs: Sequence[TensorSpec],
    free: Sequence[TensorSpec],
    spans: Spans,
    open_names: Collection[str],
    names: Collection[str],
    extents: Sequence[Mapping[str, Shape]],
) -> None:
    """Work out each open dimension whose name is a formula, unless a sample belies that."""
    places = {dim: place for place, (dim, _) in _axes(inputs, spans).items() if dim in names}
    known = {
        dim: span for dim, span in _axes(inputs, spans).values() if dim in names and dim and span
    }
    seen = [{dim or "": one[name][axis] for dim, (name, axis) in places.items()} for one in extents]
    for (name, axis), (dim, _) in _axes(free, spans).items():
        formula = formula_of(dim, names) if dim and dim in open_names else None
        if formula and all(value_of(formula, sizes) == sizes[dim or ""] for sizes in seen):
            _set(spans, (name, axis), span_of(formula, known), extents)


def derive_masks(
    inputs: Sequence[TensorSpec],
    free: Sequence[TensorSpec],
    spans: Spans,
    named: Collection[str],
    extents: Sequence[Mapping[str, Shape]],
) -> None:
    """Where every sample has a mask as long as past plus new tokens, so has every corner."""
    axes = _axes(inputs, spans)
    pasts = [(n, a) for n, a in axes if a and ("past" in n.lower() or "cache" in n.lower())]
    news = [(n, a) for n, a in axes if a == 1 and "mask" not in n.lower() and (n, a) not in pasts]
    for (name, axis), (dim, _) in _axes(free if extents else (), spans).items():
        is_open = axis and "mask" in name.lower() and dim not in named
        for terms in product(pasts, news) if is_open else ():
            if dim is not None and dim in (axes[term][0] for term in terms):
                continue
            if all(one[name][axis] == sum(one[n][a] for n, a in terms) for one in extents):
                total = tuple(map(sum, zip(*(axes[term][1] or () for term in terms), strict=True)))
                alike = [place for place in axes if dim and axes[place][0] == dim]
                for place in alike or [(name, axis)]:
                    _set(spans, place, total, extents)
                break


def _set(
    spans: Spans, place: _Axis, span: Span | None, extents: Sequence[Mapping[str, Shape]]
) -> None:
    name, axis = place
    if (
        span
        and (given := spans[name])
        and all(span[0] <= e[name][axis] <= span[2] for e in extents)
    ):
        given[axis] = span
