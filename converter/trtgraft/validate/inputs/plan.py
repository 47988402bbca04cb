"""Choose the cases to check: the user's samples, the corners, shapes between them, and branches."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice, zip_longest

from trtgraft.core.coverage import Coverage, CoveredDimension
from trtgraft.core.profile import extents_of
from trtgraft.core.profile_sets import serves
from trtgraft.core.shapes import CORNERS, Profile
from trtgraft.core.spool import Spooled
from trtgraft.graph.io.load import Model
from trtgraft.graph.surgery import Surgery, walk
from trtgraft.validate import held_out
from trtgraft.validate.cases import Case
from trtgraft.validate.inputs import variations
from trtgraft.validate.inputs.branches import Branch, find_branches
from trtgraft.validate.inputs.design import Design
from trtgraft.validate.inputs.dimensions import Point, Space, Stride, describe
from trtgraft.validate.inputs.maker import Maker
from trtgraft.validate.inputs.resize import Resizer
from trtgraft.validate.inputs.roles import Role
from trtgraft.validate.inputs.search import Search
from trtgraft.validate.inputs.tracer import Tracer
from trtgraft.validate.inputs.trials import Goal, Padding, Plausible, Trial, Trials, Values
from trtgraft.validate.oracle import OracleError
from trtgraft.validate.reference_graph import repaired

_MOST_SETTINGS = 12
_MOST_BASES = 6
_FIRST_EXTRA_SEED = 1000


@dataclass(frozen=True)
class Plan:
    """The cases in order, the one at the opt shapes, and what they cover."""

    cases: list[Case]
    usual: Case
    coverage: Coverage
    # By the name of each case, its size in the coverage's dimensions, by their numbers.
    points: Mapping[str, Mapping[int, int]] = field(default_factory=dict)

    def covered_by(self, compared: Collection[str]) -> Coverage:
        """Return what is left of the coverage if only these cases could be compared."""
        points = [point for name, point in self.points.items() if name in compared]
        dimensions, gaps = [], list(self.coverage.gaps)
        for index, planned in enumerate(self.coverage.dimensions):
            sizes = tuple(sorted({point[index] for point in points if index in point}))
            dimensions.append(replace(planned, sizes=sizes))
            gaps += [
                f"no input with {planned.name} = {size} could be checked; give a sample of that "
                "size that keeps within the bounds, or narrow the range"
                for size in (planned.min, planned.max)
                if size in planned.sizes and size not in sizes
            ]
        return replace(self.coverage, dimensions=tuple(dimensions), gaps=tuple(gaps))


@dataclass(frozen=True)
class Runnable:
    """A model with every operator defined, and a function that runs its reference on a case."""

    model: Model
    run: Callable[[Case], Spooled]
    make_plausible: Plausible | None = None


def takes_corners(model: Model, profile: Profile, reference: Runnable) -> bool:
    """Tell whether the model runs at the min, opt and max shapes."""
    return not Planner(model, profile, (), reference, traces=False).add_corners()


class Planner:
    """Plans the checks of one profile. With no reference to try inputs on, only the corners.

    `whole` is the union of all the profiles. Samples that only others serve are still resized.
    """

    def __init__(
        self,
        model: Model,
        profile: Profile,
        samples: Sequence[Case],
        reference: Runnable | None,
        traces: bool = True,
        whole: Profile | None = None,
    ) -> None:
        self._surgery, self._reference = Surgery(model.proto, model.folder), reference
        roles = [Role(self._surgery, spec) for spec in model.inputs]
        extents = {each: extents_of(each.feeds, profile) if profile else {} for each in samples}
        own = {sample: at for sample, at in extents.items() if serves(profile, at)}
        self._space = space = Space(model.inputs, profile, [*own.values()])
        self._samples = [(sample, space.point(at)) for sample, at in own.items()]
        self._roles = [role for role in roles if not space.gives_values(role.name)]
        self._gaps: list[str] = []
        self._branches = find_branches(self._surgery, [*filter(space.gives_values, profile)])
        tracer = self._tracer(model) if traces else None
        goals: list[Goal] = [
            *(self._branches if tracer else ()),
            *(Values(spec.name, nonzero) for spec in model.outputs for nonzero in (False, True)),
            *(Padding(role.name) for role in self._roles if role.is_mask and self._can_pad(role)),
        ]
        run, mend = (reference.run, reference.make_plausible) if reference else (None, None)
        self._trials = Trials(goals, run, tracer, model.folder, mend)
        wide = Space(model.inputs, whole or profile, [*extents.values()])
        shown = [(sample, wide.point(at)) for sample, at in extents.items() if not sample.held_out]
        resizer = Resizer(roles, wide, shown, space) if shown else None
        self._maker = Maker(roles, space, self._trials, resizer)

    def _tracer(self, model: Model) -> Tracer | None:
        if self._reference and self._branches:
            try:
                graph = repaired(self._reference.model.proto, model.folder)
                return Tracer(graph, model.folder, self._branches)
            except OracleError as problem:
                self._gaps.append(f"it is not known which branches ran; {problem}")
        self._branches = []
        return None

    def _can_pad(self, role: Role) -> bool:
        span = self._space.profile.get(role.name)
        return (span.max if span else role.spec.static_shape or ())[-1:] > (1,)

    def plan(self, holds_out: bool) -> Plan:
        trials, space = self._trials, self._space
        for sample, point in self._samples:
            case = replace(sample, noise=trials.next_noise())
            # The validator says why, if the model rejects a sample.
            trials.keep(trials.attempt(case, point) or Trial(case, point))
        rejected = self.add_corners()
        if rejected and not self._samples:  # Probably the ranges are wrong. The validator says so.
            failing = [self._maker.essential(self._name(c), c) for c in rejected]
            return Plan([*(trial.case for trial in trials.kept), *failing], failing[0], Coverage())
        masks = [role.name for role in self._roles if role.is_mask]
        caches = [role.name for role in self._roles if role.is_cache]
        extras = _Extras(self._maker)
        known = [trial.point for trial in trials.kept]
        design = Design(space, known, extras.accepts, masks, caches)
        for corner, problem in rejected.items():
            near = design.mended(point := space.corner(corner))
            if near is not None and not trials.at(near):
                trials.keep(extras.made[near])
            # Sizes that depend on each other need not peak together, but each must be a valid one.
            strides = (c for c in design.constraints if isinstance(c, Stride))
            if near is None or not all(stride.holds(point) for stride in strides):
                self._gaps.append(
                    f"the model rejects all inputs made for the {corner} shapes; "
                    f"give a sample of those shapes, or change the range ({problem})"
                )
        usual = trials.at(space.corner("opt")) or trials.kept[0]
        self._add_settings(usual)
        unreached: list[Branch] = []
        if self._reference:
            extras.padding = self._add_padding(usual)
            nodes = walk(self._surgery.graph)
            for point in design.shapes(sum("Conv" in node.op for node in nodes)):
                trials.keep(None if trials.at(point) else extras.made[point])
            unreached = self._search(Search(self._surgery, self._maker, design, usual))
        coverage = self._coverage(describe(design.constraints, space), unreached)
        fresh = held_out.fresh(self._maker, len(self._samples)) if holds_out else []
        cases = [*(trial.case for trial in trials.kept), *fresh]
        points = {trial.case.name: dict(enumerate(trial.point)) for trial in trials.kept}
        return Plan(cases, usual.case, coverage, points)

    def add_corners(self) -> dict[str, OracleError]:
        """Add the corners that the samples miss. Return those that the model rejects, and why."""
        rejected: dict[Point, tuple[str, OracleError]] = {}
        for seed, corner in enumerate(CORNERS):
            point, name = self._space.corner(corner), self._name(corner)
            if self._trials.at(point) or point in rejected:
                continue
            self._trials.keep(trial := self._maker.insist(name, point, seed))
            if not trial and self._trials.rejection:
                rejected[point] = corner, self._trials.rejection
        return dict(rejected.values())

    def _name(self, corner: str) -> str:
        return corner if self._space.dimensions else "generated"

    def _add_settings(self, usual: Trial) -> None:
        """Add each setting of each switch or, where there are many, the first few of each."""
        each = [[(role, value) for value in role.settings] for role in self._roles]
        in_turn = filter(None, chain.from_iterable(zip_longest(*each)))
        # A decoder that is told to use its cache may need a shape at which that is not empty.
        bases = [usual, *{trial.point: trial for trial in self._trials.kept}.values()]
        for role, value in islice(in_turn, _MOST_SETTINGS):
            if not any(trial.case.feeds[role.name] == value for trial in self._trials.kept):
                setting = variations.setting(role, value)
                tries = (self._maker.varied(base, setting) for base in bases[:_MOST_BASES])
                if (trial := next(filter(None, tries), None)) not in bases:
                    self._trials.keep(trial)

    def _add_padding(self, usual: Trial) -> variations.Variation | None:
        """Add a case in which every row is padded. Return the way to pad, if the model takes it."""
        padded, largest = variations.padded(self._roles), self._trials.at(self._space.corner("max"))
        for base in filter(None, (usual, largest)):
            if (trial := self._maker.varied(base, padded)) and trial is not base:
                self._trials.keep(trial)
                return padded
        return None

    def _search(self, search: Search) -> list[Branch]:
        """Look for what is missing, and record the gaps. Return the branches out of reach."""
        search.fill_outputs()
        is_open: dict[Branch, bool] = {}
        for branch in self._branches:
            if branch in self._trials.missing and branch.parent not in self._trials.missing:
                is_open[branch] = search.reach(branch)
        missing = self._trials.missing
        self._gaps += [
            f"no input that was tried runs {branch}; give a sample that does"
            for branch in is_open
            if branch in missing and is_open[branch]
        ]
        self._gaps += [
            f"no accepted input has padding in {goal.mask!r}; give a sample that has"
            for goal in missing
            if isinstance(goal, Padding)
        ]
        return [branch for branch in is_open if branch in missing and not is_open[branch]]

    def _coverage(self, constraints: list[str], unreached: list[Branch]) -> Coverage:
        points = [t.point for t in self._trials.kept if self._reference or not t.case.generated]
        dimensions = tuple(
            CoveredDimension(d.name, d.low, d.high, tuple(sorted({p[index] for p in points})))
            for index, d in enumerate(self._space.dimensions)
        )
        if not self._reference:
            self._gaps += [
                f"no sample has {d.name} = {size}, and nothing can compute the outputs for it; "
                "give such a sample with --expected, or narrow the range"
                for d in dimensions
                for size in (d.min, d.max)
                if size not in d.sizes
            ]
        run = sum(branch not in self._trials.missing for branch in self._branches)
        names = tuple(map(str, unreached))
        return Coverage(dimensions, tuple(constraints), run, names, tuple(self._gaps))


class _Extras:
    """Tries the shapes that a design asks for. Every other one is padded, if there is `padding`."""

    def __init__(self, maker: Maker) -> None:
        self._maker = maker
        self.made: dict[Point, Trial | None] = {}
        self.padding: variations.Variation | None = None

    def accepts(self, point: Point) -> bool:
        seed = _FIRST_EXTRA_SEED + len(self.made)
        padded = self._maker.extra(point, seed, self.padding) if self.padding and seed % 2 else None
        self.made[point] = padded or self._maker.extra(point, seed)
        return self.made[point] is not None
