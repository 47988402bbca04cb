"""Draw faults by seed from a model's graph. Nothing here knows what the validator will do."""

import random
from collections.abc import Callable, Iterable, Iterator, Mapping

import numpy as np
import onnx

from benchmarks.planted_faults import mistakes
from benchmarks.planted_faults.planting import Fault, Sizes
from trtgraft.core.shapes import Profile
from trtgraft.graph.analysis.facts import Fact
from trtgraft.graph.analysis.infer import infer
from trtgraft.graph.protos import all_nodes, reads_of, subgraphs_of, with_subgraphs
from trtgraft.rewrites.program import Program

KINDS = CHANNEL, SHAPE, BRANCH, OPERATOR, DECISION = (
    "one channel",
    "one shape",
    "one branch",
    "one operator",
    "after a decision",
)
DECIDING = ("TopK", "NonMaxSuppression", "ArgMax")

_FACTORS = (0.0, -1.0, 2.0, 1.25, 1.1, 0.94)
_OFFSETS = (0.05, 0.5, 8.0)
_AT_OUTPUTS = 1 / 3
_SHORT_RANGE = 16
_TRIES_EACH = 20


def draw_faults(
    program: Program, profile: Profile, counts: Mapping[str, int], seed: str
) -> list[Fault]:
    """Draw distinct faults of each kind. A kind for which the graph has few places gets fewer."""
    faults: list[Fault] = []
    sites = _Sites(program, profile)
    for kind, count in counts.items():
        rng, drawn = random.Random(f"{seed} {kind}"), dict[str, Fault]()
        for _ in range(count * _TRIES_EACH):
            if len(drawn) < count and (fault := sites.draw(kind, rng)):
                drawn.setdefault(str(fault), fault)
        faults += drawn.values()
    return faults


def _reached(graph: onnx.GraphProto, reached: set[str]) -> set[str]:
    """Add the tensors whose values depend on those that are given. Shapes do not count."""
    for node in graph.node:
        if node.op_type not in ("Shape", "Size") and not reached.isdisjoint(reads_of(node)):
            for body in subgraphs_of(node):
                reached.update(info.name for info in body.input)
                _reached(body, reached)
            reached.update(node.output)
    return reached


def _branch_tensors(program: Program) -> Iterator[str]:
    """Yield the tensors of the Ifs' branches, which the lowering may have moved and renamed."""
    ifs = [node for node in all_nodes(program.source.proto.graph) if node.op_type == "If"]
    inside = [node for each in ifs for body in subgraphs_of(each) for node in all_nodes(body)]
    ops, owners = {node.op_type for node in inside}, {node.name for node in (*ifs, *inside)}
    for node in all_nodes(program.model.graph):
        if node.op_type in ops and program.origins.get(node.name, node.name) in owners:
            yield node.output[0]


