"""Rewrite boolean-mask indexing so that no size is computed from data.

    y[m] = f(x[m])  ->  Where(m, f(x), y)

Where `f` treats each row alone, it may as well run on every row. The rows that the mask leaves out
can hold anything, so their indices are clamped.
"""

from collections import defaultdict
from contextlib import suppress

import numpy as np

from trtgraft.graph.analysis.facts import Fact
from trtgraft.graph.analysis.flow import SHAPE_OPERANDS, uses
from trtgraft.graph.analysis.infer import Facts, infer
from trtgraft.graph.builder import Builder, Value
from trtgraft.graph.formulas.axes import flatten, sizes_of, volume
from trtgraft.graph.surgery import Node, Surgery, Tensor, op_of, producer, walk
from trtgraft.rewrites.context import Context, Outcome
from trtgraft.rewrites.examples import estimate_apart, examples_of
from trtgraft.rewrites.lowering.control.speculation import clamped_to, index_depth, indexed_sizes
from trtgraft.rewrites.lowering.indexing.compaction import coordinates, is_nonzero, scattered
from trtgraft.rewrites.lowering.indexing.rowwise import GATHERS, SCATTERS, NotRowWiseError, Region
from trtgraft.rewrites.lowering.sizes.counts import counted_mask
from trtgraft.rewrites.lowering.sizes.origins import find_sizes

_WHY = "every position, since what follows treats each alone and scatters the result"


def densify_masks(context: Context) -> None:
    """Computes `y[m] = f(x[m])` on every row, where `f` provably treats each row alone."""
    surgery = context.surgery
    ops = {op_of(node) for node in surgery.graph.nodes}
    if "NonZero" not in ops or ops.isdisjoint(SCATTERS):
        return
    context.apply("mask", {"ReduceSum"}, _count_as_a_size)
    surgery.prune()
    sources = [node for node in surgery.graph.nodes if op_of(node) == "NonZero"]
    surgery.estimates = _with_assumed_sizes(context)
    groups: dict[str, list[Node]] = defaultdict(list)
    for node in sources:
        groups[_root(surgery, node.inputs[0]).name].append(node)
    plan, example = _Plan(surgery, estimate_apart(context)), surgery.estimates[-1]
    pinned = _read_as_a_whole(surgery)
    for group in groups.values():
        with suppress(NotRowWiseError):
            region = Region(surgery, surgery.graph.nodes, group, example)
            if region.scatters and region.members.isdisjoint(pinned):
                plan.add(group, region)
    if plan.sources:
        context.apply("mask", {"NonZero", *GATHERS, *SCATTERS}, plan.lower)
        surgery.reinfer()
    surgery.estimates = []


def _count_as_a_size(b: Builder) -> Outcome:
    """Replace a sum of the mask, as PyTorch's newer exporter writes, with NonZero's length."""
    mask, result = counted_mask(b), b.surgery.fact(b.node.outputs[0])
    if mask is None or b.enclosing or all(op_of(n) != "NonZero" for n in mask.tensor.outputs):
        return None, ""
    readers = uses(b.node.outputs[0], {"Concat"})
    if not any(index in SHAPE_OPERANDS.get(op_of(node), ()) for node, index in readers):
        return None, ""
    return b.reshape(b.size(b.NonZero(mask), 1), result.static_shape or ()).to(result.dtype), ""


def _with_assumed_sizes(context: Context) -> list[Facts]:
    """Infer the graph at the profile's corners, assuming a value for each size from data."""
    surgery = context.surgery
    sizes = {t.name: surgery.fact(t) for t in find_sizes(surgery, context.shape_inputs)}
    model, estimates = surgery.export(), []
    for number, example in enumerate(examples_of(context), 1):
        assumed = {
            name: Fact.of_array(np.full(fact.static_shape, 12 * number, fact.dtype))
            for name, fact in sizes.items()
            if fact.static_shape is not None
        }
        estimates.append(infer(model, {**assumed, **example}))
    return estimates


def _read_as_a_whole(surgery: Surgery) -> set[str]:
    """Name the tensors that must keep their rows: graph outputs, and what subgraphs read."""
    bodies = (body for node in surgery.graph.nodes for body in node.subgraphs())
    inner = (tensor for body in bodies for node in walk(body) for tensor in node.inputs)
    return {tensor.name for tensor in (*surgery.graph.outputs, *inner)}


def _same_leading_shape(surgery: Surgery, mask: Tensor, other: Tensor, whole: bool = False) -> bool:
    for facts in surgery.estimates:
        one, two = (facts.get(tensor.name, Fact()).static_shape for tensor in (mask, other))
        if one is None or two is None or one != (two if whole else two[: len(one)]):
            return False
    return True


