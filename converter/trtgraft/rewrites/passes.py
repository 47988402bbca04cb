"""Every pass, in the order in which they run."""

from collections.abc import Sequence
from typing import Any

from trtgraft.core.errors import InputError, suggest
from trtgraft.core.recipe import ACCUMULATE_IN_FP32, SPLIT_LONG_SUMS, Recipe
from trtgraft.graph.surgery import op_of, walk
from trtgraft.rewrites import repairs
from trtgraft.rewrites.context import Context
from trtgraft.rewrites.lowering import indexing, layers, numeric, vendors
from trtgraft.rewrites.lowering.control import (
    branches,
    loops,
    padding,
    repeats,
    selects,
    sequences,
    squeezes,
)
from trtgraft.rewrites.lowering.cumsum import scans
from trtgraft.rewrites.lowering.indexing import masks
from trtgraft.rewrites.lowering.layers import fills, high_rank, leaky_relu
from trtgraft.rewrites.lowering.numeric import storage
from trtgraft.rewrites.lowering.numeric.float64 import integers as float64
from trtgraft.rewrites.lowering.plugins import builtin, external
from trtgraft.rewrites.lowering.random import draws
from trtgraft.rewrites.lowering.sizes import bounds
from trtgraft.rewrites.lowering.workarounds import (
    builder_faults,
    changing_lengths,
    copied_states,
    empty_loops,
    foreign,
    overwritten_states,
    rejoined_pieces,
    spectral_phase,
    summed_convolutions,
    twin_products,
)
from trtgraft.rewrites.manager import Lowering, Pass, Transform
from trtgraft.rewrites.optimise import (
    activations,
    attention,
    convolutions,
    fused_attention,
    products,
)
from trtgraft.rewrites.optimise.masks import shrink_masks
from trtgraft.rewrites.precision import accumulate, compensate, half, quantise, split_sums
from trtgraft.rewrites.program import Program, Settings
from trtgraft.rewrites.rule import Rule, apply_rules
from trtgraft.rewrites.state import in_place, one_layout, split_cache

RAISE_OPSET = "raise_opset_for_bfloat16"
RAISE_OPSET_FOR_SCALES = "raise_opset_for_half_scales"
CAST_TO_HALF = "cast_to_half"
QUANTISE = "quantise_layers"
MULTIPLY_OUT = "multiply_out_convolutions"
FUSE_ATTENTION = "fuse_attention"
GROUP_QUERY_HEADS = "group_query_heads"

_EARLY_RULES: tuple[Rule, ...] = (*sequences.RULES, *layers.RULES, *numeric.RULES, *vendors.RULES)
NODE_RULES: tuple[Rule, ...] = (*indexing.RULES, *_EARLY_RULES)


def _type_foreign_nodes(program: Program, settings: Settings) -> Program | None:
    """Annotates the results of unknown operators with the types that a sample run shows."""
    return foreign.with_types(program, {op for rule in NODE_RULES for op in rule.ops}, settings)


def _lower_operators(context: Context) -> None:
    """Folds small constants, and applies the node rules, apart from those that index."""
    apply_rules(context, _EARLY_RULES)


def _lower_indexing(context: Context) -> None:
    """Applies the node rules again, now with those that select, sort and scatter."""
    ops = {op_of(node) for node in walk(context.surgery.graph)}
    if ops & {"TopK", "NonMaxSuppression"}:
        context.estimate_all()
    reshaped = any(d.rule in ("loop", "if", squeezes.RULE) for d in context.decisions)
    if reshaped:
        context.surgery.reinfer()
    if reshaped or any(op in ops for rule in indexing.RULES for op in rule.ops):
        apply_rules(context, NODE_RULES)


_SHRINK_MASKS = Pass("shrink_masks", "lower", shrink_masks, optional=True)
_RESPELL_FOR_SPEED: Sequence[Pass[Lowering]] = (
    Pass(GROUP_QUERY_HEADS, "lower", attention.group_query_heads, optional=True),
    Pass("pack_projections", "lower", attention.pack_projections, optional=True),
    Pass("scale_queries", "lower", attention.scale_queries, optional=True),
    Pass("fold_channel_scales", "lower", convolutions.fold_channel_scales, optional=True),
    Pass("stack_pixels", "lower", convolutions.stack_pixels, optional=True),
    Pass("interleave_upsampling", "lower", convolutions.interleave_upsampling, optional=True),
    Pass("flatten_rows", "lower", products.flatten_rows, optional=True),
    Pass("align_widths", "lower", products.align_widths, optional=True),
)
_FUSE_ATTENTION = Pass(FUSE_ATTENTION, "precision", fused_attention.fuse_attention, optional=True)
_RESPELL_ACTIVATIONS: Sequence[Pass[Transform]] = (
    Pass("gelu_by_tanh", "precision", activations.gelu_by_tanh, optional=True),
    Pass("widen_activations", "precision", activations.widen_activations, optional=True),
)
FOR_SPEED: Sequence[Pass[Any]] = (
    _FUSE_ATTENTION,
    _SHRINK_MASKS,
    *_RESPELL_FOR_SPEED,
    *_RESPELL_ACTIVATIONS,
)

