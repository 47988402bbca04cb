"""Choose shapes between a profile's corners, and learn from the model which ones it takes.

Each shape gives one dimension a size that is still wanted, and the others their smallest wanted
sizes, so that a few cheap runs cover every dimension. Dimensions are taken to be independent until
the model rejects a shape. The constraints that mend that shape then hold for all later ones.
"""

import random
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from itertools import count, pairwise

from trtgraft.validate.inputs.dimensions import (
    Constraint,
    Point,
    Relation,
    Space,
    Stride,
    conformed,
    guesses,
)

SHORT_RANGE = 16  # Every size of a range this short is checked.
_MOST_SHAPES = 14  # Only short ranges go past this.
_MOST_ALONE = 4  # This many dimensions get a shape in which only they are large.
_MOST_REJECTIONS = 48
_BUDGET = 5.0  # For the sizes of long ranges, in runs at the max corner.
_LEAST_SIZES = 2  # Of a long range, whatever they cost.
# TensorRT-RTX compiles each convolution anew for each shape, in about 0.1 s.
_MOST_CONVOLUTION_SHAPES = 300
_WIDEST_GAP = 0.2  # The share of a long range that may lie between two checks.
_MOST_STEPS = 12


class Design:
    """The search for shapes. `accepts` runs the model at a point; it took those in `known`."""

    def __init__(
        self,
        space: Space,
        known: Sequence[Point],
        accepts: Callable[[Point], bool],
        masks: Collection[str] = (),
        caches: Collection[str] = (),
    ) -> None:
        self._space, self._known, self._run = space, list(dict.fromkeys(known)), accepts
        self._verdicts = dict.fromkeys(known, True)
        self._guesses = guesses(space, known)
        self._random = random.Random(0)
        inputs = [{name for name, _ in dimension.axes} for dimension in space.dimensions]
        # Only a cache is meaningfully empty: that is a decoder's prefill.
        self._least = [
            d.low if d.low != 0 or names <= set(caches) else 1
            for d, names in zip(space.dimensions, inputs, strict=True)
        ]
        # A decoder may run with a mask of another length, but no caller means that.
        self.constraints: list[Constraint] = [
            guess
            for guess in self._guesses
            if isinstance(guess, Relation)
            and inputs[guess.target] <= set(masks)
            and any(inputs[term] <= set(caches) for term in guess.terms)
        ]
        self._chosen: list[Point] = []
        self._tried: set[tuple[int, int]] = set()

    def shapes(self, convolutions: int = 0) -> list[Point]:
        """Return the new points to check, all of which the model accepted."""
        for guess in self._guesses:
            if isinstance(guess, Relation) and guess.is_plain and guess.target in self._free():
                self._add(self._apart(guess))
        for lead in self._free()[:_MOST_ALONE] if len(self._least) > 1 else ():
            point = list(self._least)
            point[lead] = self._space.dimensions[lead].high
            self._add(tuple(point))
        affordable = max(_LEAST_SIZES, _MOST_CONVOLUTION_SHAPES // (convolutions or 1))
        most = min(_MOST_SHAPES, len(self._valid()) + affordable)
        for turn in count():
            is_full = len(self._valid()) >= most
            leads = [index for index in self._free() if self._is_short(index) or not is_full]
            wanted = {index: sizes for index in leads if (sizes := self._wanted(index))}
            if not wanted or sum(not ok for ok in self._verdicts.values()) > _MOST_REJECTIONS:
                break
            self._cover(list(wanted)[turn % len(wanted)], wanted)
        return self._valid()

    def mended(self, point: Point) -> Point | None:
        """Return this point or, having learnt why the model rejects it, one near it."""
        near = conformed(point, self.constraints, self._space)
        if near is None or self._accepts(near):
            return near
        unused = [guess for guess in self._guesses if guess not in self.constraints]
        # The guesses may not all fit together near this point, so each kind is also tried alone.
        kinds = ([g for g in unused if isinstance(g, kind)] for kind in (object, Relation, Stride))
        needed = next((some for some in kinds if self._accepts(self._under(near, some))), None)
        if needed is None:
            return None
        for guess in needed[::-1]:
            rest = [other for other in needed if other != guess]
            if self._accepts(self._under(near, rest)):
                needed = rest
        if false := [g for g in needed if isinstance(g, Relation) and self._is_refuted(g)]:
            self._guesses = [guess for guess in self._guesses if guess not in false]
            return self.mended(point)
        learnt = [self._finest(guess) if isinstance(guess, Stride) else guess for guess in needed]
        if None in learnt:  # The sizes are free, so something else is wrong with this point.
            return None
        for constraint in filter(None, learnt):
            if isinstance(constraint, Stride):
                self.constraints = [
                    c for c in self.constraints if not _strides(c, constraint.target)
                ]
            self.constraints.append(constraint)
        finer = conformed(near, self.constraints, self._space)
        return finer if self._accepts(finer) else self._under(near, needed)

    def _is_refuted(self, relation: Relation) -> bool:
        """Sizes that each need a stride also work when tied, so move one by its own stride."""
        target = relation.target
        tied = [g for g in self._guesses if isinstance(g, Relation) and target in g.terms]
        steps = (g.step for g in self._guesses if isinstance(g, Stride) and g.target == target)
        moves = (
            _moved(known, target, known[target] + relation.sign * step)
            for step in steps
            for known in sorted(self._known, key=self._space.cost)
        )
        fit = (p for p in moves if all(p[index] > 1 for index in (target, *relation.terms)))
        point = next(filter(self._space.holds, fit), None)
        return point is not None and self._accepts(conformed(point, tied, self._space))

    def _apart(self, guess: Relation) -> Point:
        """Return a small point that tests whether two sizes may differ. A 1 would broadcast."""
        point = [
            next((size for size in self._sizes(i) if size > 1), 1) for i in range(len(self._least))
        ]
        larger = guess.target if guess.sign > 0 else guess.terms[0]
        point[larger] = min(point[larger] + self._step(larger), self._space.dimensions[larger].high)
        return tuple(point)

    def _under(self, point: Point, more: Sequence[Constraint]) -> Point | None:
        return conformed(point, [*self.constraints, *more], self._space)

    def _finest(self, stride: Stride) -> Stride | None:
        """Known sizes are often further apart than they need be, so try the step's divisors."""
        base, least = min(self._known, key=self._space.cost), self._step(stride.target)
        tied = [g for g in self._guesses if isinstance(g, Relation) and g.target != stride.target]

        def works(step: int) -> bool:
            moves = (_moved(base, stride.target, base[stride.target] + s) for s in (step, -step))
            point = next(filter(self._space.holds, moves), None)
            return point is not None and self._accepts(conformed(point, tied, self._space))

        if least == 1 and works(1) and (works(3) or len(self._sizes(stride.target)) < 7):
            return None
        steps = [s for s in range(2 * least, min(stride.step, 1024), least) if stride.step % s == 0]
        return next(
            (replace(stride, step=step) for step in steps[:_MOST_STEPS] if works(step)), stride
        )

    def _accepts(self, point: Point | None) -> bool:
        if point is not None and point not in self._verdicts:
            self._verdicts[point] = self._run(point)
        return point is not None and self._verdicts[point]

    def _add(self, point: Point) -> bool:
        mended = self.mended(point)
        if mended is not None and mended not in (*self._known, *self._chosen):
            self._chosen.append(mended)
        return mended is not None

    def _cover(self, lead: int, wanted: dict[int, list[int]]) -> None:
        size, indices = wanted[lead][0], range(len(self._least))
        self._tried.add((lead, size))
        point = _moved(tuple(min(wanted.get(i, [self._small(i)])) for i in indices), lead, size)
        left = _BUDGET - sum(map(self._space.cost, self._valid()))
        if self._space.cost(point) > left:
            kept = (i == lead or (self._is_short(i) and self._is_short(lead)) for i in indices)
            lean = tuple(point[i] if keep else self._small(i) for i, keep in enumerate(kept))
            point = min(point, lean, key=self._space.cost)
        has_enough = sum(index == lead for index, _ in self._tried) > _LEAST_SIZES
        is_needed = self._is_short(lead) or size in _in_gaps(self._sizes(lead), self._covered(lead))
        if self._space.cost(point) > left and has_enough and not is_needed:
            return
        # Another dimension's size may be what the model rejects.
        if not self._add(point):
            self._add(_moved(min(self._known, key=self._space.cost), lead, size))

    def _valid(self) -> list[Point]:
        return [p for p in self._chosen if all(c.holds(p) for c in self.constraints)]

    def _free(self) -> list[int]:
        """Return the dimensions whose sizes do not follow from others."""
        halves = [c for c in self.constraints if isinstance(c, Relation)]
        tied = {half.target for half in halves if replace(half, sign=-half.sign) in halves}
        return [index for index in range(len(self._least)) if index not in tied]

    def _step(self, index: int) -> int:
        return max(
            (c.step for c in self.constraints if isinstance(c, Stride) and c.target == index),
            default=1,
        )

    def _sizes(self, index: int) -> range:
        dimension, step = self._space.dimensions[index], self._step(index)
        start = dimension.low + (self._known[0][index] - dimension.low) % step
        return range(start, dimension.high + 1, step)

    def _is_short(self, index: int) -> bool:
        return len(self._sizes(index)) <= SHORT_RANGE

    def _small(self, index: int) -> int:
        return self._random.choice([size for size in self._sizes(index)[:3] if size][:2] or [0])

    def _covered(self, index: int) -> set[int]:
        return {point[index] for point in (*self._known, *self._valid())}

    def _wanted(self, index: int) -> list[int]:
        """Return the sizes that a dimension still lacks, the most telling first."""
        sizes = self._sizes(index)
        covered = self._covered(index)
        order = [*sizes[::-1]] if self._is_short(index) else [*_telling(sizes, seed=index)]
        # Gaps come before the less telling sizes, since the number of shapes is limited.
        order = [*order[: _LEAST_SIZES + 1], *_in_gaps(sizes, covered), *order]
        return [
            s for s in dict.fromkeys(order) if s not in covered and (index, s) not in self._tried
        ]


def _in_gaps(sizes: range, done: Collection[int]) -> list[int]:
    """Return the middle of each wide stretch of sizes that has no check."""
    places = [sizes.index(size) for size in sorted(done) if size in sizes]
    return [
        sizes[(a + b) // 2] for a, b in pairwise(places) if b - a > _WIDEST_GAP * len(sizes) + 1
    ]


def _telling(sizes: range, seed: int) -> Iterator[int]:
    """Yield sizes at which kernels and rewrites tend to change: odd, and around powers of two."""
    draw, low, high = random.Random(seed), sizes[0], sizes[-1]
    powers = [2**n for n in range(2, high.bit_length()) if low < 2**n < high]
    middle = (low + high) // 2
    top = powers[-1] if powers else middle
    other = draw.choice(powers[:-1] or [top])
    upper, lower = draw.randint(middle, high - 1) | 1, draw.randint(low + 1, middle) | 1
    for size in (top + 1, other - 1, upper, other, low + sizes.step, other + 1, lower):
        yield sizes[min(max(round((size - low) / sizes.step), 0), len(sizes) - 1)]
    yield from (low, high)  # The model may have rejected a corner.


def _strides(constraint: Constraint, target: int) -> bool:
    return isinstance(constraint, Stride) and constraint.target == target


def _moved(point: Point, index: int, size: int) -> Point:
    return (*point[:index], size, *point[index + 1 :])
