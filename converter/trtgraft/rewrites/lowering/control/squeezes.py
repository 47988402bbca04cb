"""Name the axes of a Squeeze that has none, since its rank would depend on its input's sizes.

    Squeeze(x[n, 1])  ->  Squeeze(x, [1])

The axis of n is kept even where n is 1. That is harmless if the later nodes would then fail, or
compute the same elements. Otherwise a guard makes such a run fail.
"""

from collections.abc import Sequence
from functools import partial

from trtgraft.graph.analysis.facts import Fact
from trtgraft.graph.builder import Builder, CannotLowerError
from trtgraft.graph.surgery import Node, op_of, operand, walk
from trtgraft.rewrites.context import Context, Outcome
from trtgraft.rewrites.lowering.control.guards import guarded
from trtgraft.rewrites.lowering.control.ranks import Fate, World, follow_ranks

RULE = "squeeze-axes"


def name_squeeze_axes(context: Context) -> None:
    """Gives a Squeeze of a dynamic tensor its axes, and guards the others against a size of 1."""
    surgery = context.surgery
    vague = {
        node.name
        for node in walk(surgery.graph)
        if op_of(node) == "Squeeze" and operand(node, 1) is None and "axes" not in node.attrs
        if surgery.fact(node.inputs[0]).static_shape is None
    }
    if vague:
        context.estimate_all()
        squeezes = _Squeezes(context, vague)
        context.apply(RULE, {"Squeeze"}, squeezes.foresee)
        context.apply(RULE, {"Squeeze"}, squeezes.lower, mishandled=True)
        surgery.reinfer()


class _Squeezes:
    """A graph's Squeeze nodes that name no axes, and what follows if each drops a dynamic one."""

    def __init__(self, context: Context, names: set[str]) -> None:
        self._context, self._names = context, names
        self._doubtful: dict[str, list[int]] = {}  # by node, the axes that may or may not be 1
        self._fates: dict[tuple[str, int], list[Fate]] = {}

    def _is_one(self, node: Node, axis: int, size: int | None) -> set[bool]:
        """Return what the profile's corners say of an axis: nothing if the data sizes it."""
        shapes = self._context.shapes_of(node.inputs[0])
        return {shape[axis] == 1 for shape in shapes} if size is None else {size == 1}

    def foresee(self, b: Builder) -> Outcome:
        """Follow each doubtful axis alone, and with the others, which may be 1 in the same run."""
        if b.node.name in self._names:
            together = follow_ranks(b, partial(self._results, None))
            for axis in self._doubtful.get(b.node.name, ()):
                alone = follow_ranks(b, partial(self._results, (b.node.name, axis)))
                self._fates[b.node.name, axis] = [alone, together]
        return None, ""

    def _results(
        self, only: tuple[str, int] | None, node: Node, worlds: Sequence[World]
    ) -> list[list[Fact]] | None:
        """Describe a Squeeze that keeps its doubtful axes, and one that drops some of them."""
        facts = [world.get(node.inputs[0].name, Fact()) for world in worlds] if node.inputs else []
        if node.name not in self._names or (shape := facts[0].shape) is None:
            return None
        ones = [self._is_one(node, axis, size) for axis, size in enumerate(shape)]
        kept = [axis for axis, seen in enumerate(ones) if seen != {True}]
        doubtful = self._doubtful[node.name] = [axis for axis in kept if shape[axis] is None]
        fewer = [a for a in kept if a not in doubtful or only not in (None, (node.name, a))]
        return [[_with_axes(facts[0], axes)] for axes in (kept, fewer)]

    def lower(self, b: Builder) -> Outcome:
        context, x = self._context, b.input(0)
        if b.node.name not in self._names:
            return None, ""
        if x.fact.shape is None:
            context.doubt(b.node, RULE, "its input's rank is unknown; name the axes to squeeze")
            return None, ""
        for axis, size in reversed(list(enumerate(x.fact.shape))):
            seen, fates = self._is_one(b.node, axis, size), self._fates.get((b.node.name, axis), [])
            harmless = fates and all(f.invalid == 1 or f.same_elements for f in fates)
            shows = any(fate.reaches_outputs for fate in fates)
            if seen == {True}:
                x = b.squeeze(x, axis)
            elif size is not None or (harmless and not shows):
                continue
            elif len(seen) > 1:
                raise CannotLowerError(
                    f"its rank depends on whether axis {axis} has size 1",
                    "name the axes to squeeze",
                )
            elif harmless and not seen and not b.enclosing:
                context.warnings.append(
                    f"Squeeze {b.node.name!r} names no axes. Where axis {axis} of its input has "
                    "size 1, the engine's outputs keep that axis, with the same values."
                )
            else:
                x = guarded(b, x, ~b.Equal(b.size(x, axis), 1))
                context.input_limits.append(
                    f"Squeeze {b.node.name!r} names no axes, so the engine fails where axis {axis} "
                    "of its input has size 1. Name the axes to squeeze, and export again."
                )
        return x, "given its axes"


def _with_axes(fact: Fact, axes: Sequence[int]) -> Fact:
    shape = tuple((fact.shape or ())[axis] for axis in axes)
    return Fact(fact.dtype, shape, None, tuple(fact.dims[axis] for axis in axes))
