"""The rewrites, one operator family a file, and the order in which they run."""

from collections.abc import Callable

from trtgraft.graph.io.load import Model
from trtgraft.graph.opsets.retry import edit
from trtgraft.graph.surgery import Surgery, op_of, walk
from trtgraft.rewrites.context import Context, Rewritten, Settings
from trtgraft.rewrites.lowering import indexing, layers, numeric
from trtgraft.rewrites.lowering.control import (
    branches,
    loops,
    repeats,
    selects,
    sequences,
    squeezes,
)
from trtgraft.rewrites.lowering.cumsum import scans
from trtgraft.rewrites.lowering.indexing import masks
from trtgraft.rewrites.lowering.layers import fills, leaky_relu
from trtgraft.rewrites.lowering.numeric import storage
from trtgraft.rewrites.lowering.plugins import builtin, external
from trtgraft.rewrites.lowering.random import draws
from trtgraft.rewrites.lowering.sizes import bounds
from trtgraft.rewrites.lowering.workarounds import builder_faults, foreign, spectral_phase
from trtgraft.rewrites.rule import Rule, apply_rules

_EARLY_RULES: tuple[Rule, ...] = (*sequences.RULES, *layers.RULES, *numeric.RULES)
NODE_RULES: tuple[Rule, ...] = (*indexing.RULES, *_EARLY_RULES)


def lower_operators(context: Context) -> None:
    """Folds small constants, and applies the node rules, apart from those that index."""
    apply_rules(context, _EARLY_RULES)


def lower_indexing(context: Context) -> None:
    """Applies the node rules again, now with those that select, sort and scatter."""
    ops = {op_of(node) for node in walk(context.surgery.graph)}
    if "TopK" in ops:
        context.estimate_all()
    reshaped = any(d.rule in ("loop", "if", squeezes.RULE) for d in context.decisions)
    if reshaped:
        context.surgery.reinfer()
    if reshaped or any(op in ops for rule in indexing.RULES for op in rule.ops):
        apply_rules(context, NODE_RULES)


PASSES: tuple[Callable[[Context], None], ...] = (
    external.apply_external_rewrites,
    foreign.refuse_impostors,
    branches.resolve_fixed_branches,
    repeats.lower_repeats,
    spectral_phase.guard_phases,
    lower_operators,
    squeezes.name_squeeze_axes,
    builder_faults.name_slice_axes,
    masks.densify_masks,
    builder_faults.drop_zero_adds,
    scans.widen_half_cumsums,
    builtin.lower_to_plugins,
    fills.lower_fills,
    draws.lower_random,  # before any node is copied, since a copy has no stream
    loops.lower_loops,
    branches.join_unlike_branches,
    selects.run_both_branches,
    lower_indexing,
    builder_faults.unfuse_resizes,
    leaky_relu.lower_leaky_relu,
    scans.lower_cumsums,
    bounds.bound_sizes,
    storage.carry_missing_types,  # last, so that the others may use any ONNX type
)


def rewrite_model(model: Model, settings: Settings) -> Rewritten:
    def apply_passes(surgery: Surgery) -> Rewritten:
        context = Context(surgery, settings)
        for rewrite in PASSES:
            if rewrite.__name__ not in settings.disabled:
                surgery.prune()
                rewrite(context)
        return context.finish()

    lowered = {op for rule in NODE_RULES for op in rule.ops}
    return edit(foreign.with_types(model.proto, lowered, settings), model.folder, apply_passes)
