"""Choose the loops that run on padded tensors. `loops.py` unrolls others whose shapes change."""

from collections.abc import Collection, Sequence

from trtgraft.graph.analysis.facts import Fact
from trtgraft.graph.analysis.flow import SIZED_BY_DATA, size_operands
from trtgraft.graph.analysis.infer import Facts
from trtgraft.graph.analysis.value_ranges import ValueRanges
from trtgraft.graph.builder import Builder
from trtgraft.graph.surgery import Surgery, Tensor, op_of, walk
from trtgraft.rewrites.context import Context, Outcome
from trtgraft.rewrites.examples import estimates_of
from trtgraft.rewrites.lowering.control.loops import Loop, gather_rows
from trtgraft.rewrites.lowering.control.padded.loop import padded_loop
from trtgraft.rewrites.lowering.control.padded.sizes import NotPaddableError
from trtgraft.rewrites.lowering.control.unrolling import FEW_NODES
from trtgraft.rewrites.lowering.layers.resize import resize_by_gathers
from trtgraft.rewrites.lowering.sizes.origins import data_tensors

_FEW_ITERATIONS = 6


def pad_loops(context: Context) -> None:
    """Keeps a loop whose shapes change as a loop, on tensors of fixed capacity with lengths."""
    surgery = context.surgery
    if not any(op_of(node) == "Loop" for node in walk(surgery.graph)):
        return
    estimates, data = estimates_of(context), data_tensors(surgery, context.shape_inputs)
    gather_rows(context, estimates)
    chosen: set[str] = set()

    def choose(b: Builder) -> Outcome:
        if (loop := Loop(b, estimates)).varies and not _is_better_unrolled(loop, data):
            chosen.add(b.node.name)
        return None, ""

    def spell_out(b: Builder) -> Outcome:
        is_chosen = any(outer.name in chosen for outer in b.enclosing)
        if not is_chosen or surgery.fact(b.node.outputs[0]).static_shape is not None:
            return None, ""
        return resize_by_gathers(b), "gathers, since its sizes may change between iterations"

    def pad(b: Builder) -> Outcome:
        if b.node.name not in chosen:
            return None, ""
        loop = Loop(b, estimates)
        # A tensor with a limit is stored whole, so limits are implied only where one is needed.
        for ranges in (None, _implied_ranges(surgery, estimates)):
            try:
                results = padded_loop(b, loop.count, loop.appends, loop.changing_axes, ranges)
                return results, "runs on tensors of fixed capacity, with their lengths"
            except NotPaddableError as problem:
                b.discard()
                why_not = f"it cannot run on padded tensors, since {problem}"
        return None, why_not

    context.apply("loop", {"Loop"}, choose)
    if chosen:
        context.apply("loop", {"Resize"}, spell_out)
        surgery.prune()
        context.apply("loop", {"Loop"}, pad)


def _implied_ranges(surgery: Surgery, estimates: Sequence[Facts]) -> ValueRanges:
    """Trust an estimate only for the inputs' own sizes, since no flag guards these limits.

    A computed size may peak between the corners, and one in a body holds only for one iteration.
    """
    graph = surgery.graph
    own = {dim for tensor in graph.inputs for dim in surgery.fact(tensor).dims} - {None}

    def trusted(tensor: Tensor, estimate: Fact) -> Fact:
        fact = surgery.fact(tensor)
        if fact.shape is None or not all(isinstance(dim, int) or dim in own for dim in fact.dims):
            return fact
        is_own = fact.entries and all(isinstance(n, int) or n in own for n in fact.entries)
        return estimate if is_own else Fact(estimate.dtype, estimate.shape)

    outer = (*graph.inputs, *(tensor for node in graph.nodes for tensor in node.outputs))
    return ValueRanges(
        surgery,
        [{t.name: trusted(t, each[t.name]) for t in outer if t.name in each} for each in estimates],
    )


def _is_better_unrolled(loop: Loop, data: Collection[str]) -> bool:
    """A few copies are faster than a loop, and so are many small ones that need no bounds."""
    if not (counts := loop.counts):
        return False
    nodes = list(walk(loop.body))
    needs_bounds = any(op_of(node) in SIZED_BY_DATA for node in nodes) or any(
        tensor.name in data for tensor in size_operands(nodes)
    )
    is_small = len(set(counts)) == 1 and counts[0] * len(nodes) <= FEW_NODES
    return max(counts) <= _FEW_ITERATIONS or (
        is_small and not needs_bounds and not loop.may_stop_early()
    )
