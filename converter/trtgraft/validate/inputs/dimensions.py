"""A profile's dynamic dimensions, and the constraints that may hold between their sizes."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, pairwise

from trtgraft.core.interface import TensorSpec
from trtgraft.core.profile_sets import Extents
from trtgraft.core.shapes import Profile, Shape

Point = tuple[int, ...]  # a size for each dimension

# More dimensions than this do not agree by chance, and testing each would take many runs.
_MOST_TESTED_ALIKE = 4


@dataclass(frozen=True)
class Dimension:
    """One size that varies, and the axes of the inputs that share it."""

    name: str
    axes: tuple[tuple[str, int], ...]
    low: int
    high: int


class Space:
    """The shapes that a profile allows, as points with a coordinate for each dimension."""

    def __init__(
        self, inputs: Sequence[TensorSpec], profile: Profile, samples: Sequence[Extents]
    ) -> None:
        self.profile = profile
        self._inputs = inputs
        groups: dict[tuple[str, Shape], list[tuple[str, int]]] = defaultdict(list)
        for spec in (spec for spec in inputs if spec.name in profile):
            span = profile[spec.name]
            for axis, corners in enumerate(zip(span.min, span.opt, span.max, strict=True)):
                dim = spec.shape[axis] if spec.shape and not span.of_values else None
                name = dim if isinstance(dim, str) else f"{spec.name}[{axis}]"
                if corners[0] != corners[2]:
                    seen = (*corners, *(sample[spec.name][axis] for sample in samples))
                    groups[name, seen].append((spec.name, axis))
        alike: dict[tuple[int, Shape], list[tuple[str, Shape]]] = defaultdict(list)
        for key, axes in groups.items():
            alike[axes[0][1], key[1]].append(key)
        for first, *others in (keys for keys in alike.values() if len(keys) > _MOST_TESTED_ALIKE):
            groups[first] += [axis for key in others for axis in groups.pop(key)]
        names = [name for name, _ in groups]
        self.dimensions = [
            Dimension(n if names.count(n) == 1 else "{}[{}]".format(*a[0]), (*a,), s[0], s[2])
            for (n, s), a in groups.items()
        ]

    def gives_values(self, name: str) -> bool:
        """Tell whether an input is itself a shape, so that a point sets its values."""
        return name in self.profile and self.profile[name].of_values

    def point(self, extents: Extents) -> Point:
        return tuple(extents[name][axis] for name, axis in (d.axes[0] for d in self.dimensions))

    def corner(self, corner: str) -> Point:
        return self.point({name: span.at(corner) for name, span in self.profile.items()})

    def extents(self, point: Point) -> dict[str, Shape]:
        sizes = {name: list(span.min) for name, span in self.profile.items()}
        for dimension, size in zip(self.dimensions, point, strict=True):
            for name, axis in dimension.axes:
                sizes[name][axis] = size
        return {name: tuple(extent) for name, extent in sizes.items()}

    def sizes(self, point: Point) -> dict[str, int]:
        return {d.name: size for d, size in zip(self.dimensions, point, strict=True)}

    def holds(self, point: Point) -> bool:
        return all(d.low <= size <= d.high for d, size in zip(self.dimensions, point, strict=True))

    def cost(self, point: Point) -> float:
        """Estimate a run's cost, as a share of one at the max corner: each input has a vote."""
        shares = [
            _volume(extent) / max(_volume(self.profile[name].max), _volume(self.profile[name].min))
            for name, extent in self.extents(point).items()
            if self.profile[name].min != self.profile[name].max
        ]
        return max(shares, default=1.0)


def _volume(extent: Shape) -> int:
    return math.prod(max(abs(size), 1) for size in extent)


@dataclass(frozen=True)
class Stride:
    """A dimension's size is `origin` plus a multiple of `step`."""

    target: int
    step: int
    origin: int

    def holds(self, point: Point) -> bool:
        return (point[self.target] - self.origin) % self.step == 0

    def enforce(self, point: list[int], space: Space) -> None:
        point[self.target] -= (point[self.target] - self.origin) % self.step
        if point[self.target] < space.dimensions[self.target].low:
            point[self.target] += self.step

    def text(self, space: Space) -> str:
        rest = f"{self.origin % self.step} more than " * bool(self.origin % self.step)
        return f"{space.dimensions[self.target].name} is {rest}a multiple of {self.step}"