class _Sites:
    """The nodes of the lowered graph at which each kind of fault can be planted.

    Only those that compute one of the source's tensors count, so that a rule which writes many
    nodes does not attract the faults. Branches and an NMS's thresholds are the exceptions.
    """

    def __init__(self, program: Program, profile: Profile) -> None:
        source, lowered = program.source.proto, program.model
        self._facts = infer(lowered)
        self._data = _reached(lowered.graph, {info.name for info in lowered.graph.input})
        own = list(all_nodes(source.graph))
        decided = {name for node in own if node.op_type in DECIDING for name in node.output}
        producers = {node.output[0]: node for node in all_nodes(lowered.graph)}

        def making(names: Iterable[str]) -> list[onnx.NodeProto]:
            return [producers[name] for name in sorted(self._data & {*names} & producers.keys())]

        self._outputs = self._floats(making(info.name for info in source.graph.output))
        self._inner = self._floats(making(node.output[0] for node in source.graph.node))
        self._in_branches = self._floats(making(_branch_tensors(program)))
        self._after = making(_reached(source.graph, decided))
        loops = (node for node in lowered.graph.node if node.op_type == "Loop")
        self._overlaps = list(with_subgraphs(loops)) if self._after else []
        self._axes = list(_dynamic_axes(profile))

    def _fact(self, name: str) -> Fact:
        return self._facts.get(name, Fact())

    def _floats(self, nodes: Iterable[onnx.NodeProto]) -> list[onnx.NodeProto]:
        return [n for n in nodes if (f := self._fact(n.output[0])).dtype == np.float32 and f.shape]

    def draw(self, kind: str, rng: random.Random) -> Fault | None:
        if kind == DECISION:
            ways = (
                self._wrong_indices,
                self._wrong_values,
                self._wrong_choice,
                self._wrong_overlap,
            )
            return rng.choice(ways)(rng)
        if kind == OPERATOR:
            return self._wrong_operator(rng)
        if kind == BRANCH:
            return self._scaled(kind, self._in_branches, rng, rng.random() < 0.5)
        nodes = self._outputs if rng.random() < _AT_OUTPUTS else self._inner
        if kind == CHANNEL:
            return self._scaled(kind, nodes, rng, one_channel=True)
        if not self._axes:
            return None
        sizes = _some_sizes(*rng.choice(self._axes), rng)
        return self._scaled(kind, nodes, rng, rng.random() < 0.5, sizes)

    def _scaled(
        self,
        kind: str,
        nodes: list[onnx.NodeProto],
        rng: random.Random,
        one_channel: bool,
        sizes: Sizes | None = None,
    ) -> Fault | None:
        if not nodes:
            return None
        node, factor = rng.choice(nodes), rng.choice(_FACTORS)
        what, factors = f"all is times {factor:g}", np.array(factor)
        if one_channel:
            shape = self._fact(node.output[0]).shape or ()
            if not (axes := [(axis, size) for axis, size in enumerate(shape) if (size or 0) > 1]):
                return None
            axis, size = rng.choice(axes)
            factors = np.ones([size] + [1] * (len(shape) - axis - 1))
            factors[index := rng.randrange(size)] = factor
            what = f"index {index} of axis {axis} is times {factor:g}"
        return Fault(kind, what, node.name, 0, mistakes.times(factors), only_at=sizes)

    def _wrong_operator(self, rng: random.Random) -> Fault | None:
        """The operator is drawn first, so that rare ones have their turn."""
        op = rng.choice(sorted({node.op_type for node in self._inner}))
        node = rng.choice([node for node in self._inner if node.op_type == op])
        mistake = mistakes.miscomputed(node)
        return Fault(OPERATOR, mistake[0], node.name, 0, mistake[1]) if mistake else None

    def _wrong_indices(self, rng: random.Random) -> Fault | None:
        def gathers(node: onnx.NodeProto) -> bool:
            is_gather = node.op_type in ("Gather", "GatherElements") and node.input[1] in self._data
            return is_gather and (f := self._fact(node.input[1])).dtype == np.int64 and f.shape

        if not (node := _choice(self._after, gathers, rng)):
            return None
        what, wrong = "its indices are one too low", mistakes.one_too_low
        if rng.random() < 0.5:
            shape = self._fact(node.input[1]).shape or ()
            axis = next((axis for axis, size in enumerate(shape) if size != 1), 0)
            what, wrong = "its indices swap places in pairs", mistakes.neighbours_swapped(axis)
        return Fault(DECISION, what, node.name, 1, wrong, in_operand=True)

    def _wrong_values(self, rng: random.Random) -> Fault | None:
        nodes, offset = self._floats(self._after), rng.choice(_OFFSETS)
        if not nodes or rng.random() < 0.5:
            return self._scaled(DECISION, nodes, rng, rng.random() < 0.5)
        name = rng.choice(nodes).name
        return Fault(DECISION, f"{offset:g} is added", name, 0, mistakes.plus(offset))

    def _wrong_choice(self, rng: random.Random) -> Fault | None:
        if not (node := _choice(self._floats(self._after), lambda n: n.op_type == "TopK", rng)):
            return None
        axis = next((each.i for each in node.attribute if each.name == "axis"), -1)
        axis %= len(self._fact(node.output[0]).shape or ())
        swapped = mistakes.neighbours_swapped(axis)
        return rng.choice(
            [
                Fault(DECISION, "it picks the smallest", node.name, 0, mistakes.times(-1), True),
                Fault(DECISION, "it reads each score's neighbour", node.name, 0, swapped, True),
                Fault(DECISION, "its picks swap places in pairs", node.name, 1, swapped),
            ]
        )

    def _wrong_overlap(self, rng: random.Random) -> Fault | None:
        def has_threshold(node: onnx.NodeProto) -> bool:
            value = self._fact(node.input[1]).value if node.op_type == "Greater" else None
            return value is not None and value.dtype == np.float32 and bool(value.all())

        if not (node := _choice(self._overlaps, has_threshold, rng)):
            return None
        factor = rng.choice((0.5, 0.9, 1.1, 1.5))
        what = f"the NMS's threshold is times {factor:g}"
        return Fault(DECISION, what, node.name, 1, mistakes.times(factor), in_operand=True)


def _choice(
    nodes: list[onnx.NodeProto], suits: Callable[[onnx.NodeProto], object], rng: random.Random
) -> onnx.NodeProto | None:
    return rng.choice([node for node in nodes if suits(node)] or [None])


def _dynamic_axes(profile: Profile) -> Iterator[tuple[str, int, int, int]]:
    """Yield the input, axis, min and max of each range. Axes with the same range count once."""
    seen = set()
    for name, span in profile.items():
        for axis, (low, high) in enumerate(zip(span.min, span.max, strict=True)):
            if low < high and (low, high) not in seen and not span.of_values:
                seen.add((low, high))
                yield name, axis, low, high


def _some_sizes(name: str, axis: int, low: int, high: int, rng: random.Random) -> Sizes:
    """Draw any one size of a short range, or else a family of sizes."""
    size, quarter = rng.randint(low, high), (high - low) // 4
    if high - low < _SHORT_RANGE:
        return Sizes(name, axis, size, size)
    start, step = rng.randint(low, high - quarter), rng.choice((2, 4))
    past, band = Sizes(name, axis, size, high), Sizes(name, axis, start, start + quarter)
    return rng.choice([past, band, Sizes(name, axis, low, high, step, rng.randrange(1, step))])
