"""Search for inputs that take a branch which has not run, or fill an output which is empty."""

from collections.abc import Iterator, Sequence
from itertools import combinations, islice, product

from trtgraft.graph.analysis.flow import ancestors
from trtgraft.graph.surgery import Surgery, op_of
from trtgraft.validate.inputs.branches import Branch
from trtgraft.validate.inputs.design import Design
from trtgraft.validate.inputs.dimensions import Point, Space, conformed
from trtgraft.validate.inputs.maker import Maker
from trtgraft.validate.inputs.roles import COMPARISONS, Role, constants
from trtgraft.validate.inputs.trials import Trial, Values
from trtgraft.validate.inputs.variations import exploring

_MOST_RUNS = 160  # For all the branches of a model together.
_MOST_VARIATIONS = 64
_MOST_BASES = 6
_MOST_FOR_ZEROS = 4  # Zeros are evidence already, so they get only a few tries.
_MOST_SHAPES = 32
_SHAPE_BUDGET = 2.0  # For one branch, in runs at the max corner.
_MOST_SWITCHES = 4  # Every combination of this many is tried.


class Search:
    """Looks for the evidence that the trials lack, and keeps each trial that gives some."""

    def __init__(self, surgery: Surgery, maker: Maker, design: Design, usual: Trial) -> None:
        self._surgery, self._maker, self._design, self._usual = surgery, maker, design, usual
        self._trials, self._space = maker.trials, maker.space
        self._roles = [role for role in maker.roles if not self._space.gives_values(role.name)]
        self._runs_left = _MOST_RUNS
        self._tried: set[tuple[object, ...]] = set()

    def fill_outputs(self) -> None:
        lacking = [goal for goal in self._trials.missing if isinstance(goal, Values)]
        names = {goal.output for goal in lacking}
        sources = list(ancestors(t for t in self._surgery.graph.outputs if t.name in names))
        tests = (
            n
            for t in sources
            for n in t.inputs
            if op_of(n) in (*COMPARISONS, "Sub", "NonMaxSuppression")
        )
        limits = constants(self._surgery, (tensor for node in tests for tensor in node.inputs))
        variations = exploring(self._roles if lacking else [], limits)
        for number, variation in enumerate(islice(variations, _MOST_VARIATIONS)):
            lacking = [goal for goal in lacking if goal in self._trials.missing]
            if all(goal.nonzero and number >= _MOST_FOR_ZEROS for goal in lacking):
                return
            self._trials.keep_if_useful(self._maker.varied(self._usual, variation))

    def reach(self, branch: Branch) -> bool:
        """Try to run the branch. Return whether other values might, if none that was tried did."""
        within = (t for t in self._trials.kept if not branch.parent or branch.parent in t.evidence)
        bases = sorted(
            {t.point: t for t in within}.values(), key=lambda t: self._space.cost(t.point)
        )
        if branch.reads_sizes:
            self._try_shapes(branch, bases[0].point)
        roles = [role for role in self._roles if role.name in branch.inputs]
        first = [bases[-1]] if branch.parent else [self._usual, bases[-1]]
        bases = list({trial.point: trial for trial in (*first, *bases)}.values())[:_MOST_BASES]
        was_refused = self._try_values(branch, roles, bases)
        if not roles or not self._runs_left or not all(role.is_scalar for role in roles):
            return bool(roles)
        # A selector led into the branch, and the model failed there at each shape.
        if was_refused and all(role.settings for role in roles):
            return branch.is_strict
        return len(roles) > _MOST_SWITCHES or any(role.dtype.kind != "b" for role in roles)

    def _try_values(self, branch: Branch, roles: Sequence[Role], bases: Sequence[Trial]) -> bool:
        """Return whether the model rejected some variation on every base."""
        was_refused = False
        for variation in islice(exploring(roles, branch.constants), _MOST_VARIATIONS):
            ran = False
            for base in bases:
                if branch not in self._trials.missing or not self._runs_left:
                    return False
                self._runs_left -= 1
                trial = self._maker.varied(base, variation)
                self._trials.keep_if_useful(trial)
                ran |= trial is not None
                if ran and not branch.reads_sizes:
                    break
            was_refused |= not ran
        return was_refused

    def _try_shapes(self, branch: Branch, base: Point) -> None:
        budget = _SHAPE_BUDGET
        near = (
            conformed(p, self._design.constraints, self._space)
            for p in _points(branch, base, self._space)
        )
        fresh = (p for p in near if p and p not in self._tried and not self._trials.at(p))
        for point in islice(fresh, _MOST_SHAPES):
            if branch not in self._trials.missing or budget < 0 or not self._runs_left:
                return
            self._tried.add(point)
            self._runs_left -= 1
            budget -= self._space.cost(point)
            self._trials.keep_if_useful(self._maker.extra(point, len(self._tried)))


def _points(branch: Branch, base: Point, space: Space) -> Iterator[Point]:
    """Yield shapes near the condition's constants, and then the smallest, for a remainder."""
    named = sorted({int(value) for value in branch.constants if value > 1}, reverse=True)[:4]
    each = [
        [size, *(value for value in named if dimension.low <= value <= dimension.high)]
        for size, dimension in zip(base, space.dimensions, strict=True)
    ]
    yield from islice(product(*each), _MOST_SHAPES // 2)
    beside = [value + side for value in named for side in (1, -1)]
    products = [one * other for one, other in combinations(named, 2)]
    for rank in range(len(beside) + len(products) + _MOST_SHAPES // 2):
        for index, dimension in enumerate(space.dimensions):
            size = [*beside, *products, *range(dimension.low, dimension.low + _MOST_SHAPES)][rank]
            yield (*base[:index], size, *base[index + 1 :])