@dataclass(frozen=True)
class Relation:
    """A dimension's size is at most (`sign` 1) or at least (-1) `factor * sum(terms) + offset`.

    An equality is two of these, so that each half can be found to be needed by itself.
    """

    target: int
    terms: tuple[int, ...]
    factor: int
    offset: int
    sign: int

    @property
    def is_plain(self) -> bool:
        """Whether this compares two sizes as they are."""
        return (len(self.terms), self.factor, self.offset) == (1, 1, 0)

    def _bound(self, point: Sequence[int]) -> int:
        return self.factor * sum(point[term] for term in self.terms) + self.offset

    def holds(self, point: Point) -> bool:
        return self.sign * (self._bound(point) - point[self.target]) >= 0

    def enforce(self, point: list[int], space: Space) -> None:
        """Move the target, and where its range ends, the largest term."""
        if self.holds(tuple(point)):
            return
        target, bound = space.dimensions[self.target], self._bound(point)
        point[self.target] = min(max(bound, target.low), target.high)
        largest = max(self.terms, key=point.__getitem__)
        point[largest] += (point[self.target] - bound) // self.factor

    def text(self, space: Space, sign: str) -> str:
        terms = " + ".join(space.dimensions[term].name for term in self.terms)
        factor = f"{self.factor} * " * (self.factor != 1)
        offset = f" {'+-'[self.offset < 0]} {abs(self.offset)}" * bool(self.offset)
        return f"{space.dimensions[self.target].name} {sign} {factor}{terms}{offset}"


Constraint = Stride | Relation


def conformed(point: Point, constraints: Iterable[Constraint], space: Space) -> Point | None:
    """Return a point near this one that meets the constraints, if one is found in the profile."""
    ordered = sorted(constraints, key=lambda c: 0 if isinstance(c, Stride) else len(c.terms))
    for _ in range(len(ordered) + 1):
        if all(constraint.holds(point) for constraint in ordered):
            return point if space.holds(point) else None
        moved = list(point)
        for constraint in ordered:
            constraint.enforce(moved, space)
        point = tuple(moved)
    return None


def guesses(space: Space, accepted: Iterable[Point]) -> list[Constraint]:
    """Return the simplest constraints that all the points which the model accepted meet."""
    points = sorted(set(accepted))
    columns = list(zip(*points, strict=True))
    alike: dict[Shape, list[int]] = defaultdict(list)
    axis = [dimension.axes[0][1] for dimension in space.dimensions]
    for index in sorted(range(len(columns)), key=axis.__getitem__):
        alike[columns[index]].append(index)
    formulas: list[tuple[int, tuple[int, ...], int, int]] = [
        (b, (a,), 1, 0) for chain in alike.values() for a, b in pairwise(chain)
    ]
    heads = sorted((chain[0] for chain in alike.values()), key=lambda i: sum(columns[i]))
    for place, target in enumerate(heads):
        # Sizes on different axes, such as past and new tokens, may agree so far only by chance.
        chains = (alike[columns[head]] for head in heads[:place])
        sources = [i for chain in chains for i in {axis[i]: i for i in chain[::-1]}.values()]
        sources.sort(key=lambda index: (axis[index], index))
        if formula := next(_formulas(target, sources, columns), None):
            formulas.append((target, *formula))
    computed = {formula[0] for formula in formulas}
    steps = [math.gcd(*(size - sizes[0] for size in sizes)) or sizes[0] for sizes in columns]
    return [
        *(Relation(*formula, sign) for formula in formulas for sign in (1, -1)),
        *(
            Stride(index, step, columns[index][0])
            for index, step in sorted(enumerate(steps), key=lambda s: s[0] in computed)
            if step > 1
        ),
    ]


def _formulas(
    target: int, sources: Sequence[int], columns: Sequence[Shape]
) -> Iterator[tuple[tuple[int, ...], int, int]]:
    """Yield the terms, factor and offset of each formula that gives the target at every point."""
    sizes = columns[target]
    # A later source is the likelier term: the batch comes first, and is rarely one.
    for a, b in combinations(sources[::-1], 2):
        if all(x + y == z for x, y, z in zip(columns[a], columns[b], sizes, strict=True)):
            yield (b, a), 1, 0
    for source in sources:
        (x0, y0), *_, (x1, y1) = sorted([*zip(columns[source], sizes, strict=True)] * 2)
        factor = (y1 - y0) // (x1 - x0) if x1 != x0 else 0
        offset = y0 - factor * x0
        fits = all(factor * x + offset == y for x, y in zip(columns[source], sizes, strict=True))
        if fits and factor > 0:
            yield (source,), factor, offset


def describe(constraints: Sequence[Constraint], space: Space) -> list[str]:
    lines = []
    for constraint in constraints:
        if isinstance(constraint, Stride):
            lines.append(constraint.text(space))
            continue
        target, terms = constraint.target, constraint.terms
        other = Relation(target, terms, constraint.factor, constraint.offset, -constraint.sign)
        sign = "=" if other in constraints else "<=" if constraint.sign > 0 else ">="
        lines.append(constraint.text(space, sign))
    return list(dict.fromkeys(lines))