NORMALISE: Sequence[Pass[Transform]] = (
    Pass(RAISE_OPSET, "normalise", half.raise_opset_for_bfloat16, optional=True),
    Pass(RAISE_OPSET_FOR_SCALES, "normalise", quantise.raise_opset_for_half_scales, optional=True),
    Pass("type_foreign_nodes", "normalise", _type_foreign_nodes),
)
LOWER: Sequence[Pass[Lowering]] = (
    Pass("apply_external_rewrites", "lower", external.apply_external_rewrites),
    Pass("refuse_impostors", "lower", foreign.refuse_impostors),
    Pass("resolve_fixed_branches", "lower", branches.resolve_fixed_branches),
    Pass("lower_repeats", "lower", repeats.lower_repeats),
    Pass("guard_phases", "lower", spectral_phase.guard_phases),
    Pass("merge_axes", "lower", high_rank.merge_axes),
    Pass("keep_integers_exact", "lower", float64.keep_integers_exact),
    Pass("lower_operators", "lower", _lower_operators),
    Pass("name_squeeze_axes", "lower", squeezes.name_squeeze_axes),
    Pass("name_slice_axes", "lower", builder_faults.name_slice_axes),
    Pass("densify_masks", "lower", masks.densify_masks),
    Pass("drop_zero_adds", "lower", builder_faults.drop_zero_adds),
    Pass("widen_half_cumsums", "lower", scans.widen_half_cumsums),
    Pass("lower_to_plugins", "lower", builtin.lower_to_plugins),
    _SHRINK_MASKS,  # It reads the Range nodes that `lower_fills` replaces.
    Pass("lower_fills", "lower", fills.lower_fills),
    # This comes before any node is copied, since a copy has no noise stream.
    Pass("lower_random", "lower", draws.lower_random),
    Pass("pad_loops", "lower", padding.pad_loops),
    Pass("lower_loops", "lower", loops.lower_loops),
    Pass("fill_empty_gathers", "lower", empty_loops.fill_empty_gathers),
    Pass("join_unlike_branches", "lower", branches.join_unlike_branches),
    Pass("skip_costly_branches", "lower", selects.skip_costly_branches),
    Pass("run_both_branches", "lower", selects.run_both_branches),
    Pass("lower_indexing", "lower", _lower_indexing),
    *_RESPELL_FOR_SPEED,
    Pass("separate_twin_products", "lower", twin_products.separate_twin_products),
    Pass("unfuse_resizes", "lower", builder_faults.unfuse_resizes),
    Pass("respell_elus", "lower", builder_faults.respell_elus),
    Pass("copy_rejoined_pieces", "lower", rejoined_pieces.copy_rejoined_pieces),
    Pass("lower_leaky_relu", "lower", leaky_relu.lower_leaky_relu),
    Pass("lower_cumsums", "lower", scans.lower_cumsums),
    Pass("compute_copied_states", "lower", copied_states.compute_copied_states),
    Pass("store_reduced_states", "lower", overwritten_states.store_reduced_states),
    Pass("bound_sizes", "lower", bounds.bound_sizes, postcondition=bounds.missing_overflow_flag),
    # This comes last, so that the others may use any ONNX type.
    Pass("carry_missing_types", "lower", storage.carry_missing_types),
)
REFINE: Sequence[Pass[Transform]] = (
    Pass(SPLIT_LONG_SUMS, "refine", split_sums.split_long_sums, optional=True),
)
JOIN_SUMMED_CONVOLUTIONS = Pass(
    "join_summed_convolutions", "precision", summed_convolutions.join_summed_convolutions
)
PRECISION: Sequence[Pass[Transform]] = (
    Pass(CAST_TO_HALF, "precision", half.cast_to_half),
    _FUSE_ATTENTION,
    Pass(QUANTISE, "precision", quantise.quantise_layers),
    Pass("apply_repairs", "precision", repairs.apply_repairs),
    Pass("compensate_tf32_matmuls", "precision", compensate.compensate_tf32_matmuls),
    # These come after those that name the model's own nodes, which they would remove.
    *_RESPELL_ACTIVATIONS,
    JOIN_SUMMED_CONVOLUTIONS,
    Pass(MULTIPLY_OUT, "precision", changing_lengths.multiply_out_convolutions),
    Pass("split_cache_attention", "precision", split_cache.split_cache_attention),
    Pass("transpose_decoder_weights", "precision", one_layout.transpose_decoder_weights),
    Pass(ACCUMULATE_IN_FP32, "precision", accumulate.accumulate_in_fp32, optional=True),
    Pass("update_caches_in_place", "precision", in_place.update_caches_in_place),
)
PASSES: Sequence[Pass[Lowering] | Pass[Transform]] = (*NORMALISE, *LOWER, *REFINE, *PRECISION)


def usually_faster(recipe: Recipe) -> list[Pass[Any]]:
    """List the passes for speed that seldom lose, and that the recipe lacks."""
    is_fused = FUSE_ATTENTION in recipe.enabled  # The operator shares heads by itself.
    left_out = {*recipe.enabled, FUSE_ATTENTION, *[GROUP_QUERY_HEADS] * is_fused}
    return [step for step in FOR_SPEED if step.name not in left_out]


def for_decoders(precision: str) -> tuple[str, ...]:
    """Name the optional passes that spare a step from copying its cache, or erring by its size."""
    is_half = precision not in ("tf32", "fp32")
    return (FUSE_ATTENTION if is_half else GROUP_QUERY_HEADS, "scale_queries", ACCUMULATE_IN_FP32)


def check_pass_names(recipe: Recipe) -> None:
    known = [step.name for step in PASSES]
    for name in {*recipe.disabled, *recipe.enabled} - {*known}:
        raise InputError(f"There is no rewrite pass {name!r}.", suggest(name, known))