def _root(surgery: Surgery, mask: Tensor) -> Tensor:
    """Return the mask before any Expand to the shape that it already has, as exporters add."""
    while (node := producer(mask, "Expand")) and _same_leading_shape(
        surgery, node.inputs[0], mask, whole=True
    ):
        mask = node.inputs[0]
    return mask


class _Plan:
    """The nodes to replace so that the chosen masks select every row."""

    def __init__(self, surgery: Surgery, apart: Facts) -> None:
        self.surgery, self._apart = surgery, apart
        self.sources: set[str] = set()
        self.gathers: set[str] = set()
        # Each scatter's name maps to its mask and to the row axis of its indices.
        self.scatters: dict[str, tuple[Tensor, int]] = {}
        self._whole: dict[str, Tensor] = {}  # the mask of each node that indexes a whole tensor

    def add(self, group: list[Node], region: Region) -> None:
        mask = _root(self.surgery, group[0].inputs[0])
        self.sources.update(node.name for node in group)
        self.gathers.update(node.name for node in region.gathers)
        self.scatters.update((name, (mask, axis)) for name, axis in region.scatters.items())
        transposes = (
            t for node in group for t in node.outputs[0].outputs if op_of(t) == "Transpose"
        )
        for transpose in transposes:
            for user in transpose.outputs[0].outputs:
                if (
                    transpose.attrs.get("perm", [1, 0]) == [1, 0]
                    and op_of(user) in ("GatherND", "ScatterND")
                    and user.inputs[1] is transpose.outputs[0]
                    and user.attrs.get("reduction", b"none") in ("none", b"none")
                    and self._covers(mask, user.inputs[0])
                ):
                    self._whole[user.name] = mask

    def _covers(self, mask: Tensor, x: Tensor) -> bool:
        one, two = (self._apart.get(t.name, Fact()).static_shape for t in (mask, x))
        differ = one is not None and two is not None and one != two[: len(one)]
        return not differ and _same_leading_shape(self.surgery, mask, x)

    def lower(self, b: Builder) -> Outcome:
        name = b.node.name
        if name in self.sources:
            sizes = sizes_of(b, b.input(0))
            return coordinates(b, b.arange(volume(b, sizes)), sizes), _WHY
        if name in self._whole:
            return _on_whole_tensor(b, b.value(self._whole[name])), ""
        if name in self.gathers:
            return _clamped(b), ""
        if name in self.scatters:
            mask, axis = self.scatters[name]
            return _scatter_chosen_rows(b, b.value(mask), axis), ""
        return None, ""


def _on_whole_tensor(b: Builder, mask: Value) -> Value:
    x, depth = b.input(0), b.rank(mask)
    sizes = sizes_of(b, x)
    if b.node.op == "GatherND":
        return b.reshape(x, [volume(b, sizes[:depth]), *sizes[depth:]])
    chosen = is_nonzero(b, mask)
    for axis in range(depth, len(sizes)):
        chosen = b.unsqueeze(chosen, axis)
    return b.Where(chosen, b.reshape(b.input(2), sizes), x)


def _clamped(b: Builder) -> Value:
    x, indices = b.input(0), b.input(1)
    if b.node.op == "GatherND":
        return b.repeat(x, clamped_to(b, indices, indexed_sizes(b, x, indices)))
    return b.repeat(x, clamped_to(b, indices, b.scalar(b.size(x, b.attribute("axis", 0)))))


def _scatter_chosen_rows(b: Builder, mask: Value, axis: int) -> Value:
    """Scatter the rows that the mask chooses. The rest go to a spare slice that is cut off."""
    x, indices = b.input(0), b.input(1)
    length, *inner = sizes_of(b, x)
    leading = indexed_sizes(b, x, indices)
    spare = b.slice(b.vector([length, *[0] * len(inner)]), 0, 0, index_depth(b, indices))
    chosen = is_nonzero(b, flatten(b, mask))
    for each in range(1, b.rank(indices) - axis):
        chosen = b.unsqueeze(chosen, each)
    targets = b.Where(chosen, clamped_to(b, indices, leading), spare)
    if b.attribute("reduction", "none") == "none":
        return scattered(b, x, targets, b.input(2))
    blank = b.Expand(b.constant(0, x.dtype), b.vector([1, *inner]))
    return b.slice(b.repeat(b.Concat(x, blank, axis=0), targets, b.input(2)), 0, 0, -1)
